import { entryOf } from './collections.js';
import { dataSegments, segmentCount, type Location } from './model.js';
import type { Plan } from './plan.js';
import { sizesAfterResize, withMargin } from './sizes.js';

/** Bytes of each content, by volume: a tablespace's location, or DATA_DIRECTORY. */
export type VolumeSizes = ReadonlyMap<string, ReadonlyMap<number, number>>;
export const DATA_DIRECTORY = '';

/** The most that a plan ever adds to each disk. `diskOf` names the disk that holds a path on a location's host. */
export function peakDemand<Disk>(
  plan: Plan,
  sizes: VolumeSizes,
  diskOf: (at: Location, path: string) => Disk,
): Map<Disk, number> {
  const from = segmentCount(plan.before);
  const to = plan.stages.find((stage) => stage.kind === 'tables')?.segmentCount ?? from;
  const volumes = [...sizes].map(([volume, bytesByContent]) => ({
    volume,
    before: (content: number) => bytesByContent.get(content) ?? 0,
    after: sizesAfterResize({ bytesByContent }, from, to),
  }));
  const usage = new Map<Disk, { now: number; peak: number }>();
  const add = (at: Location, bytesOf: (volume: (typeof volumes)[number]) => number): void => {
    for (const volume of volumes) {
      const disk = entryOf(usage, diskOf(at, volume.volume || at.datadir), () => ({ now: 0, peak: 0 }));
      disk.now += bytesOf(volume);
      disk.peak = Math.max(disk.peak, disk.now);
    }
  };

  for (const stage of plan.stages) {
    if (stage.kind === 'tables' && to < from) {
      for (const kept of dataSegments(plan.before).filter(({ content }) => content < to)) {
        add(kept, ({ before, after }) => withMargin(Math.max(0, (after(kept.content) ?? 0) - before(kept.content))));
      }
    } else if (stage.kind === 'remove') {
      for (const segment of stage.segments) add(segment, ({ before }) => -before(segment.content));
    } else if (stage.kind === 'add') {
      for (const segment of stage.segments) add(segment, ({ after }) => withMargin(after(segment.content) ?? 0));
    } else if (stage.kind === 'moves') {
      // A source is deleted only once its copy is whole.
      for (const move of stage.moves) add(move.to, ({ after }) => withMargin(after(move.content) ?? 0));
      for (const move of stage.moves) add(move.from, ({ after }) => -(after(move.content) ?? 0));
    }
  }
  return new Map([...usage].map(([disk, { peak }]) => [disk, peak]));
}
