import prettyBytes from 'pretty-bytes';
import { sum } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import { formatDuration } from '../../base/time.js';
import { actingPairs } from '../model/acting-pairs.js';
import { movesOf, type Move, type Plan } from '../model/plan.js';
import { segmentCount, type Topology } from '../model/topology.js';
import { isFinished, isOpen, stepsOf, type Step, type StepProgress } from './progress.js';

export interface Pace {
  readonly batchSize: number;
  /** Copies that one host sends or receives at once. */
  readonly copiesPerHost: number;
  /** Bytes a second for each copy. */
  readonly maxRate?: number;
  readonly moveMethod?: 'gprecoverseg' | 'staged';
}

/** The highest -B that gprecoverseg takes. */
export const MOST_RECEIVING_HOSTS = 64;

/** Until a copy has been timed, assume a link faster than most, so that only a hopeless step is held back. */
const UNTIMED_RATE = 1e9;
const LEAST_SECONDS = { moves: 5, swaps: 0, add: 30, remove: 1, tables: 1 };

const moveOf = ({ action }: Step): Move | undefined => movesOf([action])[0];

/** The least time that each step can be expected to take, judged by the best of its kind so far. */
export function leastSecondsFor(steps: readonly StepProgress[], maxRate = Infinity): (step: StepProgress) => number {
  const timed = steps.filter((step) => isFinished(step) && step.seconds);
  const rates = timed.map((step) => (moveOf(step)?.bytes ?? 0) / step.seconds!).filter(Boolean);
  const rate = Math.min(maxRate, rates.length > 0 ? 1.25 * Math.max(...rates) : UNTIMED_RATE);
  return (step) => Math.max(LEAST_SECONDS[step.action.kind], (moveOf(step)?.bytes ?? 0) / rate);
}

/** The moves to run together next. A copy is sent by the content's primary, not by the old mirror. */
export function nextBatch(candidates: readonly StepProgress[], topology: Topology, pace: Pace): StepProgress[] {
  const pairs = actingPairs(topology);
  const load = new Map<string, number>();
  const receivers = new Set<string>();
  const batch: StepProgress[] = [];
  // Moves that were begun come first: their contents may be without a mirror.
  for (const step of candidates.toSorted((a, b) => Number(b.attempted) - Number(a.attempted))) {
    const { content, to } = moveOf(step)!;
    const hosts = [...new Set([pairs.get(content)!.primary.host, to.host])];
    if (batch.length >= pace.batchSize || hosts.some((host) => (load.get(host) ?? 0) >= pace.copiesPerHost)) continue;
    if (pace.moveMethod !== 'staged' && receivers.size >= MOST_RECEIVING_HOSTS && !receivers.has(to.address)) continue;
    receivers.add(to.address);
    for (const host of hosts) load.set(host, (load.get(host) ?? 0) + 1);
    batch.push(step);
  }
  return batch;
}

/** How long the open moves will take at the rate so far. Unknown until one has finished. */
export function secondsToMove(steps: readonly StepProgress[]): number | undefined {
  const moves = steps.filter(moveOf);
  const timed = moves.filter((step) => isFinished(step) && step.seconds);
  const bytes = (list: StepProgress[]): number => sum(list.map((step) => moveOf(step)!.bytes ?? 1));
  if (!moves.some(isOpen)) return 0;
  if (timed.length === 0) return undefined;
  return (bytes(moves.filter(isOpen)) / bytes(timed)) * sum(timed.map((step) => step.seconds! / (step.batchSize ?? 1)));
}

export interface Window {
  readonly seconds: number;
  /** Bytes a second for each copy. */
  readonly maxRate?: number;
}

/** A gigabit link. Planning has timed nothing, so its warnings name the rate that they assume. */
const PLANNING_RATE = 125e6;

/** A move cannot be split over windows, and a table or leaf that is cut short starts again. */
export function windowWarnings(
  plan: Plan,
  tables: readonly { name: string; bytes: number }[],
  { seconds, maxRate }: Window,
): string[] {
  const report = (items: readonly { name: string; bytes: number }[], rate: number): string[] => {
    const misfits = items.filter(({ bytes }) => bytes > rate * seconds);
    const largest = misfits.reduce((most, { bytes }) => Math.max(most, bytes), 0);
    const verdict = `At ${prettyBytes(rate)}/s, no window of ${formatDuration(seconds)} fits ${listOf(misfits.map(({ name }) => name))}.`;
    return misfits.length > 0
      ? [`${verdict} The largest needs ${formatDuration(largest / rate)}, or ${prettyBytes(largest / seconds)}/s.`]
      : [];
  };
  const count = segmentCount(plan.before);
  return [
    ...report(
      stepsOf(plan).map((step) => ({ name: step.id, bytes: moveOf(step)?.bytes ?? 0 })),
      maxRate ?? PLANNING_RATE,
    ),
    ...report(
      tables.map(({ name, bytes }) => ({ name, bytes: bytes / count })),
      PLANNING_RATE,
    ),
  ];
}
