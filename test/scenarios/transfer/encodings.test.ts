// Databases whose text is not UTF-8. Version 6 makes no SQL_ASCII database, and the sandbox has only one database.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { withSession } from '../../../lib/postgres/session.js';
import { buildTable, definitionOf } from '../../support/iceberg/tables.js';
import { nameOf, openLake, spreadBy } from '../../support/lake/lake.js';
import { IS_REAL } from '../../support/rig.js';

/** With a byte that has no character in the encoding. */
const [database, BAD_BYTE] = IS_REAL ? ['ggflow_cyrillic', '98'] : ['postgres', 'ff'];
let lake;

const sql = (text) => withSession(lake.connect({ database }), (session) => session.query(text));
const create = (name, partitionBy) =>
  lake.catalog.createTable(nameOf(name), definitionOf('id int, good string, s string', { partitionBy }));

beforeAll(async () => {
  lake = await openLake();
  if (IS_REAL) {
    await lake.sql(`DROP DATABASE IF EXISTS ${database}`);
    await lake.sql(`CREATE DATABASE ${database} TEMPLATE template0 ENCODING 'WIN1251' LC_COLLATE 'C' LC_CTYPE 'C'`);
  } else {
    const relabel = `UPDATE pg_database SET encoding = pg_char_to_encoding('SQL_ASCII') WHERE datname = 'postgres'`;
    for (const server of await lake.topology())
      await withSession(lake.connectSegment(server), (s) => s.execute(relabel));
    await lake.sql(relabel);
  }
  await sql(`CREATE TABLE texts (id int, good text, s text) ${spreadBy('id')}`);
});
afterAll(async () => {
  if (IS_REAL) await lake.sql(`DROP DATABASE ${database}`);
  await lake.close();
});

test('truncate counts characters, and a load counts length as the server does', async () => {
  const texts = ['Привет', 'Прибор', 'Пр', 'a№ё№', '', null];
  await sql(
    `INSERT INTO texts VALUES ${texts.map((text, id) => `(${id}, 'x', ${text === null ? 'NULL' : `'${text}'`})`)}`,
  );
  await create('cut', 'truncate(3, s)');
  await lake.insert('cut', { database, from: 'texts', writer: 'clustered' });
  expect((await lake.rows('cut')).map((row) => row[2])).toEqual(texts);
  expect((await lake.files('cut')).map(({ partition }) => partition[0]).sort()).toEqual(['', 'a№ё', null, 'Пр', 'При']);

  await sql(`CREATE TABLE short (id int, s varchar(6)) ${spreadBy('id')}`);
  const outcome = await lake.load('cut', { database, into: 'short', select: 'id, s' }).then(({ rows }) => rows, String);
  expect(outcome).toEqual(IS_REAL ? 6 : expect.stringMatching(/Column "s".*character varying\(6\)/));
});

test.each([undefined, 's', 'bucket(4, s)'])(
  'a byte that is no character fails an insert at once and names its column, with the partitions %s',
  async (partitionBy) => {
    const name = `bad_${partitionBy?.length}`;
    await sql(`TRUNCATE texts; INSERT INTO texts VALUES (1, 'x', 'y'), (2, 'x', E'a\\x${BAD_BYTE}')`);
    await create(name, partitionBy);
    // With so many retries, an error that is retried would outlast the test.
    await expect(lake.insert(name, { database, from: 'texts', retries: 100 })).rejects.toThrow('Column "s" has');
    expect(await lake.snapshots(name)).toEqual([]);
  },
);

test.each([undefined, 2])(
  'a load with %s readers replaces or nulls what the database cannot store, if it is told to',
  async (parallel) => {
    const [name, into] = [`lacking_${parallel}`, `lacking_${parallel}`];
    const lacking = IS_REAL ? '😀' : '\0';
    await withDuck({}, async (duck) => {
      const t = await buildTable(duck, lake.catalog, 'id int, s string, l list<string>, fine string', { name });
      await t.append([
        [1, `ё${lacking}\0\t`, `{a,${lacking}}`, 'ё'],
        [2, 'ё', '{ё}', null],
      ]);
      await t.append([[3, lacking, null, null]]);
    });
    const load = (unfit) => lake.load(name, { database, into, unfit, parallel, requestId: String(unfit) });
    await expect(load()).rejects.toThrow('--unfit');
    if (IS_REAL)
      await expect(lake.load(name, { database, into, select: 'l, fine' })).rejects.toThrow('column l (1 row): ');
    const changedValues = [
      { column: 'l', remedy: 'null', rows: 1 },
      { column: 's', remedy: 'replace', rows: 2 },
    ];
    for (const repeated of [false, true])
      expect(await load(['s=replace', '*=null'])).toMatchObject({ repeated, changedValues });
    expect((await sql(`SELECT s, l FROM ${into} ORDER BY id`)).map(Object.values)).toEqual([
      ['ё??\t', null],
      ['ё', ['ё']],
      ['?', null],
    ]);
  },
);
