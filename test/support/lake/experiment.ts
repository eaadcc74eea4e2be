import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { eventually } from '../rig.js';
import { spreadBy } from './lake.js';

/** The experiment of the Greengage team's article, which needs a cluster of 8 segments. */
export async function expectArticlesExperiment(lake, rows) {
  await lake.sql(`CREATE TABLE lake.events (event_id int, event_ts timestamptz, event_details text, subsystem_id int)
                    ${spreadBy('event_id')}`);
  await lake.sql(`INSERT INTO lake.events SELECT i, timestamptz '2025-09-01 00:00Z' + i * interval '7 seconds', 'event ' || i, i % 4 + 1
                    FROM generate_series(1, ${rows}) i`);
  for (const name of ['scattered', 'grouped'])
    await lake.succeed('iceberg', 'create', `ns.${name}`, '--like', 'lake.events', '--partition-by', 'subsystem_id');

  const grouped = JSON.parse(await lake.succeed('iceberg', 'insert', 'ns.grouped', '--from', 'lake.events', '--json'));
  expect(grouped).toMatchObject({ outcome: 'committed', addedRows: rows, addedFiles: 4 });
  expect((await lake.files('grouped')).map(({ partition }) => partition[0]).sort()).toEqual([1, 2, 3, 4]);

  const hold = await lake.hold('before.writeShare.5');
  const handle = await lake.start('icebergInsert', 'scattered', { from: 'lake.events', distBy: 'none' });
  const seen = new Set();
  let ended = false;
  const look = async () => seen.add((await lake.ask('totals', 'scattered', 'event_id')).rows);
  const polling = (async () => {
    while (!ended) await Promise.all([look(), sleep(100)]);
    await look();
  })();
  await eventually('7 segments are done', async () => (await handle.query('status')).writersDone === 7);
  await sleep(500);
  expect([...seen]).toEqual([0]);
  await hold.release();
  await lake.resultOf(handle).finally(() => (ended = true));
  await polling;
  expect([...seen]).toEqual([0, rows]);

  const writers = (await lake.files('scattered')).map(({ path }) => Number(path.split('/').at(-1).slice(0, 5)));
  expect([writers.length, new Set(writers).size]).toEqual([32, 8]);
  for (const name of ['scattered', 'grouped']) {
    expect(await lake.snapshots(name)).toHaveLength(1);
    expect(await lake.ask('totals', name, 'event_id')).toEqual({ rows, distinct: rows });
    await lake.expectTidy(name);
  }
}
