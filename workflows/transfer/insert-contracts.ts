// What people and programs send to icebergInsert and icebergMerge, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import type { Explanation } from '../../lib/transfer/insert/explain.js';
import type { Receipt } from '../../lib/transfer/once/receipt.js';
import { parseInput, refusal } from '../shared/validation.js';

const flag = z.boolean().optional();
export const text = (most: number) =>
  z
    .string()
    .max(most)
    .regex(/^\s*[^\s\0][^\0]*$/, 'It is blank, or holds a NUL')
    .optional();
const whole = (least: number, most: number) => z.number().int().min(least).max(most).optional();

export const common = {
  /** NAMESPACE.TABLE. */
  table: text(1024),
  catalog: text(4096),
  warehouse: text(4096),
  foreignTable: text(1024),
  /** The database that holds the source. */
  database: z.string().min(1).max(63),
  from: text(1024),
  query: text(256_000),
  branch: text(255),
  /** Default: the workflow's run id, so that nothing counts as a repeat. */
  requestId: text(200),
  distBy: text(4096),
  writer: z.enum(['fanout', 'clustered']).optional(),
  forceParquet: flag,
  skipDiskCheck: flag,
  explain: flag,
  /** Refuse a source without rows. */
  requireRows: flag,
  /** How many segments are read at once. */
  parallel: whole(1, 1024),
  retries: whole(0, 1000),
  /** Seconds of silence after which a worker counts as lost. */
  workerTimeout: whole(3, 3600),
  /** The system identifier of the cluster that is meant. */
  cluster: text(32),
};

const SCHEMAS = {
  insert: z.strictObject({ ...common, freeze: flag, overwrite: flag, overwriteWhere: text(16_000) }),
  merge: z.strictObject({ ...common, deleteWhen: text(16_000), equalityDeletes: flag }),
};

export type ExportKind = keyof typeof SCHEMAS;
export type InsertInput = z.infer<typeof SCHEMAS.insert>;
export type MergeInput = z.infer<typeof SCHEMAS.merge>;
export type ExportInput = InsertInput & MergeInput;

export const EXPORT_DEFAULTS = { parallel: 16, retries: 20, workerTimeout: 30 };

export function parseExportInput(kind: ExportKind, raw: unknown): ExportInput {
  const input: ExportInput = parseInput(SCHEMAS[kind], raw);
  if ((input.from === undefined) === (input.query === undefined)) throw refusal('Give either --from or --query.');
  if (!input.table && !input.foreignTable) throw refusal('Name the Iceberg table, or give --foreign-table.');
  if (input.overwrite && input.overwriteWhere)
    throw refusal('--overwrite cannot be used with --overwrite-where. Drop one of them.');
  return input;
}

export interface ExportStatus {
  phase: 'checking' | 'staging' | 'writing' | 'matching' | 'committing' | 'cleaning' | 'finished';
  readonly requestId: string;
  table?: string;
  rowsTotal: number;
  rowsWritten: number;
  writersTotal: number;
  writersDone: number;
  readonly warnings: string[];
}

export interface ExportResult extends Partial<Omit<Receipt, 'attempt' | 'parentSnapshotId'>> {
  /** `empty`: there was nothing to commit. */
  readonly outcome: 'committed' | 'empty' | 'explained';
  /** Whether an earlier run had done the request already. */
  readonly repeated: boolean;
  readonly requestId: string;
  readonly table: string;
  readonly warnings: readonly string[];
  readonly explanation?: Explanation;
}

export const exportStatus = defineQuery<ExportStatus>('status');
