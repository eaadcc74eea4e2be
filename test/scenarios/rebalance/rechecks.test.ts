import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { currentLayout, layoutOf } from '../../support/checks.js';
import { recordHistory } from '../../support/histories.js';
import { writePlan } from '../../support/plans.js';
import { eventually, grouped, openRig } from '../../support/rig.js';
import { expectRollsBackTo, refusal, startPaused, stopping } from '../../support/runs.js';

let rig;

beforeAll(async () => void (rig = await openRig(grouped(1))));
afterAll(() => rig.close());

/** Writes a role's setting straight into the catalog, since a server without proxies would refuse it. */
async function withProxies(work) {
  const edit = (sql) => rig.sql(`SET allow_system_table_mods = on; ${sql}`);
  await rig.sql('CREATE ROLE proxied');
  await edit(
    `INSERT INTO pg_db_role_setting SELECT 0, oid, '{gp_interconnect_proxy_addresses=2:0:sdw1:2000}' FROM pg_roles WHERE rolname = 'proxied'`,
  );
  return work().finally(() => rig.sql('DROP ROLE proxied'));
}

const heldBy = (pattern) =>
  eventually(`${pattern} holds the run up`, () => rig.query().then((now) => pattern.test(now.blocker) && now));

test('preflight runs again after a pause and before a swap, and waits out a backup and an Iceberg job', async () => {
  const before = await currentLayout(rig);
  const { file, after } = await writePlan(rig, { move: { 0: 'sdw4' } }, { swap: [0] });
  const args = ['--plan', file, '--move-method', 'staged'];
  expect(await withProxies(() => refusal(rig.rebalance(...args)))).toContain('Interconnect proxies');

  await startPaused(rig, ...args);
  expect((await withProxies(() => stopping(rig, 3))).failures).toMatchObject([
    { stepId: 'preflight', cause: expect.stringContaining('Interconnect proxies') },
  ]);
  await withSession(rig.connect({ application_name: 'gpbackup_20300101' }), async () => {
    await rig.succeed('decide', 'retry');
    expect(await heldBy(/gpbackup is at work/)).toMatchObject({ stepsDone: 0 });
  });

  await rig.untilPhase('awaitingApproval');
  // No worker serves this queue, so the job lasts until it is ended.
  await rig.temporal('workflow', 'start', '--type', 'icebergInsert', '-w', 'nightly-export', '-t', 'unserved');
  await eventually('the job is listed', async () =>
    (await rig.temporal('workflow', 'list')).stdout.includes('nightly-export'),
  );
  await rig.succeed('approve');
  expect(await heldBy(/Iceberg jobs are at work: nightly-export/)).toMatchObject({ stepsDone: 1 });
  await rig.temporal('workflow', 'terminate', '-w', 'nightly-export');
  expect(await rig.untilPhase('finished')).toMatchObject({ detail: 'Finished: done' });
  await recordHistory(rig, 'rechecks');
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
  await expectRollsBackTo(rig, before);
});

test('planning flags the moves that fit no window', async () => {
  const target = [
    '-R',
    'sdw1',
    '-A',
    'sdw4',
    '-d',
    '/data1/primary,/data1/mirror',
    '--move-method',
    'staged',
    '--max-rate',
    '0.1',
  ];
  expect((await rig.plan(...target, '--duration', '0:1')).warnings).toContainEqual(
    expect.stringMatching(/^At 100 kB\/s, no window of 0:01:00 fits move-1, .*The largest needs/),
  );
  expect((await rig.plan(...target, '--duration', '8')).warnings.join()).not.toContain('window');
});
