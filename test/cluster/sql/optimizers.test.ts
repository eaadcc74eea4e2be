// What rests on the shape of a plan, under each optimizer.
import { afterAll, beforeAll, describe, expect } from '@jest/globals';
import { SERVER, testIf } from '../../support/server.js';
import { openSqlLake } from '../support/analysts.js';

const ROWS = 300;
const COLUMNS = 'id int, part int, draw bigint';
const SERIES = `generate_series(1, ${ROWS}) id`;
const DRAW = `nextval('lake.draws')`;
const RANDOM = '(random() * 4)::int';

/** Each gives the ids from 1 to ROWS. Those that call DRAW must call it once for each. */
const SOURCES = {
  'a heap table': 'TABLE lake.heap',
  'a partitioned column table': 'TABLE lake.tree',
  'a replicated table': 'TABLE lake.copies',
  'a materialized view': 'TABLE lake.frozen',
  'an external table': 'TABLE lake.feed',
  'a list of values': `VALUES ${Array.from({ length: ROWS }, (_, at) => `(${at + 1}, ${RANDOM}, 0)`)}`,
  'a volatile query of a table': `SELECT id, ${RANDOM}, ${DRAW} FROM lake.heap`,
  'a volatile query of no table': `SELECT id, ${RANDOM}, ${DRAW} FROM ${SERIES}`,
  'a volatile function in FROM': 'SELECT * FROM lake.drawn()',
  'a join to a replicated table': 'SELECT id, h.part, c.draw FROM lake.heap h JOIN lake.copies c USING (id)',
  'a union with a replicated table':
    'SELECT * FROM lake.copies WHERE id <= 99 UNION ALL SELECT * FROM lake.heap WHERE id > 99',
};
const VOLATILE_OVER_REPLICATED = {
  'a volatile query of a replicated table': `SELECT id, ${RANDOM}, ${DRAW} FROM lake.copies`,
  'a volatile view of a replicated table': 'TABLE lake.shuffled',
  'a volatile filter on a replicated table': 'SELECT * FROM lake.copies WHERE random() < 2',
  'a volatile CTE of a replicated table': `WITH r AS (SELECT id, ${RANDOM} AS part FROM lake.copies) SELECT id, r.part, 0 FROM r JOIN r again USING (id)`,
  'a volatile aggregate of a replicated table': `SELECT id, max(${RANDOM}), 0 FROM lake.copies GROUP BY id`,
  'a volatile order of a replicated table': `SELECT * FROM lake.copies ORDER BY random() LIMIT ${ROWS}`,
};
let lake;

beforeAll(async () => {
  lake = await openSqlLake();
  await lake.psql(`
    CREATE SEQUENCE lake.draws CACHE 1;
    CREATE TABLE lake.heap (${COLUMNS}) DISTRIBUTED BY (id);
    INSERT INTO lake.heap SELECT id, id % 4, 0 FROM ${SERIES};
    CREATE TABLE lake.tree (${COLUMNS}) WITH (appendonly = true, orientation = column) DISTRIBUTED RANDOMLY
      PARTITION BY RANGE (part) (START (0) END (4) EVERY (2));
    INSERT INTO lake.tree TABLE lake.heap;
    CREATE TABLE lake.copies AS TABLE lake.heap DISTRIBUTED REPLICATED;
    CREATE MATERIALIZED VIEW lake.frozen AS TABLE lake.heap DISTRIBUTED BY (id);
    CREATE EXTERNAL WEB TABLE lake.feed (${COLUMNS}) EXECUTE 'seq ${ROWS} | sed s/$/,1,0/' ON MASTER FORMAT 'csv';
    CREATE VIEW lake.shuffled AS SELECT id, ${RANDOM} AS part, draw FROM lake.copies;
    CREATE FUNCTION lake.drawn() RETURNS SETOF lake.heap LANGUAGE plpgsql VOLATILE
      AS 'BEGIN RETURN QUERY SELECT id, ${RANDOM}, 0::bigint FROM ${SERIES}; END'`);
});
afterAll(() => lake.sql('ALTER DATABASE postgres RESET optimizer').finally(lake.close));

describe.each(['orca', 'planner'])('with the %s', (name) => {
  const applies = name === 'planner' || SERVER.usesOrca;
  const here = testIf(applies, 'this server has no ORCA');
  const draws = () => lake.value(`SELECT nextval('lake.draws')::int`);

  beforeAll(async () => {
    if (!applies) return;
    await lake.sql(`ALTER DATABASE postgres SET optimizer = ${name === 'orca'}`);
    await lake.create(name, 'lake.heap', { partitionBy: 'part' });
    await lake.attach(name, `${name}_grouped`, '--max-ranges', '12');
    await lake.attach(name, `${name}_scattered`, '--dist-by', 'none');
  });

  async function expectReadOnce(source) {
    const query = `SELECT id, part, draw::bigint FROM (${source}) rows (id, part, draw)`;
    const [first, before] = [await draws(), (await lake.snapshots(name)).length];
    // Each way in adds its own range of ids.
    const shifted = (way) => `SELECT id + ${way * ROWS} AS id, part, draw FROM (${query}) shifted`;
    await lake.insert(name, { query: shifted(0), overwrite: true });
    await lake.insert(name, { query: shifted(1), distBy: 'none' });
    await lake.psql(
      `INSERT INTO lake.${name}_grouped ${shifted(2)}; INSERT INTO lake.${name}_scattered ${shifted(3)}; SELECT ggflow.wait()`,
    );
    expect(await lake.ask('totals', name, 'id')).toEqual({ rows: 4 * ROWS, distinct: 4 * ROWS });
    expect(await lake.ask('misplaced', name)).toEqual([]);
    // A statement whose rows had several tags would be several snapshots.
    expect(await lake.snapshots(name)).toHaveLength(before + 4);
    expect((await draws()) - first - 1).toBe(source.includes(DRAW) ? 4 * ROWS : 0);
  }

  for (const [kind, source] of Object.entries(SOURCES))
    here(`${kind} is read once, by each way in`, () => expectReadOnce(source));
  for (const [kind, source] of Object.entries(VOLATILE_OVER_REPLICATED)) {
    const sound = SERVER.dialect.multipliesReplicatedRows ? testIf(false, 'this server multiplies such rows') : here;
    sound(`${kind} is read once, by each way in`, () => expectReadOnce(source));
  }

  here('read_at applies to scans, joins, and the query that calls it', async () => {
    await lake.insert(name, { from: 'lake.heap', overwrite: true });
    const first = (await lake.snapshots(name)).at(-1)['snapshot-id'];
    await lake.insert(name, { from: 'lake.heap' });
    const view = `lake.${name}_grouped`;
    const readAt = (more = '') => `ggflow.read_at('${view}', snapshot_id := ${first}${more})`;
    const queries = `SELECT count(*) FROM ${view}; SELECT count(*) FROM ${view} JOIN lake.copies USING (id);
                     SELECT count(*) FROM lake.heap h JOIN ${view} v ON v.id = h.id + 0;`;
    const counts = async (script) => (await lake.psql(script)).filter((line) => line !== 't').map(Number);
    expect(await counts(`${queries} SELECT ${readAt()}; ${queries}`)).toEqual([2, 2, 2, 1, 1, 1].map((n) => n * ROWS));
    const within = `SELECT count(*) FROM ${view} WHERE (SELECT ${readAt(', local := true')});`;
    expect(await counts(within.repeat(5) + `SELECT count(*) FROM ${view}`)).toEqual(
      [1, 1, 1, 1, 1, 2].map((n) => n * ROWS),
    );
    // The choice must be made before any segment starts to read.
    expect((await lake.psql(`EXPLAIN ${within}`)).join()).toContain('InitPlan');
    const optimizer = (await lake.psql(`EXPLAIN SELECT count(*) FROM ${view} JOIN lake.copies USING (id)`)).at(-1);
    expect(/Postgres/.test(optimizer)).toBe(name === 'planner');
  });
});
