// A resize that is left half done, and a cluster that is restarted under a run.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { startServer, stopServer } from '../../../lib/greengage/cluster/servers.js';
import { withSession } from '../../../lib/postgres/session.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { currentLayout, expectWhole, layoutOf } from '../../support/checks.js';
import { openRigWithHolds } from '../../support/holds.js';
import { writePlan } from '../../support/plans.js';
import { DATADIRS, IS_REAL, eventually, grouped } from '../../support/rig.js';
import { pairOf, refusal, watchJournal } from '../../support/runs.js';

/** What gpbackup, gprestore and gpexpand ask on Greengage 7. */
const UPSTREAM_QUERY = `SELECT state FROM ggrebalance.rebalance_status WHERE state_category = 'MAIN' ORDER BY updated DESC LIMIT 1`;
const [AT_WORK, DONE] = ['STATE_EXECUTOR_STARTED', 'STATE_EXECUTOR_DONE'];

/** Stand in for the newest servers' functions. A sequence is the setting: like theirs, it ignores a rollback. */
const WIDTH_FUNCTIONS = `
  CREATE SEQUENCE public.new_width MINVALUE 0 START 0;
  CREATE FUNCTION gp_toolkit.gp_set_rebalance_numsegments(int) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN
    PERFORM 1 FROM pg_locks WHERE pid = pg_backend_pid() AND locktype IN ('userlock', 'advisory') AND mode ~ 'Exclusive';
    IF NOT FOUND THEN RAISE 'The catalog is not locked'; END IF;
    RETURN setval('public.new_width', $1);
  END $$;
  CREATE FUNCTION gp_toolkit.gp_reset_rebalance_numsegments() RETURNS bigint LANGUAGE sql
    AS 'SELECT gp_toolkit.gp_set_rebalance_numsegments(0)';
  CREATE FUNCTION gp_toolkit.gp_rebalance_numsegments_is_set() RETURNS boolean LANGUAGE sql
    AS 'SELECT last_value > 0 FROM public.new_width'`;
let rig, count, checksum;

const newWidth = () => rig.value('SELECT last_value::int FROM new_width');
const tablesState = async () => (await rig.status()).steps.find(({ id }) => id === 'tables').state;

/** Starts a resize, and calls `work` once it has nothing left but a table that is locked. */
const heldUp = (args, work, lock = (take) => take()) =>
  withSession(rig.connect(), async (holder) => {
    const locked = lock(() => holder.execute('BEGIN; LOCK TABLE held IN ROW EXCLUSIVE MODE'));
    await Promise.all([locked, rig.complete(...args, '--skip-rebalance', '--lock-timeout', '0.5', '--detach')]);
    await eventually('only the held table is left', async () => {
      const { blocker, tables } = await rig.status();
      return blocker && tables.tablesLeft === 1;
    });
    await work();
  });

beforeAll(async () => {
  rig = await openRigWithHolds(grouped(1));
  count = segmentCount(await rig.topology());
  await rig.createTable('held', 600);
  checksum = await rig.checksum('held');
});
afterAll(() => rig.sql('DROP TABLE held').finally(rig.close));

test("a shrink sets the size of new tables where the server can, and tells upstream's utilities to wait", async () => {
  if (!IS_REAL) await rig.sql('CREATE SCHEMA gp_toolkit');
  await rig.sql(WIDTH_FUNCTIONS);
  const smaller = ['-x', String(count - 1)];
  await heldUp(smaller, async () => {
    expect([await newWidth(), await rig.value(UPSTREAM_QUERY)]).toEqual([count - 1, AT_WORK]);
    await rig.succeed('pause');
    await rig.untilPhase('paused');
    expect(await tablesState()).toBe('pending');
    expect(await rig.complete('--rollback')).toMatchObject({ outcome: 'rolledBack' });
    expect([await newWidth(), await rig.value(UPSTREAM_QUERY)]).toEqual([0, DONE]);
  });
  expect(await rig.complete(...smaller, '--skip-rebalance')).toMatchObject({ outcome: 'done' });
  expect([await newWidth(), await rig.value(UPSTREAM_QUERY)]).toEqual([0, DONE]);
  await rig.sql(`DROP SEQUENCE new_width; DROP FUNCTION gp_toolkit.gp_set_rebalance_numsegments(int);
    DROP FUNCTION gp_toolkit.gp_reset_rebalance_numsegments(); DROP FUNCTION gp_toolkit.gp_rebalance_numsegments_is_set()`);
});

test('the tables that a cancelled expand leaves are named, and a bare run finishes them even without the ledger', async () => {
  const added = await rig.hold('after.addSegments');
  const onceAdded = async (take) => {
    await added.reached();
    await take();
    await added.release();
  };
  const cancel = async () => {
    await rig.succeed('cancel');
    await rig.untilPhase('finished');
  };
  await heldUp(['-x', String(count), '-H', 'sdw1,sdw2,sdw3', ...DATADIRS], cancel, onceAdded);

  const named = /Still to expand: 1 table .*postgres.public.held/;
  expect([await tablesState(), await rig.value(UPSTREAM_QUERY)]).toEqual(['pending', AT_WORK]);
  expect(await refusal(rig.rebalance('-m', 'spread'))).toMatch(named);
  const shown = await rig.succeed('rebalance', '--show-plan');
  expect(shown).toContain(`1. Redistribute every table over ${count} segments`);
  expect(shown).toMatch(named);

  await rig.sql('DROP SCHEMA ggrebalance CASCADE');
  expect((await rig.plan('-m', 'spread')).warnings.join()).toMatch(/held\. A bare ggrebalance finishes them/);
  expect((await rig.plan('--save-plan', 'rest.json')).warnings.join()).toMatch(named);
  expect(await rig.complete('--plan', 'rest.json')).toMatchObject({ outcome: 'done' });
  expect(await rig.succeed('rebalance', '--show-plan')).toContain('Nothing to do');
  expect([await rig.checksum('held'), await rig.value(UPSTREAM_QUERY)]).toEqual([checksum, DONE]);
});

async function restartCluster() {
  if (IS_REAL) return expect(await rig.utility('gpstop', '-a', '-r', '-M', 'fast')).toMatchObject({ exitCode: 0 });
  const servers = [(await rig.topology())[0], (await pairOf(rig, 0)).primary];
  for (const server of servers) await stopServer(rig.hosts, server);
  for (const server of servers.toReversed()) await startServer(rig, server);
}

test('a restart of the cluster during a staged copy is waited out, however few the retries', async () => {
  const before = await currentLayout(rig);
  const { file, after } = await writePlan(rig, { move: { 0: 'sdw4' } });
  const logged = await watchJournal(rig);
  const slowly = ['--move-method', 'staged', '--max-rate', IS_REAL ? '10' : '5', '--retries', '0'];
  await rig.complete('--plan', file, ...slowly, '--detach');
  await eventually('the copy is noticed', async () =>
    (await rig.ggflow('doctor')).stdout.includes('pg_basebackup is at work on content 0'),
  );
  await restartCluster();
  await logged(/Step move-1 begins again, since the cluster was restarted/);
  expect(await rig.untilPhase('finished')).toMatchObject({ detail: 'Finished: done' });
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
  await expectWhole(rig);
  expect(await rig.complete('--rollback', '--move-method', 'staged', '--max-rate', '1000')).toMatchObject({
    outcome: 'rolledBack',
  });
  expect(await currentLayout(rig)).toEqual(before);
});
