// The tables that the reading benchmark plans and scans, in a Hadoop-layout catalog.
import { randomUUID } from 'node:crypto';
import { range } from '../lib/base/collections.js';
import type { Catalog } from '../lib/iceberg/catalog/catalog.js';
import { writeSnapshot } from '../lib/iceberg/commit/snapshot.js';
import { withDuck } from '../lib/iceberg/duckdb/duckdb.js';
import { changeColumns } from '../lib/iceberg/evolve/columns.js';
import { parsePartitionBy } from '../lib/iceberg/evolve/partition-by.js';
import { formatDate } from '../lib/iceberg/format/calendar.js';
import type { DataFile } from '../lib/iceberg/format/manifest.js';
import { currentSchema, currentSpec, newSnapshotId } from '../lib/iceberg/format/metadata.js';
import type { Field, PrimitiveType } from '../lib/iceberg/format/types.js';
import { serializeValue, type Value } from '../lib/iceberg/format/values.js';
import { POSITION_DELETE } from '../lib/iceberg/scan/position-deletes.js';
import type { Table } from '../lib/iceberg/table/table.js';
import { writeQuery } from '../lib/iceberg/write/query-files.js';
import { fileStore } from '../lib/iceberg/write/sink.js';
import { writeRows } from '../lib/transfer/writer/rows.js';

const COLUMNS = 'event_id long, event_ts timestamp, event_details string, subsystem_id int';
const MICROS_PER_DAY = 86_400_000_000n;

export const attempt = () => ({
  token: randomUUID(),
  announce: () => Promise.resolve(),
  announced: [],
  scratch: String,
});
const nameOf = (name: string) => ({ namespace: ['bench'], name });

export function create(catalog: Catalog, name: string, partitionBy?: string): Promise<Table> {
  const schema = changeColumns({ type: 'struct', 'schema-id': 0, fields: [] }, 0, { addColumn: [COLUMNS] });
  const fields = (partitionBy ? parsePartitionBy(partitionBy, schema) : []).map((term) => ({ ...term, 'field-id': 0 }));
  const properties = { 'commit.manifest-merge.enabled': 'false' };
  return catalog.createTable(nameOf(name), { schema, spec: { 'spec-id': 0, fields }, properties });
}

export async function append(catalog: Catalog, name: string, added: DataFile[], replacesAll = false): Promise<Table> {
  const snapshotId = newSnapshotId();
  const change = { added, removes: replacesAll ? () => true : undefined };
  const { snapshot } = await writeSnapshot(await catalog.loadTable(nameOf(name)), attempt(), { snapshotId }, change);
  return catalog.commit(
    nameOf(name),
    [],
    [
      { action: 'add-snapshot', snapshot },
      { action: 'set-snapshot-ref', 'ref-name': 'main', type: 'branch', 'snapshot-id': snapshotId },
    ],
  );
}

/** 100 manifests, each of 10 days of 100 files with full metrics. The data files themselves are not made. */
export async function manyFiles(catalog: Catalog): Promise<Table> {
  let table = await create(catalog, 'many', 'day(event_ts)');
  const { fields } = currentSchema(table.metadata);
  const counts = (count: number) => new Map(fields.map(({ id }) => [id, count]));
  const bounds = (...values: Value[]) =>
    new Map(fields.map(({ id, type }, at) => [id, serializeValue(type as PrimitiveType, values[at]!)]));
  const fileOf = (number: number): DataFile => {
    const day = 19_723 + Math.floor(number / 100);
    const firstId = BigInt(number) * 1000n;
    const midnight = BigInt(day) * MICROS_PER_DAY;
    return {
      content: 'data',
      path: `${table.metadata.location}/data/${day}/${randomUUID()}.parquet`,
      format: 'PARQUET',
      specId: 0,
      partition: [day],
      recordCount: 1000,
      sizeInBytes: 50_000,
      columnSizes: counts(12_000),
      valueCounts: counts(1000),
      nullCounts: counts(0),
      lowerBounds: bounds(firstId, midnight, '0'.repeat(16), 0),
      upperBounds: bounds(firstId + 999n, midnight + MICROS_PER_DAY - 1n, 'f'.repeat(16), 3),
      splitOffsets: [4],
    };
  };
  for (const batch of range(100))
    table = await append(
      catalog,
      'many',
      range(1000).map((at) => fileOf(batch * 1000 + at)),
    );
  return table;
}

/** Files of ten rows, one for each day. */
export async function tinyFiles(catalog: Catalog, count: number): Promise<Table> {
  const table = await create(catalog, `tiny_${count}`, 'day(event_ts)');
  const columns = currentSchema(table.metadata).fields.map((field) => ({ field, sqlType: '' }));
  const rows = range(10 * count).map((id) => [String(id), formatDate(Math.floor(id / 10)), randomUUID(), '1']);
  const files = await withDuck({}, ({ scratch }) =>
    writeRows(fileStore(table, attempt(), scratch, { task: 0 }), [rows], {
      columns,
      spec: currentSpec(table.metadata),
    }),
  );
  return append(catalog, `tiny_${count}`, files);
}

export interface ScanCase {
  readonly rows: number;
  /** A million of them, evenly spread. */
  readonly deletes?: 'position-deletes' | 'equality-deletes';
}

export const DELETES = 1_000_000;

/** One data file, so that memory cannot stay flat just because the files are small. */
export async function events(
  catalog: Catalog,
  rows: number,
): Promise<(deletes: ScanCase['deletes']) => Promise<Table>> {
  const write = (table: Table, fields: readonly Field[], select: string, count: number, kind: Partial<DataFile>) =>
    withDuck({ memoryMb: 1024 }, (duck) =>
      writeQuery(
        fileStore(table, attempt(), duck.scratch, { task: 0 }),
        duck,
        { fields, select, count },
        { content: 'data', ...kind, spec: currentSpec(table.metadata), partition: [] },
      ),
    );
  const base = await create(catalog, `events_${rows}`);
  const { fields } = currentSchema(base.metadata);
  const select = `SELECT i, TIMESTAMP '2025-09-01' + to_seconds(i), md5(i::VARCHAR), (i % 4)::INTEGER FROM range(${rows}) t (i)`;
  const data = await write(base, fields, select, rows, {});
  if (data.length !== 1) throw new Error(`${rows} rows took ${data.length} files.`);
  return async (content) => {
    const name = `events_${rows}_${content}`;
    await create(catalog, name);
    const table = await append(catalog, name, data);
    if (!content) return table;
    const doomed = `i FROM range(0, ${rows}, ${rows / DELETES}) t (i)`;
    const deletes = await (content === 'position-deletes'
      ? write(table, POSITION_DELETE, `SELECT '${data[0]!.path}', ${doomed}`, DELETES, { content })
      : write(table, fields.slice(0, 1), `SELECT ${doomed}`, DELETES, { content, equalityIds: [1] }));
    return append(catalog, name, deletes);
  };
}
