import { CancellationScope } from '@temporalio/workflow';
import { range } from '../../lib/base/collections.js';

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
  const lanes = range(Math.min(width, items.length));
  await scope.run(() => Promise.all(lanes.map(() => lane().catch(stop))));
  if (failures.length > 0) throw failures[0];
  return results;
}
