// What the commands say and do about tables in transit, and about those that need the locked method.
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { queryValue } from '../../../lib/postgres/session.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { expectCatalogClean } from '../../support/checks.js';
import { eventually, openRig } from '../../support/rig.js';
import { watchJournal } from '../../support/runs.js';
import { EXPAND, SHRINK } from '../support/busy-resizes.js';
import { ROWS, SHAPES, contentsOf, count, expectPlaced, policyOf } from '../support/online.js';

const DATABASE = 'ggflow_test_online_commands';
const TABLES = {
  ...SHAPES,
  old_pair: '(id int, day int, n int) DISTRIBUTED BY (id cdbhash_int4_ops, day cdbhash_int4_ops)',
  replicated: '(id int, day int, n int) DISTRIBUTED REPLICATED',
};
const NAMES = Object.keys(TABLES);
let rig, user, original;
const sessions = [];

async function connect(...statements) {
  const session = await rig.connect({ database: DATABASE, application_name: 'shop' });
  sessions.push(session);
  for (const statement of statements) await session.execute(statement);
  return session;
}
const policies = () => Promise.all(NAMES.map((name) => policyOf(user, name)));
const keysOf = (all) => all.map((policy) => policy.replace(/ on \d+$/, ''));
const untilStatus = (what, holds) => eventually(what, () => rig.status().then((now) => holds(now) && now));

async function expectAtRest(segments) {
  expect(await policies()).toEqual(keysOf(original).map((key) => `${key} on ${segments}`));
  for (const name of NAMES.filter((each) => each !== 'replicated')) await expectPlaced(user, name);
  for (const name of NAMES) expect(await count(user, `${name} WHERE id IS NOT NULL`)).toBe(ROWS);
  expect(await count(user, `pg_namespace WHERE nspname = 'ggflow_transit'`)).toBe(0);
}

beforeAll(async () => {
  rig = await openRig();
  await rig.sql(`CREATE DATABASE ${DATABASE}`);
  user = await rig.connect({ database: DATABASE });
  for (const [name, shape] of Object.entries(TABLES)) {
    await user.execute(
      `CREATE TABLE ${name} ${shape}; INSERT INTO ${name} SELECT id, id % 3, 0 FROM generate_series(1, ${ROWS}) id`,
    );
  }
  original = await policies();
});
afterEach(() => Promise.all(sessions.splice(0).map((session) => session.close())));
afterAll(async () => {
  await user.close();
  await rig.sql(`DROP DATABASE ${DATABASE}`).finally(rig.close);
});

test('the plan lists the tables that cannot move like the others', async () => {
  const { warnings } = await rig.plan(...SHRINK);
  const inDatabase = (name) => `${DATABASE}.public.${name}`;
  expect(warnings).toEqual(
    expect.arrayContaining([
      expect.stringMatching(`locked against all use.*: ${inDatabase('old_pair')} \\(it has legacy hash`),
      expect.stringMatching(`if their key has nulls: ${inDatabase('legacy')}, ${inDatabase('legacy_tree')}\\.$`),
      expect.stringMatching(`in one transaction.*: ${inDatabase('keyed_tree')}\\.$`),
      expect.stringMatching(`replicated tables.*: ${inDatabase('replicated')}\\.$`),
    ]),
  );
});

test('status, doctor and the ledger know the tables in transit, and a cancel gives each its key back', async () => {
  const report = await connect('BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT 1');
  const pid = await queryValue(report, 'SELECT pg_backend_pid()');
  const before = await contentsOf(report, 'plain');
  await rig.complete(...SHRINK, '--detach');
  const wanted = Object.keys(SHAPES).map((name) => `${DATABASE}.public.${name}`);
  const status = await untilStatus('they wait', (now) => now.blocker && now.inTransit.length === wanted.length);
  expect(status.inTransit.toSorted()).toEqual(wanted.toSorted());
  expect(status.blockers).toMatchObject([{ pid, application: 'shop' }]);
  expect(await rig.succeed('status')).toMatch(/^In transit: .*public\.keyed_pair/m);
  expect((await rig.ggflow('doctor')).stdout).toMatch(
    /FAIL {2}No table is in transit\n +In transit: .*public\.keyed_pair/,
  );
  const recorded = `SELECT original_key FROM ggrebalance.relation JOIN ggrebalance.ggflow_lease USING (plan_id) WHERE name = 'public.pair'`;
  expect(await rig.value(recorded)).toBe('DISTRIBUTED BY (day pg_catalog.int4_ops, id pg_catalog.int4_ops)');

  // With this the table can leave transit only by the locked method.
  await user.execute('INSERT INTO legacy VALUES (NULL)');
  const logged = await watchJournal(rig);
  await rig.succeed('cancel');
  await logged(/Giving the tables in transit their keys back/);
  expect(await contentsOf(report, 'plain')).toBe(before);
  await report.execute('COMMIT');
  expect(await untilStatus('the run has ended', (now) => now.state === 'cancelled')).toMatchObject({ inTransit: [] });
  expect(keysOf(await policies())).toEqual(keysOf(original));
  expect(await count(user, 'legacy WHERE id IS NULL')).toBe(1);
  expect(await count(user, 'pg_event_trigger')).toBe(0);

  expect(await rig.complete('--rollback')).toMatchObject({ outcome: 'rolledBack' });
  await expectAtRest(6);
  expect(await count(user, 'legacy WHERE id IS NULL')).toBe(1);
});

test('a shrink ends a pooled session for its temp table, and keeps its segments for an older report', async () => {
  await user.execute(`CREATE EXTERNAL WEB TABLE shares (segment int) EXECUTE 'echo $GP_SEGMENT_ID' FORMAT 'text'`);
  const pooled = await connect('CREATE TEMP TABLE scratch (id int)');
  const pid = await queryValue(pooled, 'SELECT pg_backend_pid()');
  const logged = await watchJournal(rig);
  const shrinking = rig.complete(...SHRINK);
  await untilStatus('it is in the way', (now) => now.blockers?.some(({ holdsUp }) => holdsUp === 'the commit point'));
  const report = await connect('BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT 1');
  await rig.succeed('resume', '--end-blockers-after', '1s');
  await logged(new RegExp(`Cancelled the statement of pid ${pid} `));
  await rig.succeed('resume', '--end-blockers-after', 'off');
  await logged(new RegExp(`Terminated pid ${pid} .*temp tables`));

  await untilStatus('the report is waited for', (now) => now.blockers.some(({ holdsUp }) => /departing/.test(holdsUp)));
  expect([segmentCount(await rig.topology()), await count(report, 'plain'), await count(report, 'shares')]).toEqual([
    4,
    ROWS,
    6,
  ]);
  await report.execute('COMMIT');
  expect(await shrinking).toMatchObject({ outcome: 'done' });
  expect(await count(report, 'shares')).toBe(4);
  await expectAtRest(4);
});

test("gpexpand's set-up does not wait for a report's lock on a partitioned table, and the locked method finishes the tables", async () => {
  const reader = await connect('BEGIN', 'SELECT count(*) FROM tree');
  const expanding = rig.complete(...EXPAND, '--table-method', 'locked');
  await untilStatus('the table is busy', (now) => now.blockers?.some(({ holdsUp }) => holdsUp.endsWith('.tree')));
  expect([await policyOf(user, 'tree_1_prt_1'), await count(user, 'tree')]).toEqual(['DISTRIBUTED BY (id) on 4', ROWS]);
  expect(await count(user, `pg_namespace WHERE nspname = 'ggflow_transit'`)).toBe(0);
  await reader.execute('COMMIT');
  expect(await expanding).toMatchObject({ outcome: 'done' });
  await expectAtRest(6);
  await expectCatalogClean(rig, DATABASE);
});
