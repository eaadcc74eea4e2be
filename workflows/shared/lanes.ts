import { CancellationScope } from '@temporalio/workflow';

/** Works on `width` items at a time. The first failure cancels the rest, and is thrown once they have all stopped. */
export async function inLanes<Item, Result>(
  items: readonly Item[],
  width: number,
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const scope = new CancellationScope();
  const waiting = items.entries();
  const results: Result[] = [];
  const failures: unknown[] = [];
  async function lane(): Promise<void> {
    for (const [at, item] of waiting) {
      if (failures.length > 0) return;
      results[at] = await work(item);
    }
  }
  const stop = (error: unknown): void => {
    failures.push(error);
    scope.cancel();
  };
  await scope.run(() => Promise.all(Array.from({ length: Math.min(width, items.length) }, () => lane().catch(stop))));
  if (failures.length > 0) throw failures[0];
  return results;
}
