// With ICEBERG_CHAOS=all, every step is killed before, during and after its work. Otherwise each is killed once.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { withSession } from '../../lib/postgres/session.js';
import { buildTable } from '../support/iceberg/tables.js';
import { spreadBy } from '../support/lake/lake.js';
import { eventually } from '../support/rig.js';
import { IS_THOROUGH, killsOf, openWiredLake, thorough } from './wires.js';

const ROWS = IS_THOROUGH ? 200_000 : 2000;
/** Each step, and how many milliseconds into it a kill finds it at work. */
const STEPS = { openLoad: 40, loadPart: 500, publishLoad: 250, settleLoad: 30 };
let lake;

const load = (name, ...flags) =>
  lake.iceberg(
    'load',
    'ns.source',
    '--into',
    `lake.${name}`,
    '--database',
    'postgres',
    '--worker-timeout',
    '3',
    ...flags,
  );

async function expectWhole(name) {
  const counts = await lake.sql(`SELECT count(*)::int AS n, count(DISTINCT id)::int AS ids FROM lake.${name}`);
  expect([counts, await lake.stagingTables()]).toEqual([[{ n: ROWS, ids: ROWS }], []]);
}

async function existing(name) {
  await lake.sql(`CREATE TABLE lake.${name} (id bigint, note text) ${spreadBy('id')}`);
  return name;
}

beforeAll(async () => {
  lake = await openWiredLake();
  await withDuck({}, async (duck) => {
    const t = await buildTable(duck, lake.catalog, 'id long, note string', { name: 'source' });
    for (const half of [0, 1]) {
      const select = `SELECT i AS id, md5(i::VARCHAR) AS note FROM range(${half}, ${ROWS}, 2) t (i)`;
      await t.commit([await t.writeSql(select, '{id: 1, note: 2}')]);
    }
  });
});

afterAll(() => lake.close());

test.each([
  ['after', 'an existing'],
  ...(IS_THOROUGH
    ? [
        ['after', 'a new'],
        ['during', 'an existing'],
        ['during', 'a new'],
        ['before', 'a new'],
      ]
    : []),
])('a load survives kill -9 %s every step, into %s table', async (moment, kind) => {
  const name = kind === 'a new' ? `new_${moment}` : await existing(`old_${moment}`);
  await lake.setWires(killsOf(STEPS, moment));
  expect(await load(name)).toMatchObject({ exitCode: 0 });
  expect(await lake.untripped()).toEqual([]);
  await expectWhole(name);
});

thorough('a load without staging survives kill -9 during its COPY and after it', async () => {
  await lake.setWires([
    { activity: 'publishLoad', moment: 'during', delayMs: 300, signal: 'SIGKILL' },
    { activity: 'publishLoad', moment: 'after', signal: 'SIGKILL' },
  ]);
  expect(await load(await existing('direct'), '--parallel', '1')).toMatchObject({ exitCode: 0 });
  expect(await lake.untripped()).toEqual([]);
  await expectWhole('direct');
});

thorough.each(['loadPart', 'publishLoad'])(
  'a worker that freezes in %s does no harm when it thaws',
  async (activity) => {
    const name = await existing(activity);
    await lake.setWires([{ activity, moment: 'during', delayMs: STEPS[activity], signal: 'SIGSTOP' }]);
    const running = load(name);
    await eventually('the worker is frozen', async () => (await lake.untripped()).length === 0);
    const frozen = await lake.pidOf('worker');
    const second = lake.ggflow('worker');
    const { exitCode } = await running.finally(() => process.kill(frozen, 'SIGCONT'));
    expect(exitCode).toBe(0);
    second.kill('SIGTERM');
    await second;
    // Gives the thawed worker time to go on with what it was doing.
    await lake.load('source', { into: `lake.${name}`, where: 'id < 0' });
    await expectWhole(name);
  },
);

thorough('the same request id finishes a workflow that was terminated while it waited to commit', async () => {
  const name = await existing('terminated');
  await lake.setWires([{ activity: 'publishLoad', moment: 'before', signal: 'SIGSTOP' }]);
  const { stdout: workflowId } = await load(name, '--request-id', 'r', '--detach', '--worker-timeout', '60');
  await eventually('the parts are staged', async () => (await lake.untripped()).length === 0);
  const worker = await lake.pidOf('worker');
  await withSession(lake.connect(), async (blocker) => {
    await blocker.execute('BEGIN; LOCK TABLE ggflow.request IN SHARE MODE');
    process.kill(worker, 'SIGCONT');
    await eventually('the rows are inserted', () => lake.value('SELECT count(*) > 0 FROM pg_locks WHERE NOT granted'));
    await lake.client.workflow.getHandle(workflowId).terminate();
    process.kill(worker, 'SIGKILL');
  });
  expect(await load(name, '--request-id', 'r')).toMatchObject({ exitCode: 0 });
  await expectWhole(name);
});
