import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { startServer } from '../../../lib/greengage/cluster/servers.js';
import { withSession } from '../../../lib/postgres/session.js';
import { dataSegments, segmentCount } from '../../../lib/topology/model/topology.js';
import { currentLayout, exists, expectBalanced, expectCatalogClean } from '../../support/checks.js';
import { recordHistory } from '../../support/histories.js';
import { DATADIRS, IS_REAL, eventually, grouped, openRig } from '../../support/rig.js';
import { crash, pairOf, refusal, stopping, watchJournal } from '../../support/runs.js';
import { installSshGate } from '../../support/ssh-gate.js';

let rig;
let gate;
let checksum;
let count;

beforeAll(async () => {
  gate = await mkdtemp(join(tmpdir(), 'ggflow-gate-'));
  await installSshGate(gate);
  rig = await openRig(grouped(1), { PATH: `${gate}:${process.env.PATH}` });
  await rig.createTable('orders', 5000);
  [checksum, count] = [await rig.checksum('orders'), segmentCount(await rig.topology())];
});

afterAll(async () => {
  try {
    if (IS_REAL)
      await rig.complete('-x', String(count), '-H', 'sdw1,sdw2,sdw3', ...DATADIRS, '--move-method', 'staged');
    await rig.sql('DROP TABLE orders');
  } finally {
    await rig.close();
    await rm(gate, { recursive: true });
  }
});

const markOf = (host) => (IS_REAL ? join(gate, `lost-${host}`) : rig.pathOn(host, 'down'));

/** Returns the segments that were there. */
async function killHost(host) {
  const residents = dataSegments(await rig.topology()).filter((row) => row.host === host);
  await Promise.all(residents.map((segment) => crash(rig, segment)));
  await writeFile(markOf(host), '');
  await eventually(`${host} is marked down`, async () => {
    await rig.sql('SELECT gp_request_fts_probe_scan()');
    return (await rig.topology()).every((row) => row.host !== host || row.status === 'd');
  });
  return residents;
}

/** Removes the host, and checks that it was neither contacted nor touched. */
async function expectRemoves(host, residents, ...args) {
  await writeFile(markOf(host), '');
  const { outcome, summary } = await rig.complete('--remove-hosts', host, ...args);
  expect([outcome, await readFile(markOf(host), 'utf8')]).toEqual(['done', '']);
  await rm(markOf(host));
  for (const segment of residents) {
    expect(summary).toContainEqual(expect.stringContaining(`${host}:${segment.datadir} is left on the dead host`));
    expect(await exists(rig, segment)).toBe(true);
    await rig.hosts.run(host, 'rm -r "$ROOT$1" "/tmp/.s.PGSQL.$2.lock" 2>/dev/null || true', [
      segment.datadir,
      IS_REAL ? String(segment.port) : 'none',
    ]);
  }
  expect(await rig.checksum('orders')).toBe(checksum);
  return summary;
}

test('a dead host is replaced from the survivors, unless both copies of a content are gone', async () => {
  const residents = await killHost('sdw2');
  expect(await refusal(rig.rebalance('-m', 'grouped'))).toContain('ggrebalance --remove-hosts sdw2');

  const { content } = residents.find(({ role }) => role === 'm');
  const { primary } = await pairOf(rig, content);
  await crash(rig, primary);
  expect(await refusal(rig.rebalance('-R', 'sdw2'))).toMatch(
    new RegExp(`Both copies of content ${content} are gone.*Start it again on ${primary.host}`),
  );
  await startServer(rig, primary);
  await eventually('it serves again', () => rig.checksum('orders'));

  const plan = await rig.plan('-R', 'sdw2', '-A', 'sdw4', ...DATADIRS);
  expect(plan.moves.map(({ dbid, rebuild }) => [dbid, rebuild])).toEqual(residents.map(({ dbid }) => [dbid, true]));
  await expectRemoves('sdw2', residents, '-A', 'sdw4', ...DATADIRS);
  expect(await currentLayout(rig)).toEqual(plan.layout);
  await expectBalanced(rig, ['sdw1', 'sdw3', 'sdw4'], 'grouped');
});

test('a host that dies in the middle of a shrink is removed, and the shrink goes on', async () => {
  const target = IS_REAL ? 4 : 2;
  await rig.createTable('held', 600);
  const logged = await watchJournal(rig);
  const residents = await withSession(rig.connect(), async (holder) => {
    await holder.execute('BEGIN; LOCK TABLE held IN ROW EXCLUSIVE MODE');
    await rig.complete('-x', String(target), '--skip-rebalance', '--lock-timeout', '0.5', '--detach');
    await logged(/Redistributed postgres.(public.)?orders/);
    return killHost('sdw3');
  });
  const { failures } = await stopping(rig, 3);
  expect(failures[0]).toMatchObject({ stepId: 'topology', cause: expect.stringContaining('--remove-hosts') });

  const summary = await expectRemoves('sdw3', residents);
  await recordHistory(rig, 'dead-host');
  expect(summary).toContainEqual(expect.stringContaining('fresh full backup'));
  expect(segmentCount(await rig.topology())).toBe(target);
  expect(await rig.value('SELECT count(*)::int FROM held')).toBe(600);
  await rig.sql('DROP TABLE held');
  await expectBalanced(rig, ['sdw1', 'sdw4'], 'grouped');
  await expectCatalogClean(rig);
});
