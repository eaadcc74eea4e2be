// What people and programs send to icebergInsert and icebergMerge, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import { flag, whole } from '../../lib/base/input-fields.js';
import type { Explanation } from '../../lib/transfer/insert/explain.js';
import type { Receipt } from '../../lib/transfer/once/receipt.js';
import { parseInput, refusal } from '../shared/validation.js';

export const optionalText = (most: number) =>
  z
    .string()
    .max(most)
    .regex(/^\s*[^\s\0][^\0]*$/, 'It is blank, or holds a NUL')
    .optional();

export const requestFields = {
  /** NAMESPACE.TABLE. */
  table: optionalText(1024),
  catalog: optionalText(4096),
  warehouse: optionalText(4096),
  foreignTable: optionalText(1024),
  /** The database that holds the source. */
  database: z.string().min(1).max(63),
  from: optionalText(1024),
  query: optionalText(256_000),
  branch: optionalText(255),
  /** Default: the workflow's run id, so that nothing counts as a repeat. */
  requestId: optionalText(200),
  distBy: optionalText(4096),
  writer: z.enum(['fanout', 'clustered']).optional(),
  /** Each is COLUMN=REMEDY, with more remedies after commas. */
  unfit: z.array(optionalText(512).unwrap()).max(200).optional(),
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
  cluster: optionalText(32),
};

const SCHEMAS = {
  insert: z.strictObject({ ...requestFields, freeze: flag, overwrite: flag, overwriteWhere: optionalText(16_000) }),
  merge: z.strictObject({
    ...requestFields,
    key: optionalText(4096),
    deleteWhen: optionalText(16_000),
    equalityDeletes: flag,
  }),
};

export type InsertKind = keyof typeof SCHEMAS;
export type InsertInput = z.infer<typeof SCHEMAS.insert>;
export type MergeInput = z.infer<typeof SCHEMAS.merge>;
export type InsertOrMergeInput = InsertInput & MergeInput;

export function parseInsertInput(kind: InsertKind, raw: unknown): InsertOrMergeInput {
  const input: InsertOrMergeInput = parseInput(SCHEMAS[kind], raw);
  if ((input.from === undefined) === (input.query === undefined)) throw refusal('Give either --from or --query.');
  if (!input.table && !input.foreignTable) throw refusal('Name the Iceberg table, or give --foreign-table.');
  if (input.overwrite && input.overwriteWhere)
    throw refusal('--overwrite cannot be used with --overwrite-where. Drop one of them.');
  return input;
}

export interface InsertStatus {
  phase: 'checking' | 'staging' | 'writing' | 'matching' | 'committing' | 'cleaning' | 'finished';
  readonly requestId: string;
  table?: string;
  rowsTotal: number;
  rowsWritten: number;
  writersTotal: number;
  writersDone: number;
  readonly warnings: string[];
}

export interface InsertResult extends Partial<Omit<Receipt, 'attempt' | 'parentSnapshotId'>> {
  /** `empty`: there was nothing to commit. */
  readonly outcome: 'committed' | 'empty' | 'explained';
  /** Whether an earlier run had done the request already. */
  readonly repeated: boolean;
  readonly requestId: string;
  readonly table: string;
  readonly warnings: readonly string[];
  readonly explanation?: Explanation;
}

export const insertStatus = defineQuery<InsertStatus>('status');
