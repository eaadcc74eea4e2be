// With ICEBERG_CHAOS=all, the model runs with more seeds and kills, and every step is killed at every moment.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { expectHistoryFollowsModel } from '../support/lake/history-model.js';
import { IS_THOROUGH, killsOf, openWiredLake, thorough } from './wires.js';

let lake;

beforeAll(async () => {
  lake = await openWiredLake();
});

afterAll(() => lake.close());

const SEEDS = range(IS_THOROUGH ? 6 : 2).map((at) => [at + 1, 1 + (at % 2)]);

test.each(SEEDS)(
  "every snapshot has the model's rows, through maintenance and kills (seed %i, version %i)",
  async (seed, formatVersion) => {
    const effort = IS_THOROUGH ? { length: 24, killEvery: 2 } : { length: 10, killEvery: 3 };
    const kills = await expectHistoryFollowsModel(lake, { formatVersion, seed, ...effort });
    expect(kills).toBeGreaterThan(0);
  },
);

/** Each step, and how many milliseconds into it a kill finds it at work. */
const STEPS = {
  planCompaction: 40,
  rewriteFiles: 150,
  commitCompaction: 50,
  settleExport: 25,
  planManifests: 25,
  commitManifests: 30,
  expireSnapshots: 60,
  deleteExpiredFiles: 35,
  removeOrphans: 25,
};

thorough.each(['during', 'after'])('maintenance survives kill -9 %s every step', async (moment) => {
  const query = 'SELECT i AS id, 1 AS version FROM generate_series(1, 3000) i';
  await lake.sql(`CREATE VIEW lake.${moment} AS ${query}`);
  await lake.create(moment, `lake.${moment}`, { key: 'id', partitionBy: 'bucket(8, id)' });
  await lake.insert(moment, { query });
  await lake.merge(moment, { query: `SELECT id, 2 AS version FROM lake.${moment} WHERE id % 3 = 0` });
  const wires = killsOf(STEPS, moment);
  await lake.setWires(wires);
  await lake.succeed('iceberg', 'maintain', `ns.${moment}`, '--older-than', '0s', '--worker-timeout', '3');
  expect(await lake.tripped()).toBe(wires.length);
  expect(await lake.ask('totals', moment, 'id')).toEqual({ rows: 3000, distinct: 3000 });
  expect([(await lake.snapshots(moment)).length, (await lake.files(moment)).length]).toEqual([1, 8]);
  await lake.expectTidy(moment);
});
