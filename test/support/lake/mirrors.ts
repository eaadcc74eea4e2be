// Sources for a sync, in SQL that the sandbox and each server take, and the comparison with what PyIceberg reads.
import { expect } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { schemaById, snapshotOfRef } from '../../../lib/iceberg/format/metadata.js';
import { IS_REAL } from '../rig.js';
import { spreadBy } from './lake.js';

export const APPEND_OPTIMISED = IS_REAL ? 'WITH (appendonly = true, orientation = column)' : '';

const isVersion6 = (lake) => lake.dialect.family === 'greengage6';
const monthOf = (at) => `'2024-${String(at + 1).padStart(2, '0')}-01'`;

/** `lake.<name> (id, day, note)`, with a leaf for each of the first months of 2024. `shift` moves the bounds by so many days. */
export function monthlyTable(lake, name, { months = 3, storage = APPEND_OPTIMISED, shift = 0 } = {}) {
  const table = `lake.${name}`;
  const bound = (at) => monthOf(at).replace(/01'$/, `${String(1 + shift).padStart(2, '0')}'`);
  const leaf = (at) => `${table}_1_prt_m${at}`;
  const legacy = (at) => `PARTITION m${at} START (${bound(at)}::date) END (${bound(at + 1)}::date)`;
  const create = `CREATE TABLE ${table} (id int, day date, note text)`;
  const attach = (at) => `FOR VALUES FROM (${bound(at)}) TO (${bound(at + 1)})`;
  return {
    leaf,
    create: isVersion6(lake)
      ? `${create} ${storage} DISTRIBUTED BY (id) PARTITION BY RANGE (day) (${range(months).map(legacy)})`
      : [
          `${create} ${IS_REAL ? 'DISTRIBUTED BY (id)' : ''} PARTITION BY RANGE (day)`,
          ...range(months).map((at) => `CREATE TABLE ${leaf(at)} PARTITION OF ${table} ${attach(at)} ${storage}`),
        ].join(';'),
    fill: (days) => `INSERT INTO ${table} SELECT i, date ${bound(0)} + i, 'old' FROM generate_series(0, ${days - 1}) i`,
    drop: (at) => (isVersion6(lake) ? `ALTER TABLE ${table} DROP PARTITION m${at}` : `DROP TABLE ${leaf(at)}`),
    exchange: (at, rows) =>
      [
        `CREATE TABLE lake.fresh (LIKE ${table}) ${storage}; INSERT INTO lake.fresh ${rows}`,
        isVersion6(lake)
          ? `ALTER TABLE ${table} EXCHANGE PARTITION m${at} WITH TABLE lake.fresh; DROP TABLE lake.fresh`
          : `DROP TABLE ${leaf(at)}; ALTER TABLE ${table} ATTACH PARTITION lake.fresh ${attach(at)};
             ALTER TABLE lake.fresh RENAME TO ${leaf(at).slice(5)}`,
      ].join(';'),
  };
}

export const plainTable = (name, columns = 'id int, note text', storage = '') =>
  `CREATE TABLE lake.${name} (${columns}) ${storage} ${spreadBy('id')}`;

/** The sandbox's segments cannot keep a key, or follow an ALTER TABLE. */
export const alterableTable = (name, columns) => `CREATE TABLE lake.${name} (${columns})`;

/** As the witness prints them, in the order of their text. */
export async function sourceRows(query, source) {
  const columns = await query(
    `SELECT attname AS name, atttypid::regtype::text AS type FROM pg_attribute
      WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [source],
  );
  const texts = columns.map(({ name, type }) => `("${name}"${type === 'date' ? ` - date '1970-01-01'` : ''})::text`);
  const rows = await query(`SELECT ARRAY[${texts}] AS row FROM ${source}`);
  return { names: columns.map(({ name }) => name), rows: rows.map(({ row }) => JSON.stringify(row)).sort() };
}

export async function mirroredRows(lake, name, names, ref) {
  const table = await lake.table(name);
  const schema = schemaById(table.metadata, snapshotOfRef(table.metadata, ref)['schema-id']);
  const places = names.map((column) => schema.fields.findIndex((field) => field.name === column));
  const rows = await lake.witness.ask('rows', table, ref ?? 'main');
  return rows.map((row) => JSON.stringify(places.map((at) => row[at]))).sort();
}

export async function expectMirrored(lake, name, tag, schema = 'lake') {
  const { names, rows } = await sourceRows(lake.sql, `${schema}.${name}`);
  expect({ name, rows: await mirroredRows(lake, name, names, tag) }).toEqual({ name, rows });
}

export const startSync = (lake, input) => lake.start('icebergSync', undefined, { namespace: 'ns', ...input });

/** Of the tables of the schema `lake` whose names begin so. */
export const sync = async (lake, prefix, input) =>
  lake.resultOf(await startSync(lake, { fromSchema: 'lake', include: [`${prefix}*`], ...input }));
