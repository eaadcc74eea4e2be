// What people and programs send to icebergLoad, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import type { ChangedValues } from '../../lib/transfer/types/unfit.js';
import { parseInput, refusal } from '../shared/validation.js';
import { DEFAULT_READERS } from './defaults.js';
import { optionalText, requestFields } from './insert-contracts.js';

const { catalog, warehouse, database, requestId, skipDiskCheck, parallel, retries, workerTimeout, cluster, unfit } =
  requestFields;

const loadInput = z.strictObject({
  /** NAMESPACE.TABLE, or the absolute location of a table's folder or metadata file. */
  table: optionalText(4096).unwrap(),
  catalog,
  warehouse,
  relocate: z.boolean().optional(),
  /** The database that `into` is in. */
  database,
  /** Created if it does not exist, and else added to. */
  into: optionalText(1024).unwrap(),
  /** Applies what has changed since the last load into `into`. */
  incremental: z.boolean().optional(),
  /** The snapshot's rows take the place of those of `into`. */
  replace: z.boolean().optional(),
  /** The columns that tell rows apart, in place of the identifier fields. */
  key: optionalText(4096),
  where: optionalText(64_000),
  select: optionalText(64_000),
  /** Text, since a JSON number would be rounded on its way here. */
  snapshotId: optionalText(20),
  asOf: optionalText(64),
  ref: optionalText(255),
  unfit,
  requestId,
  skipDiskCheck,
  parallel,
  retries,
  workerTimeout,
  cluster,
});

export type LoadInput = z.infer<typeof loadInput>;

/** Every part is sent the filter and the columns. Temporal takes 4 MiB of activities at once, and 50 MiB in all. */
const MOST_SCAN_BYTES = 130_000;
const MOST_SCAN_BYTES_AT_ONCE = 2_000_000;

export function parseLoadInput(raw: unknown): LoadInput {
  const input = parseInput(loadInput, raw);
  if (input.incremental && input.replace) throw refusal('Give only one of --incremental and --replace.');
  if (input.key !== undefined && !input.incremental && !input.replace)
    throw refusal('A load that only adds rows takes no --key. Drop it, or give --incremental or --replace.');
  const bytes = new TextEncoder().encode(JSON.stringify([input.where, input.select])).length;
  if (bytes > MOST_SCAN_BYTES)
    throw refusal(`--where and --select take ${bytes} bytes, and at most ${MOST_SCAN_BYTES} fit. Shorten them.`);
  const readers = Math.floor(MOST_SCAN_BYTES_AT_ONCE / bytes);
  if ((input.parallel ?? DEFAULT_READERS) > readers)
    throw refusal(
      `--where and --select are too long for so many readers. Shorten them, or give --parallel ${readers}.`,
    );
  return input;
}

export interface LoadStatus {
  phase: 'checking' | 'loading' | 'publishing' | 'cleaning' | 'finished';
  readonly requestId: string;
  snapshotId?: string;
  partsTotal: number;
  partsDone: number;
  rowsLoaded: number;
  readonly warnings: string[];
}

export interface LoadResult {
  /** Whether an earlier run had done the request already. */
  readonly repeated: boolean;
  readonly requestId: string;
  readonly table: string;
  readonly into: string;
  /** Unset if the Iceberg table had no snapshot. */
  readonly snapshotId?: string;
  /** How many were inserted. An update is a delete and an insert. */
  readonly rows: number;
  /** Set if the request replaced the rows of a table, or applied a change to them. */
  readonly deletedRows?: number;
  /** Set if it applied a change: the snapshot that `into` held before, or null if the Iceberg table had none then. */
  readonly fromSnapshotId?: string | null;
  /** Whether the request created `into`. */
  readonly created: boolean;
  /** Set if `unfit` changed any. */
  readonly changedValues?: readonly ChangedValues[];
  readonly warnings: readonly string[];
}

export const loadStatus = defineQuery<LoadStatus>('status');
