import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { editCatalog, readTopology } from '../../lib/greengage/cluster/catalog.js';
import { removeSegments } from '../../lib/greengage/resize/segment-removal.js';
import { queryValue, withSession } from '../../lib/postgres/session.js';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { eventually } from '../support/rig.js';
import { requireDisposable } from './support/disposable.js';
import * as fixture from './support/fixture.js';
import { prepareKills } from './support/kills.js';

const { connectUser, expandTo, intercept, once, shrinkTo } = fixture;
const [DATABASE, LATE] = ['ggflow_test_commit', 'ggflow_test_late'];
const SEED = Number(process.env.SEED ?? 1);
let cluster, user, runKill, departing;

const remove = (through = cluster, lockTimeoutMs = 5000) => removeSegments(through, 5, { lockTimeoutMs });
const contents = async () => segmentCount(await readTopology(cluster.session));
const beforeLock = (action) => {
  const hook = once(/gp_expand_lock_catalog/, action);
  return { ...cluster, connect: async (name) => intercept(await cluster.connect(name), hook) };
};
const run = (database, sql) => withSession(connectUser(database), (session) => session.execute(sql));

beforeAll(async () => {
  await requireDisposable();
  cluster = await fixture.openTestCluster();
  departing = await cluster.session.query('SELECT s::text AS row FROM gp_segment_configuration s WHERE content = 5');
  await fixture.createDatabase(cluster, DATABASE);
  await run(DATABASE, 'CREATE TABLE t AS SELECT generate_series(1, 600) AS id DISTRIBUTED BY (id)');
  await fixture.resizeEveryDatabase(cluster, shrinkTo(5));
  runKill = await prepareKills(cluster);
});
beforeEach(async () => {
  user = await connectUser(DATABASE);
  await user.execute('SELECT count(*) FROM t');
});
afterEach(async () => {
  await user.close();
  if ((await contents()) === 6) return;
  // The removed pair still runs and has missed no catalog change, so its rows can simply be put back.
  await editCatalog(cluster, async (session) => {
    const insert = 'INSERT INTO gp_segment_configuration SELECT ($1::gp_segment_configuration).*';
    for (const { row } of departing) await session.execute(insert, [row]);
  });
  await cluster.session.execute('SELECT gp_expand_bump_version(), gp_request_fts_probe_scan()');
});
afterAll(async () => {
  if (!cluster) return;
  await fixture.dropDatabase(cluster, DATABASE);
  await fixture.resizeEveryDatabase(cluster, expandTo(6));
  await cluster.close();
});

test.each([DATABASE, 'template1'])('a table created in %s just before the lock stops the removal', async (database) => {
  const outcome = await remove(beforeLock(() => run(database, 'CREATE TABLE late (id int)')));
  await run(database, 'DROP TABLE late');
  expect([outcome, await contents()]).toEqual([{ state: 'tablesRemain' }, 6]);
});

test.each([true, false])('a database created just before the lock is checked (datallowconn %s)', async (allowed) => {
  const create = async () => {
    await fixture.createDatabase(cluster, LATE);
    await run(LATE, 'CREATE TABLE late (id int)');
    const update = 'UPDATE pg_database SET datallowconn = $1 WHERE datname = $2';
    await editCatalog(cluster, (session) => session.execute(update, [allowed, LATE]));
  };
  const outcomes = [await remove(beforeLock(create)), await remove()];
  await fixture.dropDatabase(cluster, LATE);
  expect([outcomes, await contents()]).toEqual([[{ state: 'tablesRemain' }, { state: 'tablesRemain' }], 6]);
});

test.each([
  ['CREATE TEMP TABLE scratch (id int)', 'temp tables'],
  ['BEGIN; CREATE TABLE uncommitted (id int)', 'uncommitted catalog changes'],
])('a session that ran "%s" is named as the blocker', async (sql, cause) => {
  await user.execute(sql);
  const blocker = expect.stringMatching(new RegExp(`application shop.*${cause}`));
  expect([await remove(cluster, 200), await contents()]).toMatchObject([{ state: 'busy', blocker }, 6]);
  await user.execute('ROLLBACK');
  await user.execute('DROP TABLE IF EXISTS scratch');
});

test('the temp tables of a session that ended during an expand are dropped, and those of a live one stay', async () => {
  const tempTables = () => run(DATABASE, `SELECT 1 FROM pg_class WHERE relpersistence = 't' AND relkind = 'r'`);
  const owners = async () => (await cluster.tables.temporaryTableOwners(user, 4)).map(({ pid }) => pid > 0);
  await withSession(cluster.connect(DATABASE), async (expand) => {
    await withSession(connectUser(DATABASE), async (leaving) => {
      await leaving.execute('CREATE TEMP TABLE abandoned (id int, note text)');
      await expand.execute('BEGIN; SELECT gp_expand_lock_catalog()');
    });
    await eventually('the session has ended', async () => (await owners()).includes(false), 30_000);
    await expand.execute('ROLLBACK');
  });
  await user.execute('CREATE TEMP TABLE scratch (id int)');
  expect(await remove(cluster, 200)).toMatchObject({ state: 'busy' });
  expect([await owners(), await tempTables()]).toEqual([[true], 1]);
  await user.execute('DROP TABLE scratch');
});

test('a target above the size of the cluster is refused', async () => {
  await expect(removeSegments(cluster, 7, { lockTimeoutMs: 100 })).rejects.toThrow(/cannot shrink to 7/);
});

/** The size that an idle session would give a new table. */
async function sizeOfNewTable() {
  await user.execute('BEGIN; CREATE TABLE probe (id int)');
  const size = await queryValue(
    user,
    `SELECT numsegments FROM gp_distribution_policy WHERE localoid = 'probe'::regclass`,
  );
  await user.execute('ROLLBACK');
  return size;
}

const STEPS = [
  ['taking the lock', 'gp_expand_lock_catalog', ['process', 'session']],
  ['the proof', 'gp_distribution_policy', ['process', 'session', 'lock holder']],
  ['the delete', '^DELETE', ['process', 'session']],
  ['queueing the second session', 'lock_catalog.*bump', ['process', 'session', 'lock holder']],
  ['the commit', '^COMMIT', ['process', 'session']],
  ['the probe', 'fts_probe', ['process']],
];
const kills = STEPS.flatMap(([step, at, targets]) => targets.map((target) => ({ step, at, target })));
const delays = fc.sample(fc.noBias(fc.nat(3)), { seed: SEED, numRuns: kills.length });

test.each(kills.map((kill, index) => ({ ...kill, delayMs: delays[index] })))(
  'a kill of the $target during $step leaves one consistent size, and a retry finishes',
  async ({ at, target, delayMs }) => {
    await runKill({ at, target, delayMs, underLock: true, removeDownTo: 5 });
    if (target === 'lock holder' && at === 'gp_distribution_policy') expect(await contents()).toBe(6);
    expect(await sizeOfNewTable()).toBe(await contents());
    expect(await remove()).toEqual({ state: 'removed' });
    expect([await contents(), await sizeOfNewTable()]).toEqual([5, 5]);
    expect(await queryValue(user, 'SELECT sum(id)::int FROM t')).toBe(180300);
  },
);

test('after the kills, the catalog is sound', () => fixture.expectCatalogClean(DATABASE));
