// The closing record of a run, as `ggflow report --json` prints it.
import { Refusal } from '../base/errors.js';
import type { Session } from '../postgres/session.js';
import type { Target } from '../topology/model/plan.js';
import { segmentHostsOf } from '../topology/model/target.js';
import { segmentCount, type Topology } from '../topology/model/topology.js';
import type { PhaseEstimate } from '../topology/review/estimate.js';
import {
  describeStage,
  describeStep,
  expectedTopology,
  isFinished,
  unmirroredSecondsOf,
} from '../topology/run/progress.js';
import { readConsents, type ConsentRecord } from './consents.js';
import {
  readEndedSessions,
  readMeasuredPhases,
  readRunList,
  readSummary,
  readTableRecord,
  type EndedSession,
  type ListedRun,
  type MeasuredPhase,
  type TableRecord,
} from './run-record.js';
import { readPlan } from './runs.js';
import { readSteps } from './steps.js';

interface Shape {
  readonly segments: number;
  readonly hosts: readonly string[];
}

export interface Report extends Pick<ListedRun, 'state' | 'startedAt' | 'endedAt'> {
  readonly planId: string;
  /** The plan that this one rolls back. */
  readonly undoes?: string;
  /** From start to end, pauses included. */
  readonly seconds: number | null;
  readonly target: Target;
  readonly before: Shape;
  /** As far as the run has come. */
  readonly after: Shape;
  readonly phases: readonly (MeasuredPhase & {
    readonly description: string;
    readonly planned?: Omit<PhaseEstimate, 'assumed' | 'step'>;
  })[];
  readonly tables?: TableRecord;
  readonly unmirrored: readonly { readonly content: number; readonly seconds: number }[];
  readonly endedSessions: readonly EndedSession[];
  readonly decisions: readonly ConsentRecord[];
  readonly leftToDo: readonly string[];
}

const shapeOf = (topology: Topology): Shape => ({ segments: segmentCount(topology), hosts: segmentHostsOf(topology) });

/** Without an id, of the latest run. */
export async function readReport(session: Session, planId?: string): Promise<Report> {
  const runs = await readRunList(session);
  const run = planId === undefined ? runs.at(-1) : runs.find(({ id }) => id === planId);
  if (runs.length === 0)
    throw new Refusal('The ledger has no run to report on. None has been made since the last --clean.');
  if (!run) throw new Refusal(`The ledger has no plan ${planId}. See "ggflow report --list".`);
  const { id, state, startedAt, estimate } = run;
  const endedAt = state === 'open' ? null : run.endedAt;
  const record = await readPlan(session, id);
  const { plan } = record;
  const steps = await readSteps(session, record);
  const undone = steps.filter((step) => !isFinished(step));
  const phases = (await readMeasuredPhases(session, id)).map((phase) => {
    const planned = estimate?.[phase.step - 1];
    return {
      ...phase,
      description: describeStage(plan.stages[phase.step - 1]!),
      planned: planned && { ...planned, assumed: undefined, step: undefined },
    };
  });
  return {
    planId: id,
    state,
    undoes: record.undoes,
    startedAt,
    endedAt,
    seconds: endedAt && (endedAt.getTime() - startedAt.getTime()) / 1000,
    target: plan.target,
    before: shapeOf(plan.before),
    after: shapeOf(expectedTopology(plan, steps)),
    phases,
    tables: steps.some((step) => step.id === 'tables') ? await readTableRecord(session, id) : undefined,
    unmirrored: unmirroredSecondsOf(steps),
    endedSessions: await readEndedSessions(session, id),
    decisions: await readConsents(session, id),
    leftToDo: [
      ...undone
        .filter((step) => step.state !== 'skipped' || !endedAt)
        .map((step) => `Not done (${step.state}): ${describeStep(step)}.`),
      ...(endedAt ? await readSummary(session, id) : []),
    ],
  };
}
