import { sum } from '../../base/collections.js';
import { actingPairs } from '../model/acting-pairs.js';
import { applyStages, type Move, type Plan } from '../model/plan.js';
import { sizesAfterResize, withMargin } from '../model/sizes.js';
import { dataSegments, segmentCount, type Location } from '../model/topology.js';

/** Bytes of each content, by volume: a tablespace's location, or DATA_DIRECTORY. */
export type VolumeSizes = ReadonlyMap<string, ReadonlyMap<number, number>>;
export const DATA_DIRECTORY = '';

/** Why WAL may pile up on a primary. */
export interface WalRetention {
  /** The archiver may fall behind by as much as a resize writes. */
  readonly archived?: boolean;
  /** A staged copy holds back the WAL that is written while it runs. */
  readonly staged?: boolean;
}
const STAGED_WAL_SHARE = 0.1;

/**
 * For each stage, the most that the plan has added by then to each disk that the stage writes to. `diskOf` names the disk that
 * holds a path on a location's host.
 */
export function peaksByStage<Disk>(
  plan: Plan,
  sizes: VolumeSizes,
  diskOf: (at: Location, path: string) => Disk,
  wal: WalRetention = {},
): Map<Disk, number>[] {
  const from = segmentCount(plan.before);
  const to = plan.stages.find((stage) => stage.kind === 'tables')?.segmentCount ?? from;
  const volumes = [...sizes].map(([volume, bytesByContent]) => ({
    volume,
    before: (content: number) => bytesByContent.get(content) ?? 0,
    after: sizesAfterResize({ bytesByContent }, from, to),
  }));
  const usage = new Map<Disk, number>();
  const peaks: Map<Disk, number>[] = [];
  type BytesOf = (volume: (typeof volumes)[number]) => number;
  const add = (at: Location, bytesOf: BytesOf): void => {
    for (const volume of volumes) {
      const disk = diskOf(at, volume.volume || at.datadir);
      const bytes = bytesOf(volume);
      const peak = peaks.at(-1)!;
      usage.set(disk, (usage.get(disk) ?? 0) + bytes);
      if (bytes > 0) peak.set(disk, Math.max(peak.get(disk) ?? 0, usage.get(disk)!));
    }
  };

  /** WAL lies in the data directory, wherever the rows do, and is given back. */
  const holdWal = (claims: readonly (readonly [Location, BytesOf])[]): void => {
    for (const sign of [1, -1])
      for (const [at, bytesOf] of claims)
        add(at, ({ volume }) => (volume === DATA_DIRECTORY ? sign * sum(volumes.map(bytesOf)) : 0));
  };

  let topology = plan.before;
  for (const stage of plan.stages) {
    const pairs = actingPairs(topology);
    peaks.push(new Map());
    if (stage.kind === 'tables') {
      const kept = dataSegments(topology).filter(({ content }) => content < to);
      // An expand rewrites every table.
      const written =
        (content: number): BytesOf =>
        ({ before, after }) =>
          Math.max(0, (after(content) ?? 0) - (to < from ? before(content) : 0));
      if (to < from) for (const segment of kept) add(segment, (volume) => withMargin(written(segment.content)(volume)));
      if (wal.archived)
        holdWal(kept.filter(({ role }) => role === 'p').map((primary) => [primary, written(primary.content)]));
    } else if (stage.kind === 'remove') {
      for (const segment of stage.segments) add(segment, ({ before }) => -before(segment.content));
    } else if (stage.kind === 'add') {
      for (const segment of stage.segments) add(segment, ({ after }) => withMargin(after(segment.content) ?? 0));
    } else if (stage.kind === 'moves') {
      // A source is deleted only once its copy is whole.
      const size =
        ({ content, rebuild }: Move): BytesOf =>
        ({ before, after }) =>
          rebuild ? before(content) : (after(content) ?? 0);
      for (const move of stage.moves) add(move.to, (volume) => withMargin(size(move)(volume)));
      if (wal.staged)
        holdWal(
          stage.moves.map((move) => [
            pairs.get(move.content)!.primary,
            (volume) => STAGED_WAL_SHARE * size(move)(volume),
          ]),
        );
      for (const move of stage.moves) add(move.from, (volume) => -size(move)(volume));
    }
    topology = applyStages(topology, [stage]);
  }
  return peaks;
}

/** The most that a plan ever adds to each disk. */
export function highestOf<Disk>(peaks: readonly ReadonlyMap<Disk, number>[]): Map<Disk, number> {
  const highest = new Map<Disk, number>();
  for (const [disk, bytes] of peaks.flatMap((peak) => [...peak]))
    highest.set(disk, Math.max(highest.get(disk) ?? 0, bytes));
  return highest;
}
