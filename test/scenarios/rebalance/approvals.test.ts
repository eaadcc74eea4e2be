import { hostname } from 'node:os';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { currentLayout, expectWhole } from '../../support/checks.js';
import { recordHistory } from '../../support/histories.js';
import { writePlan } from '../../support/plans.js';
import { IS_REAL, eventually, grouped, openRig } from '../../support/rig.js';
import { pairOf, refusal, stopping } from '../../support/runs.js';

let rig;
let original;
let checksum;

beforeAll(async () => {
  rig = await openRig(grouped(1));
  await rig.createTable('orders', 5000);
  [original, checksum] = [await currentLayout(rig), await rig.checksum('orders')];
});

afterAll(() => rig.sql('DROP TABLE orders').finally(rig.close));

const untilRound = (round) =>
  eventually(`round ${round} waits`, async () => {
    const status = await rig.query();
    return status.phase === 'awaitingApproval' && status.approval.round === round && status;
  });

test('an approval covers one round, and a stale, repeated or malformed one approves nothing', async () => {
  const { primary, mirror } = await pairOf(rig, 0);
  const { file } = await writePlan(rig, { swap: [0] }, { swap: [0] });
  const { planId, approval } = await withSession(rig.connect({ application_name: 'shop' }), async (client) => {
    await client.execute('BEGIN; SELECT 1');
    return stopping(rig, 3, '--plan', file);
  });
  expect(approval).toMatchObject({
    round: 1,
    activeQueries: 1,
    swaps: [{ content: 0, from: primary.host, to: mirror.host }],
  });
  expect(await rig.succeed('status')).toMatch(/content 0: primary from[^]*ggflow approve[^]*swap-2-0 +pending/);

  expect(await refusal(rig.ggflow('approve', '--round', '2'))).toContain(`round 1 of plan ${planId} is`);
  expect(await refusal(rig.ggflow('decide', 'retry'))).toContain('No step is waiting');
  for (const input of [{ round: 2 }, { planId: 'another' }, { round: 'one' }, 'yes'])
    await rig.signal('approveSwaps', input);
  await rig.signal('decide', { choice: 'explode' });
  expect(await rig.query()).toMatchObject({ phase: 'awaitingApproval', stepsDone: 0 });

  expect(await rig.succeed('approve')).toContain('Round 1 is approved');
  await rig.signal('approveSwaps', { round: 1 });
  await untilRound(2);
  await rig.signal('approveSwaps', { planId, round: 1 });
  expect(await rig.query()).toMatchObject({ phase: 'awaitingApproval', stepsDone: 1 });
  expect((await pairOf(rig, 0)).primary.dbid).toBe(mirror.dbid);
  await expectWhole(rig);
});

test('--replay-lag holds an approved swap back until the mirror has caught up', async () => {
  const { mirror } = await pairOf(rig, 0);
  const signalReplay = (signal) =>
    rig.hosts.run(mirror.address, 'kill -$2 $(pgrep -P $(head -n 1 "$ROOT$1/postmaster.pid") -f startup)', [
      mirror.datadir,
      signal,
    ]);
  await signalReplay('STOP');
  try {
    await rig.createTable('backlog', 60_000);
    await rig.signal('resume', { replayLag: 0.0001 });
    await rig.signal('approveSwaps');
    const blocker = await eventually('the lag is reported', async () => (await rig.query()).blocker);
    expect(blocker).toMatch(/content 0 has [\d.]+ [kM]B of WAL to replay/);
    expect((await pairOf(rig, 0)).mirror.dbid).toBe(mirror.dbid);
  } finally {
    await signalReplay('CONT');
  }
  await rig.untilPhase('finished');
  await recordHistory(rig, 'approvals');
  expect((await rig.status()).consents).toMatchObject([
    { what: 'Swap round 1 was approved', who: expect.stringContaining(`@${hostname()} (ggflow)`) },
    { what: 'Swap round 2 was approved', who: expect.stringMatching(/^temporal-cli:/) },
  ]);
  expect(await currentLayout(rig)).toEqual(original);
  expect(await rig.checksum('orders')).toBe(checksum);
  expect(await rig.value('SELECT count(*)::int FROM backlog')).toBe(60_000);
  await rig.sql('DROP TABLE backlog');
});

test('rows in an unlogged table stop a swap, even one approved in advance, until their loss is accepted', async () => {
  const { primary } = await pairOf(rig, 1);
  // The sandbox distributes only logged tables.
  const run = (sql) => withSession(IS_REAL ? rig.connect() : rig.connectSegment(primary), (on) => on.execute(sql));
  const fill = () => run('INSERT INTO scratch SELECT generate_series(1, 100)');
  const { file } = await writePlan(rig, { swap: [1] });
  await run('CREATE UNLOGGED TABLE scratch (id int)');
  try {
    await fill();
    expect(await refusal(rig.rebalance('--plan', file, '--approve-swap-roles'))).toMatch(
      /postgres\.public\.scratch.*--allow-unlogged-loss/,
    );

    // Rows that come after preflight count too.
    await run('TRUNCATE scratch');
    await stopping(rig, 3, '--plan', file);
    await fill();
    await rig.signal('resume', { approveSwapRoles: true });
    const { approval } = await eventually('the request warns', () =>
      rig.query().then((now) => now.approval?.unloggedLoss && now),
    );
    expect(approval.unloggedLoss).toContain('postgres.public.scratch');
    expect(await refusal(rig.ggflow('approve'))).toContain('--allow-unlogged-loss');
    await rig.succeed('cancel');
    await rig.untilPhase('finished');
    expect(await currentLayout(rig)).toEqual(original);
  } finally {
    await run('DROP TABLE scratch');
  }
  await rig.complete('--clean');
});
