// Exports that race changes of topology. Runs on a real cluster, and with ICEBERG_CHAOS=all.
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { expectArticlesExperiment } from '../support/lake/experiment.js';
import { openLake, spreadBy } from '../support/lake/lake.js';
import { writePlan } from '../support/plans.js';
import { DATADIRS, IS_REAL, eventually, grouped } from '../support/rig.js';
import { crash, pairOf } from '../support/runs.js';
import { heal } from './operator.js';

const ROWS = 6000;
let lake;

/** Starts an insert, and returns when its source is staged and no writer has begun. */
async function staged(name) {
  await lake.create(name, 'lake.source');
  const hold = await lake.hold('before.writeShare');
  const handle = await lake.start('icebergInsert', name, { from: 'lake.source', retries: 20 });
  await hold.reached();
  return {
    release: hold.release,
    async expectWhole() {
      await lake.resultOf(handle);
      expect(await lake.ask('totals', name, 'id')).toEqual({ rows: ROWS, distinct: ROWS });
      expect(await lake.snapshots(name)).toHaveLength(1);
    },
  };
}

async function expectResizeWaits(name, count, ...flags) {
  const insert = await staged(name);
  const resizing = lake.complete('-x', String(count), ...flags);
  const { blocker } = await eventually('the resize waits', () =>
    lake.query().then((status) => /ggflow_staging|Iceberg jobs/.test(status.blocker) && status),
  );
  expect(blocker).toMatch(/the export that staged it \(workflow |Iceberg jobs are at work/);
  await insert.release();
  await insert.expectWhole();
  // These meet the rest of the resize wherever they happen to.
  for (let round = 0; round < 3; round++) {
    const again = await lake.insert(name, { from: 'lake.source', overwrite: true, retries: 20 });
    expect(again).toMatchObject({ addedRows: ROWS, deletedRows: ROWS });
  }
  expect(await resizing).toMatchObject({ outcome: 'done' });
  expect(segmentCount(await lake.topology())).toBe(count);
  await lake.expectTidy(name);
}

(IS_REAL || process.env.ICEBERG_CHAOS === 'all' ? describe : describe.skip)('an export', () => {
  beforeAll(async () => {
    lake = await openLake(grouped(2));
    await lake.sql(`CREATE TABLE lake.source (id int, note text) ${spreadBy('id')}`);
    await lake.sql(`INSERT INTO lake.source SELECT i, md5(i::text) FROM generate_series(1, ${ROWS}) i`);
  });
  afterAll(async () => {
    // The next file expects the six segments that this one found.
    try {
      if (IS_REAL) await lake.complete('-x', '6', '-m', 'grouped', '--allow-unlogged-loss');
    } finally {
      await lake.close();
    }
  });

  test('holds a shrink up until it is done', () => expectResizeWaits('shrink', 4, '--skip-rebalance'));

  test('follows segments through a swap', async () => {
    const before = await lake.topology();
    // A swap waits for the jobs that it finds, so this one starts just after that look.
    const swap = await lake.hold('before.swapRoles');
    const { file } = await writePlan(lake, { swap: [1] });
    const swapping = lake.complete('--plan', file, '--allow-unlogged-loss');
    await swap.reached();
    const insert = await staged('swap');
    await swap.release();
    await eventually('a primary has changed', async () => {
      const now = await lake.topology();
      return now.some(({ dbid, role }) => role === 'p' && before.find((old) => old.dbid === dbid).role === 'm');
    });
    await insert.release();
    await insert.expectWhole();
    expect(await swapping).toMatchObject({ outcome: 'done' });
    await lake.expectTidy('swap');
  });

  test('holds an expand up until it is done', () =>
    expectResizeWaits('expand', 8, '--skip-rebalance', '--target-hosts', 'sdw1,sdw2,sdw3', ...DATADIRS));

  test("repeats the article's experiment on the 8 segments", () =>
    expectArticlesExperiment(lake, IS_REAL ? 1_000_000 : 10_000));

  test('follows a segment that fails over', async () => {
    const insert = await staged('failover');
    await crash(lake, (await pairOf(lake, 1)).primary);
    await insert.release();
    await insert.expectWhole();
    await heal(lake);
    await lake.expectTidy('failover');
  });
});
