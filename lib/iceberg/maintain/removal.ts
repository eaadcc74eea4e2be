import type { Storage } from '../storage/storage.js';

const BATCH = 1000;

/** Stops soon after a cancel, however many files are left. */
export async function removeInBatches(
  storage: Storage,
  files: readonly { readonly location: string }[],
  signal?: AbortSignal,
): Promise<void> {
  for (let start = 0; start < files.length; start += BATCH) {
    signal?.throwIfAborted();
    await storage.remove(files.slice(start, start + BATCH).map(({ location }) => location));
  }
}
