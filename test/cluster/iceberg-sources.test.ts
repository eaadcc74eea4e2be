// Kinds of source that only a real cluster has.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openLake } from '../support/lake/lake.js';
import { SERVER, testIf } from '../support/server.js';

const COLUMNS = '(id int, part int, note text)';
let lake;

beforeAll(async () => (lake = await openLake()));
afterAll(() => lake.close());

test.each([
  ['replicated', 'DISTRIBUTED REPLICATED', 'replicated', 3000],
  ['random', 'WITH (appendonly = true, orientation = column) DISTRIBUTED RANDOMLY', 'random', 3000],
  ['legacy', 'DISTRIBUTED BY (id cdbhash_int4_ops)', 'legacy', 3000],
  [
    'tree',
    'WITH (appendonly = true) DISTRIBUTED BY (id) PARTITION BY RANGE (part) (START (0) END (3) EVERY (1))',
    'tree_1_prt_2',
    1000,
  ],
])('each row of a %s table is written once, however rows are grouped', async (name, storage, source, rows) => {
  await lake.sql(`CREATE TABLE lake.${name} ${COLUMNS} ${storage}`);
  await lake.sql(`INSERT INTO lake.${name} SELECT i, i % 3, md5(i::text) FROM generate_series(1, 3300) i`);
  await lake.sql(`DELETE FROM lake.${name} WHERE id > 3000`);
  await lake.create(name, `lake.${source}`, { partitionBy: 'bucket(5, note)' });
  for (const distBy of ['auto', 'none', 'part']) {
    const { addedFiles } = await lake.insert(name, { from: `lake.${source}`, distBy, overwrite: true });
    expect(await lake.ask('totals', name, 'id')).toEqual({ rows, distinct: rows });
    if (distBy === 'auto') expect(addedFiles).toBe(5);
  }
  await lake.expectTidy(name);
});

test('an external table is read only once', async () => {
  await lake.sql(`CREATE EXTERNAL WEB TABLE lake.feed ${COLUMNS}
    EXECUTE 'mkdir ${lake.folder}/read && printf "1,1,a\\n2,2,b\\n"' ON MASTER FORMAT 'csv'`);
  await lake.create('feed', 'lake.feed', { partitionBy: 'part' });
  await lake.insert('feed', { from: 'lake.feed' });
  expect(await lake.rows('feed')).toEqual([
    ['1', '1', 'a'],
    ['2', '2', 'b'],
  ]);
});

test('domains, enums and untyped literals are written', async () => {
  await lake.sql(`CREATE DOMAIN lake.price AS numeric(6, 2) NOT NULL; CREATE TYPE lake.mood AS ENUM ('calm');
    CREATE TABLE lake.typed (id int, price lake.price, mood lake.mood, moods lake.mood[], note text) DISTRIBUTED BY (id)`);
  await lake.sql(`INSERT INTO lake.typed VALUES (1, 2.5, 'calm', '{calm}', NULL)`);
  await lake.create('typed', 'lake.typed', { partitionBy: 'mood' });
  await lake.insert('typed', { query: `SELECT id, price, mood, moods, 'plain' AS note FROM lake.typed` });
  expect(await lake.rows('typed')).toEqual([['1', '2.50', 'calm', ['calm'], 'plain']]);
});

test.each([
  ['a query of a replicated table', 'SELECT * FROM lake.replicated'],
  ['a query of no table', 'SELECT i AS id, i % 3 AS part, md5(i::text) AS note FROM generate_series(1, 3000) i'],
  [
    'a volatile query of no table',
    'SELECT i AS id, (random() * 9)::int AS part, random()::text AS note FROM generate_series(1, 3000) i',
  ],
])('%s, which every segment could run, gives each row once', async (_, query) => {
  for (const distBy of ['auto', 'none']) {
    expect(await lake.insert('replicated', { query, distBy, overwrite: true })).toMatchObject({ addedRows: 3000 });
    expect(await lake.ask('totals', 'replicated', 'id')).toEqual({ rows: 3000, distinct: 3000 });
  }
  expect(await lake.insert('replicated', { query, explain: true })).toMatchObject({ explanation: { rows: 3000 } });
});

testIf(SERVER.dialect.multipliesReplicatedRows, 'this server does not multiply them')(
  'a volatile function over a replicated table, whose rows the server would multiply, is refused',
  async () => {
    const query = 'SELECT id, part, random()::text AS note FROM lake.replicated';
    await lake.sql(`CREATE VIEW lake.shuffled AS ${query}`);
    for (const source of [{ query }, { from: 'lake.shuffled' }])
      await expect(lake.insert('replicated', source)).rejects.toThrow(
        /random\(\) and reads the replicated table lake.replicated/,
      );
    await lake.expectTidy('replicated');
  },
);
