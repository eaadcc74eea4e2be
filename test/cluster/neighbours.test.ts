// Version 7's gprecoverseg ends a stop of gpseg1 by killing the first server whose directory starts with that name.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { isServerRunning, startServer } from '../../lib/greengage/cluster/servers.js';
import { currentLayout, expectWhole, layoutOf } from '../support/checks.js';
import { writePlan } from '../support/plans.js';
import { eventually, openRig } from '../support/rig.js';
import { expectRollsBackTo } from '../support/runs.js';
import { SERVER, testIf } from '../support/server.js';

const [SHORT, LONG] = ['/data1/mirror/pair/gpseg1', '/data1/mirror/pair/gpseg10'];
let rig, before, checksum, plan;

const serverAt = async (datadir) => (await rig.topology()).find((segment) => segment.datadir === datadir);

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 5000);
  before = await currentLayout(rig);
  checksum = await rig.checksum('orders');
  // The longer name is started first, so that it comes first among the host's processes.
  const outline = [{ move: { 0: `sdw4:${LONG}` } }, { move: { 1: `sdw4:${SHORT}` } }, { swap: [1] }, { swap: [1] }];
  plan = await writePlan(rig, ...outline);
  const waiting = await rig.rebalance('--plan', plan.file, '--move-method', 'staged', '--json');
  expect(JSON.parse(waiting.stdout)).toMatchObject({ phase: 'awaitingApproval' });
});
afterAll(() => rig.sql('DROP TABLE orders').finally(rig.close));

testIf(!SERVER.isVersion6, 'only version 7 has the fault')(
  "the server's own stop of gpseg1 kills gpseg10 on the same host",
  async () => {
    const short = await serverAt(SHORT);
    const long = await serverAt(LONG);
    // This is the program that `gprecoverseg -r` runs on each host.
    const stop = 'gpsegstop.py -D "$1:$2" -m fast -t 60 -V "$(postgres --gp-version)" -b 1';
    await rig.hosts.run('sdw4', `"$GPHOME"/sbin/${stop}`, [SHORT, String(short.port)]);
    const hasSurvived = await isServerRunning(rig.hosts, long);

    await eventually('gpseg10 runs again', () => startServer(rig, long).then(() => true));
    await startServer(rig, short);
    await eventually('the mirrors are in sync', async () => {
      await rig.sql('SELECT gp_request_fts_probe_scan()');
      await expectWhole(rig);
      return true;
    });
    expect(hasSurvived).toBe(false);
  },
);

test('a swap that stops gpseg1 spares gpseg10 on the same host, and staged mirrors have one log folder', async () => {
  const neighbour = () => rig.hosts.run('sdw4', 'pg_ctl status -D "$1" | head -n 1', [LONG]);
  const running = await neighbour();

  expect(await rig.complete()).toMatchObject({ outcome: 'done' });
  expect(await neighbour()).toBe(running);
  expect(await currentLayout(rig)).toEqual(layoutOf(plan.after));
  await expectWhole(rig);
  expect(await rig.hosts.run('sdw4', 'ls "$1" | grep -xE "(pg_)?log"', [LONG])).toBe(rig.dialect.logFolder);
  await expectRollsBackTo(rig, before);
  expect(await rig.checksum('orders')).toBe(checksum);
});
