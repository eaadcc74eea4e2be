// Composite types and JSON, to structs, lists and maps and back.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { currentSchema } from '../../../lib/iceberg/format/metadata.js';
import { describeType } from '../../../lib/iceberg/format/types.js';
import { withSession } from '../../../lib/postgres/session.js';
import { definitionOf } from '../../support/iceberg/tables.js';
import { nameOf, openLake, spreadBy } from '../../support/lake/lake.js';
import { IS_REAL } from '../../support/rig.js';

const TYPES = `
  CREATE TYPE lake.price AS (amount numeric(6,2), gone int, since date);
  ALTER TYPE lake.price DROP ATTRIBUTE gone;
  CREATE TYPE lake.item AS (name text, price lake.price, tags text[])`;
const ODD = 'a "b", (c) \\ {d}';
/** PyIceberg takes a null list of structs for an empty one. The load shows that it is null. */
const ROWS = [
  ['1', [ODD, ['1.50', '-1'], ['x', null, '']], [['2.00', null], null, [null, null]]],
  ['2', [null, null, []], []],
  ['3', null, []],
];
let lake;

beforeAll(async () => {
  lake = await openLake();
  await lake.sql(TYPES);
  // The sandbox does not pass a type on to its segments.
  for (const segment of IS_REAL ? [] : (await lake.topology()).filter(({ content }) => content >= 0))
    await withSession(lake.connectSegment(segment), (session) => session.execute(`CREATE SCHEMA lake; ${TYPES}`));
  await lake.sql(`CREATE TABLE lake.orders (id int, item lake.item, history lake.price[]) ${spreadBy('id')}`);
  await lake.sql(
    `INSERT INTO lake.orders VALUES
       (1, ROW($1, ROW(1.5, '1969-12-31'), '{x,NULL,""}'), '{"(2,)",NULL,"(,)"}'), (2, '(,,{})', '{}'), (3, NULL, NULL)`,
    [ODD],
  );
});
afterAll(() => lake.close());

test('composite types become structs, and load back as they were', async () => {
  const { metadata } = await lake.create('orders', 'lake.orders', { partitionBy: 'year(item.price.since)' });
  const price = 'struct<amount: decimal(6, 2), since: date>';
  expect(currentSchema(metadata).fields.map(({ type }) => describeType(type))).toEqual([
    'int',
    `struct<name: string, price: ${price}, tags: list<string>>`,
    `list<${price}>`,
  ]);
  await lake.insert('orders', { from: 'lake.orders' });
  expect(await lake.rows('orders')).toEqual(ROWS);
  expect(new Set((await lake.files('orders')).map(({ partition }) => partition[0]))).toEqual(new Set([-1, null]));

  await lake.sql(`CREATE TABLE lake.back (LIKE lake.orders) ${spreadBy('id')}`);
  await lake.load('orders', { into: 'lake.back' });
  const printed = (table) => lake.sql(`SELECT t::text FROM ${table} t ORDER BY id`);
  expect(await printed('lake.back')).toEqual(await printed('lake.orders'));
});

test('a merge that rewrites files keeps their structs, required columns, codec and sort order', async () => {
  const properties = { 'write.merge.mode': 'copy-on-write', 'write.object-storage.enabled': 'true' };
  await lake.create('rewritten', 'lake.orders', { key: 'id', properties, sortBy: 'id desc' });
  await lake.insert('rewritten', { from: 'lake.orders' });
  await lake.insert('rewritten', {
    query: 'SELECT i AS id, item, history FROM lake.orders, generate_series(10, 99) i WHERE id = 1',
  });
  await lake.merge('rewritten', {
    query: 'SELECT i AS id, item, history FROM lake.orders, generate_series(10, 98) i WHERE id = 3',
    deleteWhen: 'true',
  });
  expect(await lake.rows('rewritten')).toEqual([...ROWS, ['99', ...ROWS[0].slice(1)]]);
  const files = await lake.files('rewritten');
  expect(await lake.ask('layouts', 'rewritten')).toEqual(
    files.map(() => ({ codec: 'ZSTD', nullable: [false, true, true] })),
  );
  for (const file of files)
    expect(file).toMatchObject({ sortOrderId: 1, path: expect.stringMatching(/\/data\/[01/]{24}\d{5}-/) });
  await lake.expectTidy('rewritten');
});

test.each(['json', 'jsonb'])('%s fills a struct, a list and a map, or fails and says where', async (type) => {
  const columns = 'id int, s struct<n long, m map<string, list<date>>>, l list<struct<x double>>';
  await lake.catalog.createTable(nameOf(type), definitionOf(columns));
  const query = (struct) => `SELECT 1 AS id, '${struct}'::${type} AS s, ARRAY['{"x": 0.1}', 'null']::${type}[] AS l`;
  await lake.insert(type, { query: query('{"n": 9007199254740993, "m": {"k": ["1970-01-02"]}}') });
  await expect(lake.insert(type, { query: query('{"m": {"k": [1]}}') })).rejects.toThrow(
    /Column "s" has .* element is date, and gets 1\./,
  );
  expect(await lake.rows(type)).toEqual([['1', ['9007199254740993', [['k', ['1']]]], [['0.1'], null]]]);
});

test('a composite type with other attributes is refused before anything is read', async () => {
  await lake.catalog.createTable(nameOf('other'), definitionOf('p struct<amount decimal(6,2)>'));
  await expect(lake.insert('other', { query: 'SELECT (item).price AS p FROM lake.orders' })).rejects.toThrow(
    'as a composite type with the same fields',
  );
});
