import type { DataFile } from '../format/manifest.js';
import { isFloating, type Field, type PrimitiveType } from '../format/types.js';
import { uuidBounds } from '../format/uuid-bounds.js';
import type { Value } from '../format/values.js';
import { lowerBound, upperBound } from './bounds.js';
import type { WriteSettings } from './settings.js';

export type Metrics = Omit<DataFile, 'content' | 'path' | 'format' | 'specId' | 'partition'>;

export interface LocalFile {
  readonly path: string;
  readonly metrics: Metrics;
}

/** The least and the greatest value leave out NaN. */
export interface ColumnFacts {
  readonly field: Field;
  readonly nulls: number;
  readonly nans: number;
  readonly least?: Value;
  readonly greatest?: Value;
}

/** As much of a file's counts and bounds as the table wants kept. */
export function metricsOf(
  recordCount: number,
  columns: readonly ColumnFacts[],
  settings: Pick<WriteSettings, 'metricsOf'>,
) {
  const [valueCounts, nullCounts, nanCounts] = [0, 0, 0].map(() => new Map<number, number>());
  const lowerBounds = new Map<number, Buffer>();
  const upperBounds = new Map<number, Buffer>();
  for (const { field, nulls, nans, least, greatest } of columns) {
    const { id } = field;
    const type = field.type as PrimitiveType;
    const { counts, bounds } = settings.metricsOf(field);
    if (!counts) continue;
    valueCounts!.set(id, recordCount);
    nullCounts!.set(id, nulls);
    if (isFloating(type)) nanCounts!.set(id, nans);
    if (bounds === 0 || least === undefined || greatest === undefined) continue;
    const { lower, upper } =
      type === 'uuid'
        ? { ...uuidBounds(least as string, greatest as string) }
        : { lower: lowerBound(type, least, bounds), upper: upperBound(type, greatest, bounds) };
    if (lower) lowerBounds.set(id, lower);
    if (upper) upperBounds.set(id, upper);
  }
  return { recordCount, valueCounts, nullCounts, nanCounts, lowerBounds, upperBounds };
}
