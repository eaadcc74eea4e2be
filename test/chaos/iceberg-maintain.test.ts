// With ICEBERG_CHAOS=all, the model runs with more seeds and kills, and every step is killed at every moment.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { removeFolder, temporaryFolder } from '../support/iceberg/services.js';
import { expectHistoryFollowsModel } from '../support/lake/history-model.js';
import { openLake } from '../support/lake/lake.js';
import { testIf } from '../support/server.js';

const IS_THOROUGH = process.env.ICEBERG_CHAOS === 'all';
const thorough = testIf(IS_THOROUGH, 'a long test, which needs ICEBERG_CHAOS=all');
let lake, folder;

const wiresFile = () => join(folder, 'wires.json');
const setWires = (wires) => writeFile(wiresFile(), JSON.stringify(wires));
const tripped = async () => JSON.parse(await readFile(wiresFile(), 'utf8')).filter((wire) => wire.tripped).length;

beforeAll(async () => {
  folder = await temporaryFolder();
  await setWires([]);
  const env = { CHAOS_TRIPWIRES: wiresFile(), NODE_OPTIONS: `--import ${new URL('./tripwire.mjs', import.meta.url)}` };
  lake = await openLake(undefined, { env });
});

afterAll(async () => {
  await lake.close();
  await removeFolder(folder);
});

const SEEDS = range(IS_THOROUGH ? 6 : 2).map((at) => [at + 1, 1 + (at % 2)]);

test.each(SEEDS)(
  "every snapshot has the model's rows, through maintenance and kills (seed %i, version %i)",
  async (seed, formatVersion) => {
    const effort = IS_THOROUGH ? { length: 24, killEvery: 2 } : { length: 10, killEvery: 3 };
    const kills = await expectHistoryFollowsModel(lake, { formatVersion, seed, ...effort, setWires, tripped });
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
  const wires = Object.entries(STEPS).map(([activity, delayMs]) => ({ activity, moment, delayMs, signal: 'SIGKILL' }));
  await setWires(wires);
  await lake.succeed('iceberg', 'maintain', `ns.${moment}`, '--older-than', '0s', '--worker-timeout', '3');
  expect(await tripped()).toBe(wires.length);
  expect(await lake.ask('totals', moment, 'id')).toEqual({ rows: 3000, distinct: 3000 });
  expect([(await lake.snapshots(moment)).length, (await lake.files(moment)).length]).toEqual([1, 8]);
  await lake.expectTidy(moment);
});
