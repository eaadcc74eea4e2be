import { createHash } from 'node:crypto';
import type { DataFile } from '../format/manifest.js';
import type { Snapshot } from '../format/metadata.js';
import type { Table } from '../table/table.js';
import { liveEntries } from './snapshot.js';

/**
 * A digest of the snapshot's files that `counts` picks, whatever their order. Comparing two of them finds a
 * conflicting commit even after the snapshots between have expired.
 */
export async function digestFiles(
  table: Table,
  snapshot: Snapshot | undefined,
  counts: (file: DataFile) => boolean,
): Promise<string> {
  let total = 0n;
  for await (const { file } of liveEntries(table, snapshot))
    if (counts(file)) total += BigInt(`0x${createHash('sha256').update(file.path).digest('hex')}`);
  return BigInt.asUintN(128, total).toString(16);
}
