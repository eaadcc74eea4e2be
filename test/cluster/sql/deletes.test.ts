import { readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { escapeLiteral, withSession } from '../../../lib/postgres/session.js';
import { AGREEING_FILTERS, REFUSED_FILTERS, TRICKY_COLUMNS, TRICKY_ROWS } from '../../support/gateway/filters.js';
import { definitionOf, schemaOf } from '../../support/iceberg/tables.js';
import { nameOf } from '../../support/lake/lake.js';
import { eventually } from '../../support/rig.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

let lake, optimizers;
beforeAll(async () => {
  lake = await openSqlLake();
  optimizers = (await lake.errorOf('SET optimizer = on')) === '' ? ['on', 'off'] : ['off'];
  await lake.sql('CREATE ROLE editor; CREATE ROLE clerk; GRANT USAGE ON SCHEMA lake TO editor, clerk');
});
afterAll(() => lake.sql('DROP OWNED BY editor, clerk CASCADE; DROP ROLE editor, clerk').finally(lake.close));

const deleteFrom = (name, filter) => `SELECT ggflow.delete('lake.${name}', ${escapeLiteral(filter)});`;
const insertInto = (name, from, to = from) => `INSERT INTO lake.${name} ${eventRows(from, to)};`;
const listOf = (name) => `SELECT string_agg(event_id::text, ' ' ORDER BY event_id) FROM lake.${name};`;
const idsIn = async (name) => (await lake.rows(name)).map(([id]) => id).join(' ');

test.each(['copy-on-write', 'merge-on-read'])(
  'a transaction is one %s snapshot, in the order of its statements',
  async (mode) => {
    for (const optimizer of optimizers) {
      const name = `${mode.slice(0, 4)}_${optimizer}`;
      await lake.events(name);
      await lake.succeed('iceberg', 'alter', `ns.${name}`, '--property', `write.delete.mode=${mode}`);
      const seen = await lake.psql(`SET optimizer = ${optimizer}; ${insertInto(name, 1, 9)}
      BEGIN; ${deleteFrom(name, 'true')} ROLLBACK;
      BEGIN; ${deleteFrom(name, 'event_id <= 2')} ${insertInto(name, 2)} ${insertInto(name, 10, 14)}
        SAVEPOINT a; ${deleteFrom(name, 'event_id = 3')} ${insertInto(name, 20)} ROLLBACK TO a;
        ${deleteFrom(name, 'event_id IN (9, 10) OR subsystem_id = 1')} ${listOf(name)} COMMIT;
      ${listOf(name)}
      DO $$ BEGIN FOR i IN 5..7 LOOP BEGIN
        PERFORM ggflow.delete('lake.${name}', 'event_id = ' || i); PERFORM 1 / (i - 6);
      EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$;
      SELECT ggflow.wait()`);
      expect([...seen, await idsIn(name)]).toEqual(['1 2 3 4 5 6 7 8 9', '2 3 5 6 7 11 13 14', '2 3 6 11 13 14']);
      expect(await lake.snapshots(name)).toHaveLength(3);
      const hasDeleteFiles = (await lake.files(name)).some(({ content }) => content !== 'data');
      expect(hasDeleteFiles).toBe(mode === 'merge-on-read');
      await lake.expectSettled(name);
    }
  },
);

test("the manual's macro for dbt leaves each key once, also when runs overlap", async () => {
  const page = await readFile(new URL('../../../docs/guides/airflow-and-dbt.md', import.meta.url), 'utf8');
  const names = { view: 'lake.model', key: 'event_id', this: 'batch' };
  const hook = /{% macro .* %}([^]*){% endmacro %}/.exec(page)[1].replace(/{{ (\w+) }}/g, (_, name) => names[name]);
  await lake.events('model');
  await lake.psql(insertInto('model', 1, 20_000));
  const run = (at) =>
    lake.psql(`SET optimizer = ${optimizers[at % optimizers.length]}; BEGIN;
      CREATE TEMP TABLE batch (event_id, event_ts, event_details, subsystem_id) AS ${eventRows(15_001, 25_000)};
      ${hook} COMMIT; SELECT ggflow.wait()`);
  await Promise.all([0, 1, 2].map(run));
  expect(await lake.totals('model')).toEqual({ rows: 25_000, distinct: 25_000 });
  expect(await lake.snapshots('model')).toHaveLength(4);
  await lake.expectSettled('model');
});

test('a filter deletes what the same WHERE selects through the view, or fails the statement', async () => {
  const schema = schemaOf(`id int, at timestamptz, wall timestamp, day date, clock time, word string, other string,
    single float, wide double, price decimal(6, 2), bytes binary, flag boolean`);
  const fields = schema.fields.map((field) => (field.name === 'other' ? { ...field, name: 'Word' } : field));
  await lake.catalog.createTable(nameOf('tricky'), definitionOf({ ...schema, fields }));
  await lake.attach('tricky');
  await lake.psql(
    `SET gp_autostats_mode = none; CREATE TABLE lake.native (${TRICKY_COLUMNS}); INSERT INTO lake.native ${TRICKY_ROWS}`,
  );
  const settings = `SET TimeZone = 'Europe/Berlin'; SET DateStyle = 'SQL, DMY';`;
  const list = `SELECT 'ids ' || coalesce(string_agg(id::text, ' ' ORDER BY id), '') FROM lake.tricky`;
  for (const filter of AGREEING_FILTERS) {
    const [expected, left] = await lake.psql(`${settings}
      BEGIN; ${deleteFrom('tricky', 'true')} INSERT INTO lake.tricky TABLE lake.native; COMMIT;
      ${list} WHERE (${filter}\n) IS NOT TRUE; ${deleteFrom('tricky', filter)} ${list}`);
    expect([filter, left]).toEqual([filter, expected]);
  }
  for (const [filter, message] of [...REFUSED_FILTERS, ['other = 1', /There is no column "other"/]]) {
    const error = await lake.errorOf(settings + deleteFrom('tricky', filter));
    expect([error, error]).toEqual([
      expect.stringMatching(/ERROR: +Nothing was deleted from lake.tricky\. /),
      expect.stringMatching(message),
    ]);
  }
  expect(await lake.errorOf(`BEGIN ISOLATION LEVEL REPEATABLE READ; ${deleteFrom('tricky', 'id =')}`)).toMatch(
    /code 400/,
  );
  await lake.expectSettled('tricky');
});

test("a delete needs its calling role's grants, and a view of the whole table", async () => {
  await lake.events('guarded');
  await lake.attach('guarded', 'filtered', '--where', 'event_id > 1');
  await lake.psql(`${insertInto('guarded', 1, 5)}
    GRANT SELECT, DELETE ON lake.guarded, lake.filtered TO editor; GRANT SELECT, INSERT ON lake.guarded TO clerk;
    CREATE FUNCTION lake.retract(id int) RETURNS void SECURITY DEFINER LANGUAGE sql
      AS $$ SELECT ggflow.delete('lake.guarded', 'event_id = ' || id) $$;
    ALTER FUNCTION lake.retract(int) OWNER TO editor`);
  for (const [at, optimizer] of optimizers.entries()) {
    const as = (role) => `SET optimizer = ${optimizer}; SET ROLE ${role};`;
    expect(await lake.errorOf(as('clerk') + deleteFrom('guarded', 'true'))).toMatch(
      /permission denied: ggflow.delete needs DELETE/,
    );
    expect(await lake.psql(`${as('clerk')} TABLE ggflow.deletable`)).toEqual([]);
    expect(await lake.errorOf(as('editor') + deleteFrom('filtered', 'true'))).toMatch(/lake.filtered is read-only/);
    await lake.psql(
      `${as('editor')} ${deleteFrom('guarded', `event_id = ${at + 1}`)} ${as('clerk')} SELECT lake.retract(${at + 4})`,
    );
  }
  expect(await lake.psql(listOf('guarded'))).toEqual([optimizers.length === 2 ? '3' : '2 3 5']);
});

test('rows that others add between COMMIT and publication stay, through a compaction and an expiry', async () => {
  await lake.events('late', {});
  await lake.psql(`${insertInto('late', 1, 4)} SELECT ggflow.wait()`);
  await lake.expectSettled('late');
  const hold = await lake.hold('before.publishInsert');
  let reading;
  try {
    await lake.psql(
      `${insertInto('late', 5, 6)} BEGIN; ${deleteFrom('late', 'event_id >= 3')} ${insertInto('late', 7)} COMMIT;`,
    );
    expect(await lake.psql('SELECT kind, state FROM ggflow.publications ORDER BY began')).toEqual([
      'insert|pending',
      'delete|pending',
      'insert|pending',
    ]);
    await lake.insert('late', {
      query: `SELECT * FROM (${eventRows(4, 4)}) r (event_id, event_ts, event_details, subsystem_id)`,
    });
    await lake.succeed('iceberg', 'maintain', 'ns.late', '--min-input-files', '2', '--older-than', '0s');
    expect(await lake.files('late')).toHaveLength(1);
    await lake.psql(insertInto('late', 5));
    reading = lake.psql(listOf('late'));
    await sleep(1000);
  } finally {
    await hold.release();
  }
  expect([await reading, await idsIn('late')]).toEqual([['1 2 4 5 7'], '1 2 4 5 7']);
  await lake.expectSettled('late');
});

test('an equal row that an overwrite or a merge brings between COMMIT and publication stays', async () => {
  const query = `SELECT * FROM (${eventRows(1, 2)}) r (event_id, event_ts, event_details, subsystem_id)`;
  const names = ['overwritten', 'merged'];
  for (const name of names) {
    await lake.events(name, {});
    await lake.insert(name, { query });
  }
  const hold = await lake.hold('before.publishInsert');
  let merging;
  try {
    await lake.psql(names.map((name) => deleteFrom(name, 'true')).join(''));
    await lake.insert('overwritten', { query, overwrite: true });
    merging = lake.succeed('iceberg', 'merge', 'ns.merged', '--query', query, '--key', 'event_id');
    expect(await Promise.race([merging, sleep(15_000, 'waiting')])).toBe('waiting');
  } finally {
    await hold.release();
  }
  await merging;
  expect(await lake.psql(names.map(listOf).join(''))).toEqual(['1 2', '1 2']);
});

test('a refusal can be read from another session, also one that comes before any stream', async () => {
  await lake.events('refusing');
  await lake.errorOf(`INSERT INTO lake.refusing VALUES (1, 'infinity')`);
  await lake.errorOf(`INSERT INTO lake.refusing VALUES (1, now(), repeat('x', 65 * 1024 * 1024))`);
  const causes = `SELECT login = session_user, relation, cause FROM ggflow.refusals WHERE iceberg_table = 'ns.refusing' ORDER BY refused_at`;
  expect(await lake.psql(causes)).toEqual([
    expect.stringMatching(/^t\|lake.refusing\|Column "event_ts" has the value infinity/),
    expect.stringMatching(/over the limit of 64 MB/),
  ]);
  expect(await lake.psql(`SET SESSION AUTHORIZATION clerk; ${causes}`)).toEqual([]);
});

test('a restored copy of the database leaves an open transaction of the original alone', async () => {
  await lake.events('dumped');
  await lake.psql(`${insertInto('dumped', 1, 2)} SELECT ggflow.wait()`);
  await lake.sql('CREATE DATABASE restored');
  const inCopy = { database: 'restored' };
  try {
    await withSession(lake.connect(), async (session) => {
      await session.execute(`BEGIN; ${deleteFrom('dumped', 'event_id = 1')} ${insertInto('dumped', 3, 4)}`);
      const { stdout } = await execa('pg_dump', [
        '-n',
        'ggflow',
        '-n',
        'lake',
        '--exclude-table-data',
        'lake.*',
        'postgres',
      ]);
      await lake.tryPsql(stdout, { ...inCopy, goesOn: true });
      const ids = await lake.psql(`SELECT id FROM ggflow.publication WHERE state = 'open'`, inCopy);
      expect(ids).toHaveLength(2);
      const run = async (type, input) =>
        lake.client.workflow.execute(type, {
          workflowId: `${type}-copy`,
          taskQueue: 'ggflow',
          args: [{ ...inCopy, ...input }],
        });
      await run('icebergSweep');
      for (const id of ids) expect(await run('icebergPublish', { id })).toEqual({ state: 'open' });
      expect(await lake.errorOf(deleteFrom('dumped', 'true'), inCopy)).toMatch(/database of another name/);
      await session.execute('COMMIT');
    });
    expect(await lake.psql(listOf('dumped'))).toEqual(['2 3 4']);
    await lake.expectSettled('dumped');
  } finally {
    await eventually('the copy is dropped', () => lake.sql('DROP DATABASE restored'));
  }
});

test('a committed delete and insert land once, though the gateway, the worker and Temporal are all killed', async () => {
  await lake.events('crash');
  await lake.psql(`${insertInto('crash', 1, 5000)} SELECT ggflow.wait()`);
  await withSession(lake.connect(), async (session) => {
    await session.execute(`BEGIN; ${deleteFrom('crash', 'event_id > 4000')} ${insertInto('crash', 4001, 6000)}`);
    await lake.gateway.kill();
    for (const name of ['worker', 'temporal']) process.kill(await lake.pidOf(name), 'SIGKILL');
    await session.execute('COMMIT');
    expect(await lake.snapshots('crash')).toHaveLength(1);
    await lake.restartGateway();
    await session.execute('SELECT ggflow.wait()');
  });
  expect([await lake.totals('crash'), (await lake.snapshots('crash')).length]).toEqual([
    { rows: 6000, distinct: 6000 },
    2,
  ]);
  await lake.expectSettled('crash');
});
