import type { ManifestFile } from '../format/manifest-list.js';
import type { DataFile } from '../format/manifest.js';
import type { PartitionSpec } from '../format/partition.js';
import { isFloating, isPrimitive, type PrimitiveType } from '../format/types.js';
import { compareValues, deserializeValue, type Value } from '../format/values.js';
import { complement, decide, holds, passes, type Predicate, type Term, type ValueTest } from './predicate.js';

/** What a column may hold in some set of rows. Whatever is unknown is taken to be possible. */
export interface Extent {
  readonly nulls: boolean;
  readonly nans: boolean;
  /** Whether it may hold anything but null and NaN. */
  readonly others: boolean;
  readonly lower?: Value;
  readonly upper?: Value;
}

export const ANYTHING: Extent = { nulls: true, nans: true, others: true };

function boundOf(type: PrimitiveType, bytes: Buffer | undefined): Value | undefined {
  if (!bytes || (!bytes.length && type !== 'string' && type !== 'binary')) return undefined;
  const value = deserializeValue(type, bytes);
  // Some writers cut a string inside a character.
  return type === 'string' && (value as string).includes('\ufffd') ? undefined : value;
}

function boundsOf(type: PrimitiveType, low?: Buffer, high?: Buffer): Pick<Extent, 'lower' | 'upper'> {
  const [lower, upper] = [boundOf(type, low), boundOf(type, high)];
  // Old writers let NaN spoil bounds, and Java orders UUIDs as signed numbers.
  const spoilt = Number.isNaN(lower) || Number.isNaN(upper);
  return spoilt || (lower !== undefined && upper !== undefined && compareValues(lower, upper) > 0)
    ? {}
    : { lower, upper };
}

export function fileExtent(file: DataFile, { id, type }: Term): Extent {
  if (!isPrimitive(type) || type === 'unknown') return ANYTHING;
  const [values, nulls] = [file.valueCounts?.get(id), file.nullCounts?.get(id)];
  const nans = isFloating(type) ? file.nanCounts?.get(id) : 0;
  const allNull = values !== undefined && values === nulls;
  return {
    nulls: nulls !== 0,
    nans: nans !== 0 && !allNull,
    others: values === undefined || values !== (nulls ?? 0) + (nans ?? 0),
    ...boundsOf(type, file.lowerBounds?.get(id), file.upperBounds?.get(id)),
  };
}

function summaryExtent(manifest: ManifestFile, spec: PartitionSpec, { id, type }: Term): Extent {
  const summary = manifest.partitions?.[spec.fields.findIndex((field) => field['field-id'] === id)];
  if (!summary || !isPrimitive(type) || type === 'unknown') return ANYTHING;
  const { containsNull, containsNan, lowerBound, upperBound } = summary;
  const bounds = boundsOf(type, lowerBound, upperBound);
  // Java's signed order holds for each half of a UUID, so its bounds are of use only if they are equal.
  const isOrdered = type !== 'uuid' || bounds.lower === bounds.upper;
  return {
    nulls: containsNull,
    nans: isFloating(type) && containsNan !== false,
    others: Boolean(lowerBound ?? upperBound) || !(containsNull || containsNan),
    ...(isOrdered && bounds),
  };
}

function rangeMightPass(test: ValueTest, { lower, upper }: Extent): boolean {
  if (lower !== undefined && upper !== undefined && holds('eq', lower, upper)) return passes(test, lower);
  const reaches = (bound: Value | undefined): boolean => bound === undefined || passes(test, bound);
  const covers = (value: Value): boolean =>
    !Number.isNaN(value) &&
    (lower === undefined || holds('le', lower, value)) &&
    (upper === undefined || holds('ge', upper, value));
  switch (test.op) {
    case 'lt':
    case 'le':
      return reaches(lower);
    case 'gt':
    case 'ge':
      return reaches(upper);
    case 'eq':
      return covers(test.value);
    case 'in':
      return test.values.some(covers);
    case 'starts-with':
      return covers(test.prefix) || reaches(lower);
    case 'not-starts-with':
      return reaches(lower) || reaches(upper);
    case 'ne':
    case 'not-in':
    case 'like':
    case 'not-like':
      return true;
  }
}

/** False only if no row within these extents can match. */
export const mightMatch = (predicate: Predicate, extentOf: (term: Term) => Extent): boolean =>
  decide(predicate, (test) => {
    const extent = extentOf(test.term);
    if (test.op === 'is-null') return extent.nulls;
    if (test.op === 'not-null' || test.op === 'columns') return extent.others || extent.nans;
    if (extent.nans && isFloating(test.term.type) && passes(test, NaN)) return true;
    return extent.others && rangeMightPass(test, extent);
  });

/** False only if the file's counts and bounds rule out every row. */
export const fileMightMatch = (predicate: Predicate, file: DataFile): boolean =>
  file.recordCount !== 0 && mightMatch(predicate, (term) => fileExtent(file, term));

/** True only if the file's counts and bounds show that every row matches. */
export const fileMustMatch = (predicate: Predicate, file: DataFile): boolean =>
  !fileMightMatch(complement(predicate), file);

/** `projected` is the inclusive projection through the manifest's spec. */
export const manifestMightMatch = (projected: Predicate, spec: PartitionSpec, manifest: ManifestFile): boolean =>
  mightMatch(projected, (term) => summaryExtent(manifest, spec, term));
