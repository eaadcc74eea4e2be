// Version 7's gprecoverseg ends a stop of gpseg1 by killing the first server whose directory starts with that name.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { currentLayout, expectWhole, layoutOf } from '../support/checks.js';
import { writePlan } from '../support/plans.js';
import { openRig } from '../support/rig.js';
import { expectRollsBackTo } from '../support/runs.js';

const [SHORT, LONG] = ['/data1/mirror/pair/gpseg1', '/data1/mirror/pair/gpseg10'];
let rig;

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 5000);
});
afterAll(() => rig.sql('DROP TABLE orders').finally(rig.close));

test('a swap that stops gpseg1 spares gpseg10 on the same host, and staged mirrors have one log folder', async () => {
  const [before, checksum] = [await currentLayout(rig), await rig.checksum('orders')];
  // The longer name is started first, so that it comes first among the host's processes.
  const outline = [{ move: { 0: `sdw4:${LONG}` } }, { move: { 1: `sdw4:${SHORT}` } }, { swap: [1] }, { swap: [1] }];
  const { file, after } = await writePlan(rig, ...outline);
  const waiting = await rig.rebalance('--plan', file, '--move-method', 'staged', '--json');
  expect(JSON.parse(waiting.stdout)).toMatchObject({ phase: 'awaitingApproval' });
  const neighbour = () => rig.hosts.run('sdw4', 'pg_ctl status -D "$1" | head -n 1', [LONG]);
  const running = await neighbour();

  expect(await rig.complete()).toMatchObject({ outcome: 'done' });
  expect(await neighbour()).toBe(running);
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
  await expectWhole(rig);
  expect(await rig.hosts.run('sdw4', 'ls "$1" | grep -xE "(pg_)?log"', [LONG])).toBe(rig.dialect.logFolder);
  await expectRollsBackTo(rig, before);
  expect(await rig.checksum('orders')).toBe(checksum);
});
