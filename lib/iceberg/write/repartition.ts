// Rows of any partitions become files of each. They are first written as they come, to a draft, which DuckDB divides.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import type { Duck } from '../duckdb/duckdb.js';
import type { DataFile } from '../format/manifest.js';
import type { TypedPartitionField, TypedSpec } from '../format/partition.js';
import type { Field } from '../format/types.js';
import { parseValue } from '../format/value-text.js';
import type { Value } from '../format/values.js';
import { primitiveText } from '../scan/text-sql.js';
import { draftShape, withDraft, type Outlet } from './outlet.js';
import { partitionTransform } from './partition-value.js';
import { writeQuery } from './query-files.js';
import type { FileStore } from './sink.js';
import { sortKeysOf, sortTerms, type SortKey } from './sort-order.js';

/** Rows sort as equals under it just if they have one value of the partition field. */
function keyOf(field: TypedPartitionField, fields: readonly Field[]): SortKey | undefined {
  if (field.transform === 'void') return undefined;
  const sortField = { ...field, direction: 'asc', 'null-order': 'nulls-first' } as const;
  const [key] = sortKeysOf({ 'order-id': 0, fields: [sortField] }, fields);
  if (!key) throw new Refusal(`Rows cannot be partitioned by ${field.name}. Change the table's partition spec.`);
  return key;
}

function partitionValue(field: TypedPartitionField, text: string | null): Value | null {
  if (text === null) return null;
  const value = parseValue(field.sourceType, text.slice(1));
  if (value === undefined) throw new Refusal(`The value ${text.slice(1)} has no partition under ${field.name}.`);
  return partitionTransform(field, field.name)(value);
}

async function writePartitions(store: FileStore, duck: Duck, fields: readonly Field[], spec: TypedSpec, rows: string) {
  const keys = spec.fields.map((field) => keyOf(field, fields));
  const terms: string[] = [];
  for (const key of keys) if (key) terms.push(...(await sortTerms(duck, key)));
  await duck.connection.run(
    `CREATE TABLE ranked AS
     SELECT dense_rank() OVER (${terms.length > 0 ? `ORDER BY ${terms.join(', ')}` : ''}) AS part, * FROM (${rows}) ORDER BY part`,
  );
  // One row gives each partition's values, by the transforms that every insert uses. The driver would drop a U+FEFF that came first.
  const samples = keys.map((key) => (key ? `, first('=' || ${primitiveText(key.type, key.sql)})` : ', NULL'));
  const partitions = await duck.connection.runAndReadAll(
    `SELECT part::DOUBLE, count(*)::DOUBLE${samples.join('')} FROM ranked GROUP BY part ORDER BY part`,
  );
  const files: DataFile[] = [];
  for (const [part, count, ...texts] of partitions.getRows() as [number, number, ...(string | null)[]][]) {
    const partition = spec.fields.map((field, at) => partitionValue(field, texts[at]!));
    const select = `SELECT * EXCLUDE (part) FROM ranked WHERE part = ${part}`;
    files.push(...(await writeQuery(store, duck, { fields, select, count }, { content: 'data', spec, partition })));
  }
  return files;
}

/** It takes only the spec from a placement. */
export const partitioningOutlet = (store: FileStore, fields: readonly Field[]): Outlet => ({
  shape: draftShape(store, fields),
  async deliver(draft, { spec }) {
    const files = await withDraft(store, draft, (duck, rows) => writePartitions(store, duck, fields, spec, rows));
    const written = sum(files.map(({ recordCount }) => recordCount));
    if (written !== draft.metrics.recordCount)
      throw new Error(`${draft.metrics.recordCount} rows were to be partitioned, but ${written} came.`);
    return files;
  },
});
