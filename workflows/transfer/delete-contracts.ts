// What people and programs send to icebergDelete, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import { parseInput } from '../shared/validation.js';
import { optionalText, requestFields } from './insert-contracts.js';

const { table, catalog, warehouse, branch, requestId, forceParquet, parallel, retries, workerTimeout, cluster } =
  requestFields;

const deleteInput = z.strictObject({
  table: table.unwrap(),
  where: optionalText(64_000).unwrap(),
  catalog,
  warehouse,
  branch,
  requestId,
  forceParquet,
  parallel,
  retries,
  workerTimeout,
  cluster,
});

export type DeleteInput = z.infer<typeof deleteInput>;

export const parseDeleteInput = (raw: unknown): DeleteInput => parseInput(deleteInput, raw);

export interface DeleteStatus {
  phase: 'checking' | 'matching' | 'committing' | 'cleaning' | 'finished';
  readonly requestId: string;
  readonly warnings: string[];
}

export interface DeleteResult {
  /** `empty`: no row matched. */
  readonly outcome: 'committed' | 'empty';
  /** Whether an earlier run had done the request already. */
  readonly repeated: boolean;
  readonly requestId: string;
  readonly table: string;
  readonly snapshotId?: string;
  readonly deletedRows: number;
  readonly deletedFiles: number;
  readonly addedFiles: number;
  readonly warnings: readonly string[];
}

export const deleteStatus = defineQuery<DeleteStatus>('status');
