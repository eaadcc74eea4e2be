import { groupBy, sum } from '../../base/collections.js';
import { counted } from '../../base/phrases.js';
import { applyStages, movesOf, swapsOf, type Plan, type Stage } from '../model/plan.js';
import { formatLocation, sameLocation, type Topology } from '../model/topology.js';

/** The smallest part of a plan that can be finished, retried or skipped: one move, one swap, or a whole other stage. */
export interface Step {
  readonly id: string;
  /** Index of its stage in the plan. */
  readonly stage: number;
  /** Its stage, cut down to this step alone. */
  readonly action: Stage;
}

/** `applied` has taken effect, and has old directories left to delete. */
export type StepState = 'pending' | 'running' | 'applied' | 'done' | 'failed' | 'skipped';

export interface StepProgress extends Step {
  readonly state: StepState;
  /** Whether it has ever begun to change the cluster. */
  readonly attempted: boolean;
  readonly error?: string;
  /** How long its batch took, and how many steps shared that batch. */
  readonly seconds?: number;
  readonly batchSize?: number;
  readonly unmirroredSeconds?: number;
  /** What its cleanup kept, or could not delete. */
  readonly note?: string;
}

export function stepsOf({ stages }: Pick<Plan, 'stages'>): Step[] {
  let moves = 0;
  return stages.flatMap((whole, stage): Step[] => {
    if (whole.kind === 'moves') {
      return whole.moves.map((move) => ({ id: `move-${++moves}`, stage, action: { ...whole, moves: [move] } }));
    }
    if (whole.kind === 'swaps') {
      return whole.swaps.map((swap) => ({
        id: `swap-${whole.round}-${swap.content}`,
        stage,
        action: { ...whole, swaps: [swap] },
      }));
    }
    return [{ id: whole.kind, stage, action: whole }];
  });
}

export function contentsOf({ action }: Step): number[] {
  const parts = 'segments' in action ? action.segments : [...movesOf([action]), ...swapsOf([action])];
  return [...new Set(parts.map(({ content }) => content))];
}

export function describeStep(step: Step): string {
  const { action } = step;
  switch (action.kind) {
    case 'tables':
      return `${action.direction} tables to ${counted(action.segmentCount, 'segment')}`;
    case 'add':
    case 'remove':
      return `${action.kind} ${counted(contentsOf(step).length, 'segment')}`;
    case 'swaps':
      return `swap the roles of content ${contentsOf(step).join()}`;
    case 'moves': {
      const { content, dbid, from, to, rebuild } = action.moves[0]!;
      if (rebuild) return `rebuild dbid ${dbid} (content ${content}) at ${formatLocation(to)}`;
      return `move dbid ${dbid} (content ${content}) from ${formatLocation(from)} to ${formatLocation(to)}`;
    }
  }
}

export function describeStage(stage: Stage): string {
  if (stage.kind === 'moves') return `copy ${counted(stage.moves.length, 'mirror')}`;
  if (stage.kind === 'swaps') return `swap the roles of ${counted(stage.swaps.length, 'content')}`;
  return describeStep({ id: stage.kind, stage: 0, action: stage });
}

/** In order of content, for those that have lacked a mirror. */
export function unmirroredSecondsOf(steps: readonly StepProgress[]): { content: number; seconds: number }[] {
  const byContent = groupBy(
    steps.filter(({ unmirroredSeconds }) => unmirroredSeconds),
    (step) => contentsOf(step)[0]!,
  );
  return [...byContent]
    .map(([content, list]) => ({ content, seconds: sum(list.map((step) => step.unmirroredSeconds!)) }))
    .sort((a, b) => a.content - b.content);
}

export const isFinished = ({ state }: Pick<StepProgress, 'state'>): boolean => state === 'applied' || state === 'done';
export const isOpen = (step: StepProgress): boolean => !isFinished(step) && step.state !== 'skipped';

/** Whether the catalog shows the result of a step that was begun. Tables do not show there. */
export function showsInCatalog({ action }: Step, topology: Topology): boolean {
  const rows = new Map(topology.map((segment) => [segment.dbid, segment]));
  switch (action.kind) {
    case 'tables':
      return false;
    case 'add':
      return action.segments.every(({ dbid }) => rows.has(dbid));
    case 'remove':
      return action.segments.every(({ dbid }) => !rows.has(dbid));
    case 'swaps':
      return action.swaps.every(({ promote }) => rows.get(promote)?.role === 'p');
    case 'moves':
      return action.moves.every(({ dbid, to }) => rows.has(dbid) && sameLocation(rows.get(dbid)!, to));
  }
}

export const expectedTopology = (plan: Plan, steps: readonly StepProgress[]): Topology =>
  applyStages(
    plan.before,
    steps.filter(isFinished).map(({ action }) => action),
  );

/** What is left of a plan, as a plan of its own. */
export function remainderOf(plan: Plan, steps: readonly StepProgress[]): Plan {
  const stages = [...groupBy(steps.filter(isOpen), ({ stage }) => stage).values()].map((group): Stage => {
    const actions = group.map(({ action }) => action);
    return actions[0]!.kind === 'moves' ? { kind: 'moves', moves: movesOf(actions) } : plan.stages[group[0]!.stage]!;
  });
  return { ...plan, before: expectedTopology(plan, steps), stages };
}

export const isRebuild = ({ action }: Step): boolean => movesOf([action]).some(({ rebuild }) => rebuild);

/** Contents that a step left half-way, or has yet to rebuild. That step looks at them itself. */
export const unsettledContents = (steps: readonly StepProgress[]): Set<number> =>
  new Set(steps.filter((step) => (step.attempted || isRebuild(step)) && !isFinished(step)).flatMap(contentsOf));

/** Whether tables are spread over differing numbers of segments until this run goes on or is rolled back. */
export const isMidResize = (steps: readonly StepProgress[]): boolean => {
  const resize = steps.filter(({ action }) => action.kind !== 'moves' && action.kind !== 'swaps');
  return resize.some((step) => step.attempted) && resize.some(isOpen);
};

/** `skipped` and every later step of the same contents, whose starting point they were to make. */
export function withDependents(skipped: readonly StepProgress[], steps: readonly StepProgress[]): StepProgress[] {
  const contents = new Set(skipped.flatMap(contentsOf));
  return steps.filter(
    (step) => skipped.includes(step) || (isOpen(step) && contentsOf(step).some((content) => contents.has(content))),
  );
}

/** The steps of the first unfinished stage that are not waiting for a decision. */
export function runnableSteps(steps: readonly StepProgress[]): StepProgress[] {
  const stage = steps.find(isOpen)?.stage;
  return steps.filter((step) => step.stage === stage && (step.state === 'pending' || step.state === 'running'));
}
