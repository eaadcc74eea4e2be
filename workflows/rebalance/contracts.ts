// What people and programs send to the workflows, and what they get back.
import { defineQuery, defineSignal, defineUpdate } from '@temporalio/workflow';
import { z } from 'zod';
import { durationSeconds } from '../../lib/base/time.js';
import type { Swap } from '../../lib/topology/model/plan.js';

export const TASK_QUEUE = 'ggflow';
export const DATA_TASK_QUEUE = 'ggflow-data';
export const REBALANCE_ID = 'rebalance';

const flag = z.boolean().optional();
const text = z.string().min(1).max(4096).optional();
const list = z.union([z.string(), z.array(z.string())]).optional();
const whole = (least: number, most: number) => z.number().int().min(least).max(most).optional();

const target = {
  targetSegmentCount: whole(1, 4096),
  expand: flag,
  mirrorMode: z.enum(['grouped', 'spread']).optional(),
  targetHosts: list,
  targetHostsFile: text,
  addHosts: list,
  addHostsFile: text,
  removeHosts: list,
  removeHostsFile: text,
  targetDatadirs: list,
  targetDatadirsFile: text,
  keepRoles: flag,
  inplaceSwapRoles: flag,
  skipRebalance: flag,
};
export const TARGET_KEYS = Object.keys(target);

/** How a run goes about its plan. A later command may change any of these. */
export const settingsSchema = z.object({
  moveMethod: z.enum(['gprecoverseg', 'staged']).optional(),
  /** MB a second for each staged copy. */
  maxRate: z.number().min(0.033).max(1073).optional(),
  parallel: whole(1, 96),
  batchSize: whole(1, 128),
  copiesPerHost: whole(1, 128),
  /** GB. */
  replayLag: z.number().min(0).optional(),
  /** Seconds. */
  lockTimeout: z.number().min(0.001).max(3600).optional(),
  /** Seconds of silence after which a worker counts as lost. */
  workerTimeout: whole(3, 3600),
  retries: whole(0, 100),
  analyze: flag,
  hbaHostnames: flag,
  skipResourceEstimation: flag,
  allowUnloggedLoss: flag,
  allowUntestedShrink: flag,
  approveSwapRoles: flag,
  nonInteractiveMode: flag,
  logDir: z.string().startsWith('/').max(4096).optional(),
  verbose: flag,
});
export type GivenSettings = z.infer<typeof settingsSchema>;

export const DEFAULTS = {
  moveMethod: 'gprecoverseg' as 'gprecoverseg' | 'staged',
  parallel: 16,
  batchSize: 16,
  copiesPerHost: 4,
  lockTimeout: 2,
  workerTimeout: 20,
  retries: 4,
  analyze: false,
  hbaHostnames: false,
  allowUnloggedLoss: false,
  allowUntestedShrink: false,
};
export type Settings = GivenSettings & typeof DEFAULTS;

/** `h[:m[:s]]`, or a number of hours. */
const duration = z
  .union([z.string(), z.number()])
  .refine((value) => durationSeconds(String(value)), 'expected h[:m[:s]], above zero');
const deadline = { duration: duration.optional(), end: text };

/** These only shape a terminal's output. They are accepted so that any command line can be retyped as JSON. */
const presentation = {
  detailedProgress: flag,
  simpleProgress: flag,
  noProgress: flag,
  quiet: flag,
  detach: flag,
  json: flag,
};

export const rebalanceInput = z.strictObject({
  ...target,
  ...settingsSchema.shape,
  ...deadline,
  ...presentation,
  /** A file that --save-plan wrote, on the coordinator. */
  plan: text,
  showPlan: flag,
  rollback: flag,
  clean: flag,
  takeOver: flag,
  /** Upstream's. It changes nothing, since the planner has no chance in it. */
  seed: z.number().int().min(0).optional(),
  /** The system identifier of the only cluster that this may run on. */
  cluster: text,
  /** Set by the window of this schedule. */
  schedule: text,
});
export type RebalanceInput = z.infer<typeof rebalanceInput>;

/** A window that could not open within this time stays shut. */
export const LATEST_OPENING_MS = 120_000;

export const windowInput = z.strictObject({
  /** Unique to the schedule, even among earlier ones of the same name. */
  schedule: z.string().min(1),
  duration,
  rebalance: rebalanceInput.default({}),
});
export type WindowInput = z.input<typeof windowInput>;

export const CHOICES = ['retry', 'skip', 'rollback', 'cancel'] as const;
export type Choice = (typeof CHOICES)[number];

export const approvalInput = z.strictObject({ planId: text, round: whole(1, 1e6), allowUnloggedLoss: flag });
/** Without `stepId`, the choice is for every step that is parked. */
export const decisionInput = z.strictObject({ stepId: text, choice: z.enum(CHOICES) });
/** For `resume` and `rollback`. Here `end` must name its zone. A window never lifts a person's pause. */
export const resumeInput = z.strictObject({ ...settingsSchema.shape, ...deadline, window: flag });
export type Decision = z.infer<typeof decisionInput>;
export type ResumeInput = z.infer<typeof resumeInput>;

export interface ApprovalRequest {
  readonly planId: string;
  readonly round: number;
  readonly swapCount: number;
  /** The first hundred. The log has them all. */
  readonly swaps: readonly (Swap & { readonly from: string; readonly to: string })[];
  /** Queries and open transactions that the swap would have cancelled, when last counted. */
  readonly activeQueries: number;
  /** Set if the swap would empty unlogged tables. */
  readonly unloggedLoss?: string;
}

export interface Failure {
  readonly stepId: string;
  readonly cause: string;
  readonly choices: readonly Choice[];
}

export type Phase = 'planning' | 'running' | 'awaitingApproval' | 'parked' | 'pausing' | 'paused' | 'finished';

export interface RebalanceStatus {
  readonly phase: Phase;
  /** What it is doing, or waiting for. */
  readonly detail: string;
  readonly planId?: string;
  readonly isRollback: boolean;
  readonly stepsDone: number;
  readonly stepsTotal: number;
  readonly deadline?: string;
  readonly approval?: ApprovalRequest;
  readonly failures: readonly Failure[];
  /** What holds up the work, though no person is needed. */
  readonly blocker?: string;
  readonly rollbackRequested: boolean;
  readonly rollbackRefusal?: string;
}

export interface RebalanceResult {
  readonly outcome: 'done' | 'rolledBack' | 'unchanged' | 'planned' | 'cleaned' | 'incomplete' | 'cancelled';
  readonly planId?: string;
  /** The first hundred lines. The log has them all. */
  readonly summary: readonly string[];
}

export const approveSwaps = defineSignal<[unknown?]>('approveSwaps');
export const decide = defineSignal<[unknown?]>('decide');
export const pause = defineSignal('pause');
export const resume = defineSignal<[unknown?]>('resume');
export const rollback = defineSignal<[unknown?]>('rollback');
export const approve = defineUpdate<string, [unknown]>('approve');
export const choose = defineUpdate<string, [unknown]>('choose');
export const status = defineQuery<RebalanceStatus>('status');
