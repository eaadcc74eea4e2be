import { batchesOf } from '../../base/collections.js';
import type { Storage } from '../storage/storage.js';

const BATCH = 1000;

/** Stops soon after a cancel, however many files are left. */
export async function removeInBatches(
  storage: Storage,
  files: readonly { readonly location: string }[],
  signal?: AbortSignal,
): Promise<void> {
  for (const batch of batchesOf(files, BATCH)) {
    signal?.throwIfAborted();
    await storage.remove(batch.map(({ location }) => location));
  }
}
