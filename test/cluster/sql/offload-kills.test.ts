// A reader polls while the worker is killed at each step of an offload and of a recall, and while the cluster is resized.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { removeFolder, temporaryFolder } from '../../support/iceberg/services.js';
import { DATADIRS } from '../../support/rig.js';
import { openSqlLake } from '../support/analysts.js';
import { tiersOf } from '../support/tiers.js';

/** Each step, and how many milliseconds into it a kill finds it at work. */
const OFFLOAD = {
  ...{ openOffload: 200, beginDeparture: 150, stageExport: 200, writeShare: 100, commitExport: 60 },
  ...{ readBack: 300, exchangeLeaf: 200, settlePiece: 150 },
};
const RECALL = { openRecall: 100, beginArrival: 100, copyBack: 400, exchangeBack: 200, settlePiece: 150 };
let lake, tiers, folder;

const wiresFile = () => join(folder, 'wires.json');

beforeAll(async () => {
  folder = await temporaryFolder();
  await writeFile(wiresFile(), '[]');
  const tripwire = new URL('../../chaos/tripwire.mjs', import.meta.url);
  lake = await openSqlLake({ CHAOS_TRIPWIRES: wiresFile(), NODE_OPTIONS: `--import ${tripwire}` });
  tiers = tiersOf(lake);
});
afterAll(async () => {
  await lake.close();
  await removeFolder(folder);
});

async function withKills(steps, moment, work) {
  const wires = Object.entries(steps).map(([activity, delayMs]) => ({ activity, moment, delayMs, signal: 'SIGKILL' }));
  await writeFile(wiresFile(), JSON.stringify(wires));
  const result = await work('--worker-timeout', '3');
  expect(JSON.parse(await readFile(wiresFile(), 'utf8')).filter(({ tripped }) => !tripped)).toEqual([]);
  return result;
}

test.each([
  ['leaves', 'during'],
  ['leaves', 'after'],
  ['view', 'after'],
])("a reader's checksum stays the same (%s, killed %s each step)", async (way, moment) => {
  const name = `${way}_${moment}`;
  await tiers.create(name, { storage: moment === 'after' ? 'WITH (appendonly = true)' : '' });
  const checksum = await tiers.checksum(`lake.${name}`);
  const flags = way === 'view' ? ['--view', 'lake.everything'] : [];
  if (way === 'view') await tiers.offload(name, '--before', '2024-02-01', ...flags);

  const seen = await tiers.withReader(flags[1] ?? `lake.${name}`, async () => {
    await withKills(OFFLOAD, moment, (...more) => tiers.offload(name, '--before', '2024-03-01', ...flags, ...more));
    expect(await tiers.archivedRows(name)).toBe(6000);
    await tiers.expectTidy(name, 2);
    expect(await withKills(RECALL, moment, (...more) => tiers.recall(name, '2024-01-01', ...more))).toMatchObject({
      rows: 6000,
    });
  });
  expect([seen, await tiers.checksum(`lake.${name}`), await tiers.archivedRows(name)]).toEqual([
    [checksum],
    checksum,
    0,
  ]);
  await tiers.expectTidy(name, 0);
});

test('offloaded tables survive a shrink and an expand, and are recalled at either size', async () => {
  await tiers.create('sales', { storage: 'WITH (appendonly = true, orientation = column)' });
  await tiers.create('viewed');
  const checksum = await tiers.checksum('lake.sales');
  await tiers.offload('sales', '--before', '2024-04-01');
  await tiers.offload('viewed', '--before', '2024-03-01', '--view', 'lake.all_viewed');
  for (const [since, count, ...flags] of [
    ['2024-03-01', 4],
    ['2024-02-01', 6, '--target-hosts', 'sdw1,sdw2,sdw3', ...DATADIRS],
  ]) {
    expect((await lake.complete('-x', String(count), '--skip-rebalance', ...flags)).outcome).toBe('done');
    const checksums = () => Promise.all(['lake.sales', 'lake.all_viewed'].map(tiers.checksum));
    expect(await checksums()).toEqual([checksum, checksum]);
    const { tag } = JSON.parse(
      await lake.succeed('iceberg', 'sync', 'mirror', '--from', 'lake.sales', '--verify', '--json'),
    );
    expect(
      await lake.witness.ask('rows', await lake.catalog.loadTable({ namespace: ['mirror'], name: 'sales' }), tag),
    ).toHaveLength(12_100);
    expect((await tiers.recall('sales', since)).leaves).toHaveLength(1);
    await tiers.recall('viewed', since);
    expect(await checksums()).toEqual([checksum, checksum]);
    expect(await lake.value(`SELECT count(DISTINCT gp_segment_id)::int FROM lake.sales WHERE day = '${since}'`)).toBe(
      count,
    );
    expect(await lake.value('SELECT count(*)::int FROM lake.sales a JOIN lake.all_viewed b USING (id)')).toBe(12_100);
  }
});
