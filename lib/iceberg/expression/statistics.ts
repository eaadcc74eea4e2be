// What the counts and bounds in manifests prove about rows.
//
// That is less than the spec promises, because real writers get them wrong in known ways and their files stay in tables
// for years. Each rule here names its fault. Doubting a statistic costs a file read. Trusting a wrong one loses rows.
import type { ManifestFile } from '../format/manifest-list.js';
import type { DataFile } from '../format/manifest.js';
import type { TableMetadata } from '../format/metadata.js';
import { nameMappingOf, type NameMapping } from '../format/name-mapping.js';
import type { PartitionSpec } from '../format/partition.js';
import { childrenOf, isFloating, isPrimitive, ticksPerSecond, type PrimitiveType, type Type } from '../format/types.js';
import { compareValues, deserializeValue, type Value } from '../format/values.js';
import { ANYTHING, mightMatch, type Extent } from './bounds.js';
import type { Predicate, Term } from './predicate.js';

/** Set to `false` on a table, it leaves pruning to the partitions alone. */
export const METRICS_PROPERTY = 'ggflow.read.use-metrics';

export const usesMetrics = ({ properties }: TableMetadata): boolean =>
  properties[METRICS_PROPERTY]?.toLowerCase() !== 'false';

type Bounds = Pick<Extent, 'lower' | 'upper'>;

function isWellFormed(type: PrimitiveType, { length }: Buffer): boolean {
  if (type === 'string' || type === 'binary') return true;
  if (type === 'uuid') return length === 16;
  if (type === 'boolean' || /^(decimal|fixed)/.test(type)) return length > 0;
  return length === 4 || length === 8;
}

function boundOf(type: PrimitiveType, bytes: Buffer | undefined): Value | undefined {
  if (!bytes || !isWellFormed(type, bytes)) return undefined;
  const value = deserializeValue(type, bytes);
  // Some writers cut a string inside a character, and Delta ends a cut one with this mark.
  return type === 'string' && (value as string).includes('\ufffd') ? undefined : value;
}

function boundsOf(type: PrimitiveType, low?: Buffer, high?: Buffer): Bounds {
  const lower = boundOf(type, low);
  const upper = boundOf(type, high);
  // Old writers let NaN spoil both bounds.
  if (Number.isNaN(lower) || Number.isNaN(upper)) return {};
  if (lower === undefined || upper === undefined) return type === 'uuid' ? {} : { lower, upper };
  if (compareValues(lower, upper) > 0) return {};
  if (type !== 'uuid' || lower === upper) return { lower, upper };
  // Java orders each half of a UUID as a signed number. Bounds that are in order all the same hold for the first half.
  const firstHalf = (uuid: Value): string => (uuid as string).slice(0, 18);
  return { lower: `${firstHalf(lower)}-0000-000000000000`, upper: `${firstHalf(upper)}-ffff-ffffffffffff` };
}

/** As milliseconds this is the year 2248, and as microseconds April 1970. */
const MOST_MILLISECONDS = 2n ** 43n;
/** As nanoseconds this is 1978, and as microseconds it is past the year 9999. */
const FEWEST_NANOSECONDS = 260_000_000_000_000_000n;

/**
 * Delta's UniForm and old ORC writers cut an upper bound down to the millisecond. Java's import of Parquet files, and
 * Paimon, copy bounds in the file's own unit, which may be milliseconds or nanoseconds.
 */
function timestampBounds(type: PrimitiveType, { lower, upper }: Bounds): Bounds {
  if (typeof lower !== 'bigint' || typeof upper !== 'bigint') return {};
  const perMillisecond = ticksPerSecond(type)! / 1000n;
  const size = upper > -lower ? upper : -lower;
  const readings = [lower, upper % perMillisecond === 0n ? upper + perMillisecond - 1n : upper];
  if (size < MOST_MILLISECONDS) readings.push(lower * perMillisecond, upper * perMillisecond);
  if (size > FEWEST_NANOSECONDS && perMillisecond === 1000n) readings.push(lower / 1000n - 1n, upper / 1000n + 1n);
  readings.sort(compareValues);
  return { lower: readings[0], upper: readings.at(-1) };
}

function columnExtent(file: DataFile, { id, type }: Term): Extent {
  if (!isPrimitive(type) || type === 'unknown') return ANYTHING;
  const stated = boundsOf(type, file.lowerBounds?.get(id), file.upperBounds?.get(id));
  const bounds = ticksPerSecond(type) ? timestampBounds(type, stated) : stated;
  // Java leaves out the rows in which a field's struct is null, and ClickHouse gave each file the counts of several.
  if (file.valueCounts?.get(id) !== file.recordCount) return { ...ANYTHING, nans: isFloating(type), ...bounds };
  const nulls = file.nullCounts?.get(id);
  const nans = isFloating(type) ? file.nanCounts?.get(id) : 0;
  const hasBound = stated.lower !== undefined || stated.upper !== undefined;
  return {
    nulls: nulls !== 0,
    nans: nans !== 0 && nulls !== file.recordCount,
    others: hasBound || file.recordCount !== (nulls ?? 0) + (nans ?? 0),
    ...bounds,
  };
}

/** Adds the fields whose name does not lead to them through the mapping, with all the fields within them. */
function addUnmapped(unmapped: Set<number>, type: Type, mapping: NameMapping): void {
  const byId = new Map(mapping.map((mapped) => [mapped['field-id'], mapped]));
  for (const field of childrenOf(type)) {
    const mapped = byId.get(field.id);
    const isMapped = mapped?.names.includes(field.name);
    if (!isMapped) unmapped.add(field.id);
    addUnmapped(unmapped, field.type, (isMapped && mapped?.fields) || []);
  }
}

function unmappedFields({ schemas }: TableMetadata, mapping: NameMapping): Set<number> {
  const unmapped = new Set<number>();
  for (const schema of schemas) addUnmapped(unmapped, schema, mapping);
  return unmapped;
}

/** Is equal for two versions of a table if a filter skips the same files of a snapshot in both. */
export function trustInStatistics(metadata: TableMetadata): string {
  if (!usesMetrics(metadata)) return 'none';
  const mapping = nameMappingOf(metadata);
  return mapping ? `all but ${[...unmappedFields(metadata, mapping)].join()}` : 'all';
}

export type FileExtents = (file: DataFile, term: Term) => Extent;

/**
 * A file without field ids was measured under the names of the day it was added, and is read under today's mapping.
 * Its statistics hold for a field only if every name that the field has had still leads to it. Even then, an identity
 * partition's value is read in place of the file's own column.
 */
export function fileExtentsOf(metadata: TableMetadata): FileExtents {
  if (!usesMetrics(metadata)) return () => ANYTHING;
  const mapping = nameMappingOf(metadata);
  if (!mapping) return columnExtent;
  const unmapped = unmappedFields(metadata, mapping);
  const fromPartitions = new Set(
    metadata['partition-specs'].flatMap((spec) =>
      spec.fields
        .filter(({ transform }) => transform === 'identity')
        .map((field) => `${spec['spec-id']} ${field['source-id']}`),
    ),
  );
  return (file, term) =>
    unmapped.has(term.id) || fromPartitions.has(`${file.specId} ${term.id}`) ? ANYTHING : columnExtent(file, term);
}

/** False only if the file's counts and bounds rule out every row. */
export const fileMightMatch = (predicate: Predicate, file: DataFile, extentOf: FileExtents): boolean =>
  file.recordCount !== 0 && mightMatch(predicate, (term) => extentOf(file, term));

function summaryExtent(manifest: ManifestFile, spec: PartitionSpec, { id, type }: Term): Extent {
  const summary = manifest.partitions?.[spec.fields.findIndex((field) => field['field-id'] === id)];
  if (!summary || !isPrimitive(type) || type === 'unknown') return ANYTHING;
  return {
    nulls: summary.containsNull,
    nans: isFloating(type) && summary.containsNan !== false,
    // To the spec, no bounds mean no values. ClickHouse leaves out those that it cannot write.
    others: true,
    ...boundsOf(type, summary.lowerBound, summary.upperBound),
  };
}

/** `projected` is the inclusive projection through the manifest's spec. */
export const manifestMightMatch = (projected: Predicate, spec: PartitionSpec, manifest: ManifestFile): boolean =>
  mightMatch(projected, (term) => summaryExtent(manifest, spec, term));
