// What people and programs send to icebergSync, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import { flag, whole } from '../../lib/base/input-fields.js';
import type { SyncReport } from '../../lib/transfer/sync/commit.js';
import type { Failures } from '../../lib/transfer/sync/settle.js';
import { parseInput, refusal } from '../shared/validation.js';
import { optionalText, requestFields } from './insert-contracts.js';

const { catalog, warehouse, database, requestId, unfit, skipDiskCheck, retries, workerTimeout, cluster } =
  requestFields;

const texts = (longest: number, most: number) => z.array(optionalText(longest).unwrap()).min(1).max(most).optional();

const syncInput = z.strictObject({
  namespace: optionalText(1024).unwrap(),
  catalog,
  warehouse,
  database,
  /** As the catalog of the database spells it. */
  fromSchema: optionalText(63),
  /** Tables, as SQL spells them. */
  from: texts(260, 2000),
  include: texts(200, 200),
  exclude: texts(200, 200),
  watermark: optionalText(63),
  unfit,
  dropColumns: flag,
  dropTables: flag,
  dryRun: flag,
  verify: flag,
  /** These two are for the tables that it creates. */
  formatVersion: z.literal([1, 2]).optional(),
  property: z.record(z.string().max(255), z.string().max(1000)).optional(),
  keepTags: whole(1, 10_000),
  copyAtOnce: whole(1, 100_000),
  parallel: whole(1, 256),
  requestId,
  skipDiskCheck,
  retries,
  workerTimeout,
  cluster,
});

export type SyncInput = z.infer<typeof syncInput>;

export function parseSyncInput(raw: unknown): SyncInput {
  const input = parseInput(syncInput, raw);
  if ((input.from === undefined) === (input.fromSchema === undefined))
    throw refusal('Give either --from-schema or --from.');
  if (input.dropTables && input.from) throw refusal('--drop-tables is for --from-schema. Use "ggflow iceberg drop".');
  return input;
}

export interface SyncStatus {
  phase: 'checking' | 'copying' | 'writing' | 'comparing' | 'committing' | 'verifying' | 'cleaning' | 'finished';
  readonly requestId: string;
  tables: number;
  leavesCopied: number;
  rowsCopied: number;
  partsTotal: number;
  partsDone: number;
  readonly warnings: string[];
}

/** A sync in which a table stopped fails, with the type `TablesFailed` and this as the failure's detail. */
export interface SyncResult extends SyncReport, Failures {
  /** `unchanged`: no table got a snapshot. `explained`: a dry run. */
  readonly outcome: 'synced' | 'unchanged' | 'explained';
  /** Whether an earlier run had done the request already. */
  readonly repeated: boolean;
  readonly requestId: string;
  readonly namespace: string;
  readonly verified: boolean;
}

export const syncStatus = defineQuery<SyncStatus>('status');
