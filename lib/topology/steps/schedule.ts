import { groupBy, minBy, sum } from '../../base/collections.js';
import type { Move, Stage, Swap } from '../model/plan.js';
import { locationOf, type Role, type Segment } from '../model/topology.js';
import type { Resources } from './resize.js';

/** One thing done to a pair. A move takes its mirror to `host`, where that copy is to serve as `role`. */
export type Leg = { readonly kind: 'swap' } | { readonly kind: 'move'; readonly host: string; readonly role: Role };

/** A pair on its way: where its copies are now, and what is left to do. */
export interface Journey {
  readonly content: number;
  primary: Segment;
  mirror: Segment;
  readonly legs: Leg[];
}

type Departure = Extract<Leg, { kind: 'move' }> & { readonly journey: Journey; readonly bytes?: number };

/** Makes every move that can be made before each round of swaps, so that the rounds are few and full. */
export function scheduleJourneys(journeys: readonly Journey[], resources: Resources): Stage[] {
  const stages: Stage[] = [];
  let round = 1;
  for (;;) {
    const departures = journeys.flatMap((journey): Departure[] => {
      const [leg] = journey.legs;
      return leg?.kind === 'move' ? [{ ...leg, journey, bytes: resources.bytesOf(journey.content) }] : [];
    });
    const moves = takeMoves(departures, resources);
    if (moves.length > 0) {
      stages.push({ kind: 'moves', moves });
      continue;
    }
    const swaps = journeys.filter(({ legs }) => legs[0]?.kind === 'swap').map(takeSwap);
    if (swaps.length > 0) {
      stages.push({ kind: 'swaps', round: round++, swaps });
      continue;
    }
    const stuck = minBy(departures, ({ bytes = 0 }) => bytes);
    if (!stuck) return stages;
    throw resources.disks.shortage(stuck.host, stuck.bytes ?? 0, `a copy of content ${stuck.journey.content}`);
  }
}

/** Whether the copy that the first leg makes is the mirror again at a later move. */
function movesAgain(legs: readonly Leg[]): boolean {
  const swapsBefore = (at: number): number => legs.slice(0, at).filter(({ kind }) => kind === 'swap').length;
  return legs.some(({ kind }, at) => at > 0 && kind === 'move' && swapsBefore(at) % 2 === 0);
}

function takeMoves(departures: readonly Departure[], { disks, sites }: Resources): Move[] {
  const crowded = new Set<string>();
  for (const [host, arrivals] of groupBy(departures, (departure) => departure.host)) {
    if (!disks.fits(host, sum(arrivals.map(({ bytes = 0 }) => bytes)))) crowded.add(host);
  }
  // Where space is short it goes first to moves that make room for others, then to those that a swap waits for.
  const urgency = ({ journey }: Departure): number => (crowded.has(journey.mirror.host) ? 10 : 0) + journey.legs.length;
  const leaving = departures
    .toSorted((a, b) => urgency(b) - urgency(a))
    .filter(({ host, bytes }) => disks.take(host, bytes))
    .sort((a, b) => a.journey.content - b.journey.content);

  const places = sites.settle(
    leaving.map(({ host, role, journey }) => ({
      host,
      role,
      content: journey.content,
      port: journey.mirror.port,
      isPassing: movesAgain(journey.legs),
    })),
  );
  return leaving.map(({ journey, bytes }, index) => {
    const { content, mirror } = journey;
    const to = places[index]!;
    disks.release(mirror.host, bytes);
    sites.vacate(mirror);
    journey.mirror = { ...mirror, ...to };
    journey.legs.shift();
    return { content, dbid: mirror.dbid, from: locationOf(mirror), to, ...(bytes === undefined ? {} : { bytes }) };
  });
}

function takeSwap(journey: Journey): Swap {
  const { primary, mirror } = journey;
  journey.primary = mirror;
  journey.mirror = primary;
  journey.legs.shift();
  return { content: journey.content, promote: journey.primary.dbid, demote: journey.mirror.dbid };
}
