import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { filterAsInSql } from '../../../lib/gateway/attached/delete-filter.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { currentSchema } from '../../../lib/iceberg/format/metadata.js';
import { AGREEING_FILTERS, REFUSED_FILTERS, TRICKY_COLUMNS, TRICKY_ROWS } from '../../support/gateway/filters.js';
import { removeFolder, startPostgres, temporaryFolder } from '../../support/iceberg/services.js';
import { buildTable, schemaOf } from '../../support/iceberg/tables.js';

const SETTINGS = { timeZone: 'Europe/Berlin', collation: 'en_US.UTF-8', encoding: 'UTF8', hasStandardStrings: true };
let folder, postgres, duck, session, t;

beforeAll(async () => {
  [folder, postgres, duck] = await Promise.all([temporaryFolder(), startPostgres(), openDuck()]);
  session = await postgres.connect();
  await session.execute(`CREATE TABLE native (${TRICKY_COLUMNS}); INSERT INTO native ${TRICKY_ROWS}`);
  const schema = schemaOf(`id int, at timestamptz, wall timestamp, day date, clock time, word string, other string,
    single float, wide double, price decimal(6, 2), bytes binary, flag boolean`);
  const fields = schema.fields.map((field) => (field.name === 'other' ? { ...field, name: 'Word' } : field));
  t = await buildTable(duck, await openCatalog({ catalog: folder }), { ...schema, fields });
  const texts = { rowMode: 'array', types: { getTypeParser: () => String } };
  await t.append((await session.client.query({ text: 'TABLE native', ...texts })).rows);
  await session.execute(`SET TimeZone = '${SETTINGS.timeZone}'`);
});
afterAll(async () => {
  await Promise.all([session.close(), duck.close()]);
  await Promise.all([postgres.stop(), removeFolder(folder)]);
});

async function inUtc(times) {
  const sql = `SELECT (unnest($1::timestamptz[]) AT TIME ZONE 'UTC')::text AS time`;
  return (await session.query(sql, [times])).map(({ time }) => time);
}

const resolve = (filter, changes) =>
  filterAsInSql(filter, currentSchema(t.table.metadata), { ...SETTINGS, ...changes }, inUtc);

async function expectAgreement(filter, changes) {
  const selected = (await session.query(`SELECT id FROM native WHERE ${filter}\n ORDER BY id`)).map(({ id }) => id);
  expect(await t.ids({ where: await resolve(filter, changes) })).toEqual(selected);
  expect(selected).not.toEqual([]);
}

test.each(AGREEING_FILTERS)('%s matches what the server selects', (filter) => expectAgreement(filter));

test.each(REFUSED_FILTERS)('%s is refused', (filter, message) => expect(resolve(filter)).rejects.toThrow(message));

test('text has an order under the collation C, and a timestamptz a date in UTC', async () => {
  await expectAgreement("word < 'b'", { collation: 'C' });
  await session.execute(`BEGIN; SET LOCAL TimeZone = 'UTC'`);
  await expectAgreement("at::date = '2025-09-01'", { timeZone: 'UTC' }).finally(() => session.execute('ROLLBACK'));
});

test('settings that change how SQL reads text are refused where they would matter', async () => {
  await expect(resolve("word = 'a\\b'", { hasStandardStrings: false })).rejects.toThrow(/standard_conforming_strings/);
  await expect(resolve("word LIKE '_'", { encoding: 'SQL_ASCII' })).rejects.toThrow(/may count characters/);
});
