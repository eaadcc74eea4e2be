// Where a column's values lie in a table: the least and the greatest of each file, or of each row group.
// This only guides the choice of ranges, so an error here costs time and never rows.
import { sum } from '../../base/collections.js';
import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import { fileExtentsOf } from '../../iceberg/expression/statistics.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { specById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { nameMappingOf } from '../../iceberg/format/name-mapping.js';
import { parseTransform } from '../../iceberg/format/transforms.js';
import type { Field, PrimitiveType } from '../../iceberg/format/types.js';
import type { Value } from '../../iceberg/format/values.js';
import { planScan } from '../../iceberg/scan/plan.js';
import { groupExtents } from '../../iceberg/scan/source.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { isTimeUnit, periodStart } from './periods.js';

/** A bound that is unset is not known. */
export interface Zone {
  readonly lower?: Value;
  readonly upper?: Value;
  readonly rows: number;
}

/** With more files than this, their own bounds must do. */
const MOST_FOOTERS = 256;

function partitionBounds(metadata: TableMetadata, field: Field, { specId, partition }: DataFile) {
  for (const [at, { transform, 'source-id': source }] of specById(metadata, specId).fields.entries()) {
    const value = partition[at];
    if (source !== field.id || value === null || value === undefined) continue;
    const parsed = parseTransform(transform);
    if (parsed.name === 'identity') return { lower: value, upper: value };
    if (parsed.name === 'truncate' && field.type !== 'string')
      return { lower: value, upper: BigInt(value as bigint) + BigInt(parsed.width - 1) };
    if (!isTimeUnit(parsed.name)) continue;
    const type = field.type as PrimitiveType;
    const period = value as number;
    return { lower: periodStart(type, parsed.name, period), upper: periodStart(type, parsed.name, period + 1) - 1n };
  }
  return undefined;
}

/** The part of a file that has values, as the manifests tell it. Undefined if it has only nulls. */
export function zoneFinder(metadata: TableMetadata, field: Field): (file: DataFile) => Zone | undefined {
  const extentOf = fileExtentsOf(metadata);
  return (file) => {
    const { lower, upper, others } = extentOf(file, field);
    const isInNullPartition = specById(metadata, file.specId).fields.some(
      (each, at) => each['source-id'] === field.id && each.transform !== 'void' && file.partition[at] === null,
    );
    if (!others || isInNullPartition) return undefined;
    const outer = partitionBounds(metadata, field, file);
    const isWithin =
      lower !== undefined && upper !== undefined && (!outer || (lower >= outer.lower && upper <= outer.upper));
    return { ...(isWithin ? { lower, upper } : outer), rows: file.recordCount };
  };
}

async function rowGroupZones(table: Table, field: Field, zones: ReadonlyMap<DataFile, Zone>): Promise<Zone[]> {
  return withDuck({}, async (duck) => {
    const context = { duck, table, mapping: nameMappingOf(table.metadata) };
    const found: Zone[][] = [];
    for (const [file, zone] of zones) {
      const groups =
        zone.lower === zone.upper && zone.lower !== undefined ? [] : await groupExtents(context, file, field);
      const isKnown = groups.length > 1 && groups.every(({ lower }) => lower !== undefined);
      found.push(
        isKnown ? groups.map(({ lower, upper }) => ({ lower, upper, rows: zone.rows / groups.length })) : [zone],
      );
    }
    return found.flat();
  });
}

/** `opensFiles` also looks at the row groups, which is of use where files are sorted by the column. */
export async function readZones(table: Table, view: View, field: Field, opensFiles: boolean): Promise<Zone[]> {
  const find = zoneFinder(table.metadata, field);
  const zones = new Map<DataFile, Zone>();
  await planScan(table, view, {
    inspect(task, file) {
      const zone = find(file);
      if (zone) zones.set(task.file, zone);
    },
  });
  const isWorthIt = opensFiles && field.type !== 'string' && zones.size <= MOST_FOOTERS;
  return isWorthIt ? rowGroupZones(table, field, zones) : [...zones.values()];
}

export const rowsOf = (zones: readonly Zone[]): number => sum(zones.map(({ rows }) => rows));
