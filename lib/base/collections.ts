export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) entryOf(groups, keyOf(item), () => []).push(item);
  return groups;
}

/** The value under `key`, created on first use. */
export function entryOf<K, V>(map: Map<K, V>, key: K, create: () => NoInfer<V>): V {
  if (!map.has(key)) map.set(key, create());
  return map.get(key)!;
}

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

/** The items in their order, at most `size` together. */
export const batchesOf = <T>(items: readonly T[], size: number): T[][] =>
  range(Math.ceil(items.length / size)).map((at) => items.slice(at * size, (at + 1) * size));

/** The first item with the lowest score. */
export function minBy<T>(items: Iterable<T>, scoreOf: (item: T) => number): T | undefined {
  let best: { item: T; score: number } | undefined;
  for (const item of items) {
    const score = scoreOf(item);
    if (!best || score < best.score) best = { item, score };
  }
  return best?.item;
}
