/** Whole numbers below a limit, by the Park-Miller generator: the same seed always gives the same ones. */
export function seededRandom(seed: number): (limit: number) => number {
  let state = seed;
  return (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
}
