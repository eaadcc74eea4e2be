// The resizes of resize.test.ts, with the worker killed in each state of the protocol, and with a primary killed.
import { mkdtemp, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { isAlive } from '../../../lib/base/daemon.js';
import { seeThrough } from '../../chaos/operator.js';
import { eventually, openRig } from '../../support/rig.js';
import { crash, pairOf } from '../../support/runs.js';
import { EXPAND, LONGEST_TEST_MS, SHRINK, openBusyWarehouse } from '../support/busy-resizes.js';

const DATABASE = 'ggflow_test_online_kills';
const QUICK = ['--worker-timeout', '4'];
let rig, warehouse, folder;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'ggflow-kills-'));
  const hook = new URL('../support/kill-hook.mjs', import.meta.url);
  rig = await openRig(undefined, { TEST_KILLS: folder, NODE_OPTIONS: `--import ${hook}` });
  warehouse = await openBusyWarehouse(rig, DATABASE);
  // On version 7, a statement that is sending rows to a primary as that dies waits for this long, by default an hour.
  await rig.sql(`ALTER DATABASE ${DATABASE} SET gp_interconnect_transmit_timeout = 60`);
});
beforeEach(async () => {
  for (const name of await readdir(folder)) await rm(join(folder, name));
});
afterAll(async () => {
  await rig.sql(`DROP DATABASE ${DATABASE}`).finally(rig.close);
  await rm(folder, { recursive: true });
});

async function completeWithPrimaryKilled(target) {
  const killed = eventually(
    'rows move',
    async () => (await readdir(folder)).includes('after a delete'),
    LONGEST_TEST_MS,
  )
    .then(() => pairOf(rig, 1))
    .then(({ primary }) => crash(rig, primary));
  const parks = await seeThrough(rig, [...target, ...QUICK], { settled: () => killed, onPark: () => undefined });
  // If the tables finish on the promoted mirror, the run does not park, and ends by saying that a segment is down.
  expect(parks).toEqual(expect.arrayContaining([expect.stringMatching(/^(topology|incomplete)$/)]));
}

/** The command that follows a run gives up on a worker that keeps dying, so this starts it again, as a service manager would. */
async function withWorkerRestarted(resize) {
  let isResizing = true;
  async function restart() {
    for (; isResizing; await sleep(1000)) {
      const pid = await rig.pidOf('worker').catch(() => undefined);
      if (pid && !isAlive(pid)) await rig.ggflow('resume');
    }
  }
  await Promise.all([restart(), resize().finally(() => (isResizing = false))]);
}

const MOVE = ['after a copy', 'after a delete', 'within a declaration'];
const SHRINKING = [...MOVE, 'while a guard is posted'];
const EXPANDING = [...SHRINKING, 'after a copy to a new segment', 'after a vacuum'];

// A rollback may come before the replicated table's turn.
test.each([
  ['a shrink that is rolled back', 6, () => warehouse.rollBackFromTheMiddle([...SHRINK, ...QUICK], 4), MOVE],
  ['a shrink that loses a primary', 4, () => completeWithPrimaryKilled(SHRINK), SHRINKING],
  ['an expand that is rolled back', 4, () => warehouse.rollBackFromTheMiddle([...EXPAND, ...QUICK], 6), MOVE],
  ['an expand that loses a primary', 6, () => completeWithPrimaryKilled(EXPAND), EXPANDING],
])(
  '%s misleads nobody and loses nothing, though its worker dies in each state',
  async (_, segments, resize, moments) => {
    await warehouse.underWorkload(segments, () => withWorkerRestarted(resize));
    const deaths = await readdir(folder);
    expect(deaths).toEqual(expect.arrayContaining(moments));
    expect(deaths.filter((name) => name.startsWith('classes')).length).toBeGreaterThan(8);
  },
  LONGEST_TEST_MS,
);
