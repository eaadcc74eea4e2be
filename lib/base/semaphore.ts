export interface Semaphore {
  /** Waits for a slot, in order of arrival. Returns the function that frees it, to be called once. */
  acquire(): Promise<() => void>;
}

/** For a slot that is held across more than one call. Within one call, p-limit is simpler. */
export function semaphore(slots: number): Semaphore {
  const waiting: (() => void)[] = [];
  let free = slots;

  function release(): void {
    const next = waiting.shift();
    if (next) next();
    else free++;
  }

  return {
    async acquire() {
      if (free > 0) free--;
      else await new Promise<void>((resolve) => waiting.push(resolve));
      return release;
    },
  };
}
