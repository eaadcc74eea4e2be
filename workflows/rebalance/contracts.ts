// What people and programs send to the workflows, and what they get back.
import { defineQuery, defineSignal, defineUpdate } from '@temporalio/workflow';
import { z } from 'zod';
import type { ApprovalRequest, Failure, StandingOrders } from '../../activities/rebalance/messages.js';
import { flag, whole } from '../../lib/base/input-fields.js';
import { durationSeconds } from '../../lib/base/time.js';
import { CHOICES, END_BLOCKERS } from '../../lib/topology/run/defaults.js';
import { hostsInfoSchema, settingsSchema } from '../../lib/topology/run/settings.js';

export const REBALANCE_ID = 'rebalance';

const text = z.string().min(1).max(4096).optional();
const list = z.union([z.string(), z.array(z.string())]).optional();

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
  /** A file on the coordinator, or its lines. */
  hostsInfo: z.union([z.string().min(1).max(4096), hostsInfoSchema]).optional(),
  targetDatadirs: list,
  targetDatadirsFile: text,
  keepRoles: flag,
  inplaceSwapRoles: flag,
  skipRebalance: flag,
};
export const TARGET_KEYS = Object.keys(target);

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

export const approvalInput = z.strictObject({ planId: text, round: whole(1, 1e6), allowUnloggedLoss: flag });
/** Without `stepId`, the choice is for every step that is parked. */
export const decisionInput = z.strictObject({
  stepId: text,
  choice: z.enum([...CHOICES, END_BLOCKERS]),
  /** Without it, `end-blockers` ends every session that is in the way. */
  pid: whole(1, 2 ** 31),
});
/** For `resume` and `rollback`. Here `end` must name its zone. A window never lifts a person's pause. */
export const resumeInput = z.strictObject({ ...settingsSchema.shape, ...deadline, window: flag });
export type ResumeInput = z.infer<typeof resumeInput>;

export const PHASES = ['planning', 'running', 'awaitingApproval', 'parked', 'pausing', 'paused', 'finished'] as const;

export type Phase = (typeof PHASES)[number];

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
  readonly blockedSince?: string;
  readonly rollbackRequested: boolean;
  readonly rollbackRefusal?: string;
}

export const approveSwaps = defineSignal<[unknown?]>('approveSwaps');
export const decide = defineSignal<[unknown?]>('decide');
export const pause = defineSignal('pause');
export const resume = defineSignal<[unknown?]>('resume');
export const rollback = defineSignal<[unknown?]>('rollback');
export const approve = defineUpdate<string, [unknown]>('approve');
export const choose = defineUpdate<string, [unknown]>('choose');
export const status = defineQuery<RebalanceStatus>('status');
/** For the run's own activities. */
export const standingOrders = defineQuery<StandingOrders>('standingOrders');
/** From the run's own activities, when a wait within one begins or ends. */
export const heldUp = defineSignal<[string?]>('heldUp');
