// What people and programs send to icebergOffload and icebergRecall, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import { flag, whole } from '../../lib/base/input-fields.js';
import { parseInput, refusal } from '../shared/validation.js';
import { optionalText, requestFields } from './insert-contracts.js';

const { catalog, warehouse, database, requestId, retries, workerTimeout, cluster } = requestFields;
const name = optionalText(1024).unwrap();
/** Seconds for which other statements may queue behind each try for the table's lock. */
const lockWait = z.number().min(0.05).max(3600).optional();
const common = {
  lockWait,
  table: name,
  catalog,
  warehouse,
  database,
  dryRun: flag,
  /** `COLUMN=VALUE` and `COLUMN`: what a column that was added since an offload has in those cold rows. */
  fill: z.array(optionalText(10_000).unwrap()).max(100).optional(),
  fillNull: z.array(name).max(1600).optional(),
  requestId,
  retries,
  workerTimeout,
  cluster,
};

const offloadInput = z.strictObject({
  ...common,
  from: name,
  before: optionalText(100),
  keep: optionalText(100),
  gateways: z
    .array(z.string().regex(/^gpfdists?:\/\/[\w.:[\]-]{3,110}$/, 'Write gpfdist://HOST:PORT'))
    .min(1)
    .max(64),
  view: name.optional(),
  /** How many segments are read at once. */
  parallel: requestFields.parallel,
  skipDiskCheck: flag,
});

const recallInput = z.strictObject({
  ...common,
  into: name,
  since: optionalText(100).unwrap(),
  /** How many leaves are copied at once. */
  parallel: whole(1, 64),
});

export type OffloadInput = z.infer<typeof offloadInput>;
export type RecallInput = z.infer<typeof recallInput>;

export function parseOffloadInput(raw: unknown): OffloadInput {
  const input = parseInput(offloadInput, raw);
  if ((input.before === undefined) === (input.keep === undefined)) throw refusal('Give either --before or --keep.');
  return input;
}

export const parseRecallInput = (raw: unknown): RecallInput => parseInput(recallInput, raw);

export interface TierStatus {
  phase: 'checking' | 'writing' | 'verifying' | 'copying' | 'exchanging' | 'cleaning' | 'finished';
  readonly requestId: string;
  leaf?: string;
  waitingFor?: string;
  leavesTotal: number;
  leavesDone: number;
  readonly warnings: string[];
}

export interface MovedLeaf {
  readonly leaf: string;
  /** Unset in a dry run. */
  readonly rows?: number;
}

export interface TierResult {
  /** `explained`: a dry run. */
  readonly outcome: 'offloaded' | 'recalled' | 'unchanged' | 'explained';
  readonly table: string;
  /** The cluster's table. */
  readonly source: string;
  readonly leaves: readonly MovedLeaf[];
  readonly rows: number;
  readonly warnings: readonly string[];
}

/** An offload that leaves a leaf, because it kept changing, fails with the type `LeavesChanged` and this as the failure's detail. */
export interface OffloadResult extends TierResult {
  readonly before: string;
  readonly view?: string;
  /** What the server refuses on a table that has external leaves. */
  readonly refused: readonly string[];
}

export const tierStatus = defineQuery<TierStatus>('status');
