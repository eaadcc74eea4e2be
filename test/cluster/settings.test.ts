// Databases and roles whose defaults suit their own users, and nobody else.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openOwnSession } from '../../lib/postgres/own-settings.js';
import { withSession } from '../../lib/postgres/session.js';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { expectWhole } from '../support/checks.js';
import { openLake } from '../support/lake/lake.js';
import { writePlan } from '../support/plans.js';
import { DATADIRS } from '../support/rig.js';
import { SERVER } from '../support/server.js';

const DATABASE = 'ggflow_test_settings';
const HARMFUL = {
  default_transaction_isolation: `'repeatable read'`,
  lock_timeout: '1',
  search_path: 'decoy, pg_catalog',
  DateStyle: `'SQL, DMY'`,
  IntervalStyle: 'sql_standard',
  standard_conforming_strings: 'off',
  array_nulls: 'off',
  quote_all_identifiers: 'on',
  transform_null_equals: 'on',
  bytea_output: 'escape',
  extra_float_digits: '-5',
  synchronous_commit: 'off',
  ...(SERVER.isVersion6
    ? {
        gp_default_storage_options: `'appendonly=true,orientation=column,compresstype=rle_type'`,
        sql_inheritance: 'off',
      }
    : {
        default_table_access_method: 'ao_column',
        gp_default_storage_options: `'compresstype=rle_type'`,
        idle_in_transaction_session_timeout: '50',
      }),
};
const FORBIDDING = {
  default_transaction_read_only: 'on',
  statement_timeout: '5',
  role: 'ggflow_nobody',
  exit_on_error: 'on',
};
const DECOYS =
  'pg_class pg_namespace pg_attribute pg_type pg_inherits pg_roles pg_locks pg_settings pg_stat_activity gp_distribution_policy gp_segment_configuration'.split(
    ' ',
  );
const CHECKSUM = `SELECT count(*) || ' ' || md5(string_agg(concat(id, day, notes), '' ORDER BY id)) AS sum FROM public.sales`;
let lake, home, checksum;

const run = (database, sql) =>
  withSession(openOwnSession({ database }, SERVER.dialect.ownSettings), (session) => session.query(sql));
const alter = (what, settings) =>
  run(
    'postgres',
    Object.entries(settings)
      .map(([name, value]) => `ALTER ${what} SET ${name} = ${value}`)
      .join('; '),
  );
const storedSettings = () => run('postgres', 'SELECT * FROM pg_db_role_setting ORDER BY 1, 2');
const TARGETS = [`DATABASE ${DATABASE}`, 'DATABASE postgres', 'DATABASE template1', `ROLE ${process.env.USER}`];

async function under(settings, targets, work) {
  for (const target of targets) await alter(target, settings);
  try {
    const stored = await storedSettings();
    const result = await work();
    expect(await storedSettings()).toEqual(stored);
    return result;
  } finally {
    for (const target of targets) await run('postgres', `ALTER ${target} RESET ALL`);
  }
}

beforeAll(async () => {
  home = await mkdtemp(join(tmpdir(), `ggflow: it's é `));
  lake = await openLake(undefined, { env: { GGFLOW_HOME: home } });
  await lake.sql(`CREATE DATABASE ${DATABASE}`);
  await run(
    DATABASE,
    `CREATE ROLE ggflow_nobody; CREATE SCHEMA decoy;
    ${DECOYS.map((name) => `CREATE VIEW decoy.${name} AS SELECT 1;`).join(' ')}
    CREATE TABLE public.sales (id int, day date, notes text[]) DISTRIBUTED BY (id)
      PARTITION BY RANGE (id) (START (1) END (601) EVERY (300));
    INSERT INTO public.sales SELECT i, date '2020-01-01' + i, ARRAY[NULL, E'a\\\\b'] FROM generate_series(1, 600) i`,
  );
  checksum = await run(DATABASE, CHECKSUM);
  await lake.complete('--clean');
});
afterAll(async () => {
  await lake.sql(`DROP DATABASE ${DATABASE}`);
  await lake.sql('DROP ROLE ggflow_nobody').finally(lake.close);
  await rm(home, { recursive: true });
});

test('no setting of a database or a role, and no character in GGFLOW_HOME, breaks a shrink or an expand', async () => {
  await under({ ...HARMFUL, ...FORBIDDING }, TARGETS, async () => {
    expect(await lake.complete('-x', '5', '--skip-rebalance', '--retries', '0')).toMatchObject({ outcome: 'done' });
    expect(await lake.complete('-x', '6', '-H', 'sdw1,sdw2,sdw3', ...DATADIRS, '--retries', '0')).toMatchObject({
      outcome: 'done',
    });
    expect(await lake.succeed('status')).toMatch(/\d{4}-\d\d-\d\dT/);
  });
  expect(segmentCount(await lake.topology())).toBe(6);
  expect(await run(DATABASE, CHECKSUM)).toEqual(checksum);
  await expectWhole(lake);
});

test('nor a swap', async () => {
  const { file } = await writePlan(lake, { swap: [0] }, { swap: [0] });
  await under({ ...HARMFUL, ...FORBIDDING }, TARGETS, async () => {
    expect(await lake.complete('--plan', file, '--retries', '0')).toMatchObject({ outcome: 'done' });
  });
  await expectWhole(lake);
});

test("nor an insert or a load, whose query still means what it does in the user's own session", async () => {
  const database = ['--database', DATABASE];
  await under({ ...HARMFUL, ...FORBIDDING }, TARGETS, async () => {
    await lake.succeed(
      'iceberg',
      'create',
      'ns.sales',
      '--like',
      'public.sales',
      '--partition-by',
      'year(day)',
      ...database,
    );
    await lake.succeed('iceberg', 'insert', 'ns.sales', '--from', 'public.sales', ...database);
    await lake.succeed('iceberg', 'load', 'ns.sales', '--into', 'public.back', ...database);
    const query = `SELECT 0 AS id, date '01/02/2020' AS day, ARRAY['a\\tb'] AS notes`;
    await lake.succeed('iceberg', 'insert', 'ns.sales', '--query', query, ...database);
    await lake.succeed('iceberg', 'attach', 'ns.sales', '--as', 'public.ice', ...database);
  });
  expect(await run(DATABASE, CHECKSUM.replace('sales', 'back'))).toEqual(checksum);
  const csv = await lake.succeed('iceberg', 'scan', 'ns.sales', '--where', 'id = 0', '--format', 'csv');
  expect(csv).toMatch(/0,2020-02-01,.*a(\t|\\t)b/);
  expect(csv).not.toContain('\\\\t');
});
