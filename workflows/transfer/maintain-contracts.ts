// What people and programs send to icebergMaintain, and what they get back.
import { defineQuery } from '@temporalio/workflow';
import { z } from 'zod';
import { flag, whole } from '../../lib/base/input-fields.js';
import { delaySeconds } from '../../lib/base/time.js';
import type { Maintenance, Tally } from '../../lib/transfer/maintain/request.js';
import { flagOf, parseInput, refusal } from '../shared/validation.js';
import { optionalText, requestFields } from './insert-contracts.js';

const { table, catalog, warehouse, branch, requestId, forceParquet, retries, workerTimeout, cluster } = requestFields;

/** Only with its unit, since a bare number could be meant as days or as hours. */
const age = z
  .string()
  .regex(/^(0|\d{1,6} ?(s|m|min|h|d))$/, 'Give a number and a unit, as in 5d, 12h, 30m or 0s')
  .optional();

const maintainInput = z.strictObject({
  /** NAMESPACE.TABLE, or a namespace. */
  table: table.unwrap(),
  catalog,
  warehouse,
  compact: flag,
  rewriteManifests: flag,
  expire: flag,
  removeOrphans: flag,
  dryRun: flag,
  branch,
  minInputFiles: whole(2, 10_000),
  olderThan: age,
  retainLast: whole(1, 1_000_000),
  orphansOlderThan: age,
  /** No other engine writes to the tables. */
  soleWriter: flag,
  duration: optionalText(20).refine(
    (text) => text === undefined || delaySeconds(text),
    'Give h[:m[:s]], or a time such as 30m',
  ),
  forceParquet,
  parallel: whole(1, 256),
  requestId,
  retries,
  workerTimeout,
  cluster,
});

export type MaintainInput = z.infer<typeof maintainInput>;

const STEPS = ['compact', 'rewriteManifests', 'expire', 'removeOrphans'] as const;
const STEP_OF = {
  minInputFiles: 'compact',
  olderThan: 'expire',
  retainLast: 'expire',
  orphansOlderThan: 'removeOrphans',
} as const;
const DAY_MS = 86_400_000;

const millisecondsOf = (text: string): number => 1000 * (delaySeconds(text) ?? 0);

/** What the input asks of each table. */
export function maintenanceOf(input: MaintainInput): Omit<Maintenance, 'table'> {
  const { olderThan, orphansOlderThan = '3d' } = input;
  const picked = STEPS.filter((step) => input[step]);
  return {
    catalog: input.catalog,
    warehouse: input.warehouse,
    branch: input.branch,
    steps: picked.length > 0 ? picked : STEPS,
    minInputFiles: input.minInputFiles,
    forceParquet: input.forceParquet,
    maxAgeMs: olderThan === undefined ? undefined : millisecondsOf(olderThan),
    minSnapshots: input.retainLast,
    orphanAgeMs: millisecondsOf(orphansOlderThan),
  };
}

export function parseMaintainInput(raw: unknown): MaintainInput {
  const input = parseInput(maintainInput, raw);
  const { steps, orphanAgeMs } = maintenanceOf(input);
  for (const [key, step] of Object.entries(STEP_OF)) {
    if (input[key as keyof typeof STEP_OF] !== undefined && !steps.includes(step))
      throw refusal(`${flagOf(key)} is for ${flagOf(step)}, which is not among the steps that were picked. Add it.`);
  }
  if (orphanAgeMs < DAY_MS && !input.soleWriter && !input.dryRun)
    throw refusal(
      'With --orphans-older-than under a day, the files that another engine is writing could be deleted. ' +
        'If only ggflow writes here, add --sole-writer.',
    );
  return input;
}

export const NOTHING_DONE: Tally = {
  compactedFiles: 0,
  compactedBytes: 0,
  writtenFiles: 0,
  writtenBytes: 0,
  droppedDeleteFiles: 0,
  rewrittenManifests: 0,
  addedSnapshots: 0,
  expiredSnapshots: 0,
  expiredRefs: 0,
  expiredFiles: 0,
  expiredBytes: 0,
  orphanFiles: 0,
  orphanBytes: 0,
  abortedUploads: 0,
  settledRequests: 0,
};

export interface TableReport extends Partial<Tally> {
  readonly table: string;
}

export interface MaintainStatus {
  phase: 'checking' | 'compacting' | 'committing' | 'cleaning' | 'expiring' | 'removing orphans' | 'finished';
  readonly requestId: string;
  /** The one at work. */
  table?: string;
  tablesDone: number;
  totals: Tally;
  readonly warnings: string[];
}

export interface MaintainResult extends Tally {
  /** `healthy`: there was nothing to do. `unfinished`: --duration ran out. `explained`: a dry run. */
  readonly outcome: 'maintained' | 'healthy' | 'unfinished' | 'explained';
  readonly table: string;
  readonly tablesDone: number;
  /** The first thousand that needed something, each with its counts that are not zero. */
  readonly tables: readonly TableReport[];
  readonly warnings: readonly string[];
}

export const maintainStatus = defineQuery<MaintainStatus>('status');
