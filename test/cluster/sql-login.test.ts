import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openLake } from '../support/lake/lake.js';

const RULE = 'host all exporter samenet trust';
let lake;

async function editRules(script) {
  for (const { address, datadir } of await lake.topology())
    await lake.hosts.run(address, `cd "$1"; ${script}; pg_ctl reload -s -D .`, [datadir, RULE]);
}

beforeAll(async () => {
  lake = await openLake(undefined, { env: { GGFLOW_SQL_USER: 'exporter' } });
  await lake.sql(`CREATE ROLE exporter LOGIN; GRANT USAGE, CREATE ON SCHEMA lake TO exporter;
    CREATE TABLE lake.open AS SELECT i AS id, 'x'::text AS note FROM generate_series(1, 100) i DISTRIBUTED BY (id);
    CREATE TABLE lake.closed AS TABLE lake.open DISTRIBUTED BY (id); GRANT SELECT ON lake.open TO exporter`);
  await editRules('printf "%s\\n" "$2" "${2/samenet/samehost}" >>pg_hba.conf');
  await lake.create('t', 'lake.open');
});

afterAll(async () => {
  await editRules('sed -i "/ exporter /d" pg_hba.conf');
  await lake.sql('DROP OWNED BY exporter; DROP ROLE exporter').finally(lake.close);
});

test("users' SQL runs under the configured login, which cannot become the owner", async () => {
  await lake.insert('t', { query: 'SELECT id, session_user::text AS note FROM lake.open' });
  await expect(lake.insert('t', { from: 'lake.closed' })).rejects.toThrow(/permission denied/);
  const owner = await lake.value('SELECT current_user');
  const query = `SELECT 1 AS id, set_config('session_authorization', '${owner}', false) AS note`;
  await expect(lake.insert('t', { query })).rejects.toThrow(/permission denied/);
  await expect(lake.insert('t', { from: 'lake.closed', user: owner })).rejects.toThrow(/Unrecognized key/);

  expect(await lake.iceberg('load', 'ns.t', '--into', 'lake.closed', '--database', 'postgres')).toMatchObject({
    stderr: expect.stringContaining('permission denied'),
  });
  await lake.succeed('iceberg', 'load', 'ns.t', '--into', 'lake.back', '--database', 'postgres');
  expect(await lake.sql('SELECT note, count(*)::int FROM lake.back GROUP BY 1')).toEqual([
    { note: 'exporter', count: 100 },
  ]);
  await lake.merge('t', { query: `SELECT 1 AS id, 'changed'::text AS note`, key: 'id' });
  const changed = await lake.load('t', { into: 'lake.back', incremental: true, key: 'id' });
  expect(changed).toMatchObject({ rows: 1, deletedRows: 1 });
  expect(await lake.value(`SELECT tableowner FROM pg_tables WHERE tablename = 'back'`)).toBe('exporter');
  expect(await lake.stagingTables()).toEqual([]);
});
