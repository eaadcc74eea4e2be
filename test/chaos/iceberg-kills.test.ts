// With ICEBERG_CHAOS=all, every step is killed before, during and after its work. Otherwise each is killed once.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { isAlive } from '../../lib/base/daemon.js';
import { pollUntil } from '../../lib/base/poll.js';
import { spreadBy } from '../support/lake/lake.js';
import { eventually } from '../support/rig.js';
import { IS_THOROUGH, killsOf, openWiredLake, thorough } from './wires.js';

const ROWS = 30_000;
/** Each step, and how many milliseconds into it a kill finds it at work. */
const STEPS = {
  openExport: 25,
  stageExport: 150,
  writeShare: 250,
  commitExport: 45,
  dropStaging: 20,
  settleExport: 25,
};
const MERGE_STEPS = { ...STEPS, planMatch: 20, matchKeys: 250 };
let lake;

const command = (kind, name, ...flags) =>
  lake.iceberg(kind, `ns.${name}`, '--from', 'lake.source', '--worker-timeout', '3', ...flags);

async function expectWhole(name, snapshots = 1) {
  expect(await lake.ask('totals', name, 'id')).toEqual({ rows: ROWS, distinct: ROWS });
  expect(await lake.snapshots(name)).toHaveLength(snapshots);
  await lake.expectTidy(name);
}

async function survive(kind, name, steps, moment) {
  await lake.setWires(killsOf(steps, moment));
  expect(await command(kind, name)).toMatchObject({ exitCode: 0 });
  expect(await lake.untripped()).toEqual([]);
}

beforeAll(async () => {
  lake = await openWiredLake();
  await lake.sql(`CREATE TABLE lake.source (id int, note text) ${spreadBy('id')}`);
  await lake.sql(`INSERT INTO lake.source SELECT i, md5(i::text) FROM generate_series(1, ${ROWS}) i`);
});

afterAll(() => lake.close());

const newTable = (name, definition) =>
  lake.create(name, 'lake.source', { partitionBy: 'bucket(12, id)', key: 'id', ...definition });

test.each(IS_THOROUGH ? ['after', 'during', 'before'] : ['after'])(
  'an insert survives kill -9 %s every step',
  async (moment) => {
    await newTable(moment);
    await survive('insert', moment, STEPS, moment);
    await expectWhole(moment);
  },
);

thorough.each([
  ['after', 1],
  ['during', 2],
])('a merge survives kill -9 %s every step, in version %i', async (moment, formatVersion) => {
  const name = `merged_${moment}`;
  await newTable(name, { formatVersion });
  await lake.insert(name, { query: `SELECT id, 'old'::text AS note FROM lake.source WHERE id % 2 = 0` });
  await survive('merge', name, MERGE_STEPS, moment);
  await expectWhole(name, 2);
});

thorough.each(['stageExport', 'writeShare', 'commitExport'])(
  'a worker that freezes in %s does no harm when it thaws',
  async (activity) => {
    await newTable(activity);
    await lake.setWires([{ activity, moment: 'during', delayMs: STEPS[activity], signal: 'SIGSTOP' }]);
    const running = command('insert', activity);
    await eventually('the worker is frozen', async () => (await lake.untripped()).length === 0);
    const frozen = await lake.pidOf('worker');
    const second = lake.ggflow('worker');
    const { exitCode } = await running.finally(() => process.kill(frozen, 'SIGCONT'));
    expect(exitCode).toBe(0);
    second.kill('SIGTERM');
    await second;
    // The thawed worker needs a moment to learn that its work is not wanted, and to remove it.
    await lake.insert(activity, { query: 'SELECT * FROM lake.source WHERE false' });
    await pollUntil(
      () =>
        lake.expectTidy(activity).then(
          () => true,
          () => false,
        ),
      { timeoutMs: 20_000 },
    );
    await expectWhole(activity);
  },
);

thorough(
  'after the command, the worker and Temporal are all killed, the same command finishes the same request',
  async () => {
    await newTable('rebooted');
    await lake.setWires([{ activity: 'writeShare', moment: 'after', signal: 'SIGSTOP' }]);
    const running = command('insert', 'rebooted');
    await eventually('a writer is done', async () => (await lake.untripped()).length === 0);
    const pids = [running.pid, await lake.pidOf('worker'), await lake.pidOf('temporal')];
    for (const pid of pids) process.kill(pid, 'SIGKILL');
    await eventually('they have ended', () => !pids.some(isAlive));
    expect(await command('insert', 'rebooted')).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining('is taken up'),
    });
    await expectWhole('rebooted');
  },
);

thorough('the same request id cleans up after a workflow that was terminated', async () => {
  await newTable('terminated');
  await lake.setWires([{ activity: 'commitExport', moment: 'before', signal: 'SIGSTOP' }]);
  const { stdout: workflowId } = await command('insert', 'terminated', '--request-id', 'r', '--detach');
  await eventually('the files are written', async () => (await lake.untripped()).length === 0);
  await lake.client.workflow.getHandle(workflowId).terminate();
  process.kill(await lake.pidOf('worker'), 'SIGKILL');
  expect(await command('insert', 'terminated', '--request-id', 'r')).toMatchObject({ exitCode: 0 });
  await expectWhole('terminated');
});
