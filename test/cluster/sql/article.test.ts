// The experiment of the Greengage team's article, in its own statements. Needs the extension pxf_fdw on every host.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { DATADIRS } from '../../support/rig.js';
import { SERVER, testIf } from '../../support/server.js';
import { EVENTS, eventRows, openSqlLake } from '../support/analysts.js';
import { createIcebergServer } from '../support/pxf-server.js';

const ROWS = 1_000_000;
const INSERT = 'INSERT INTO lake.events_ice_ft SELECT * FROM lake.events_ice_local';

/** Returns the plan, and the files that the insert adds. A reader meanwhile sees all of its rows or none. */
async function insert(lake) {
  const plan = (await lake.psql(`EXPLAIN (COSTS OFF) ${INSERT}`)).join('\n');
  const seen = new Set();
  const look = async () => seen.add((await lake.totals('events_ice')).rows);
  await look();
  let ended = false;
  const polling = (async () => {
    for (; !ended; await sleep(1000)) await look();
  })();
  const before = (await lake.snapshots('events_ice')).length;
  await lake.psql(INSERT).finally(() => (ended = true));
  await polling;
  await look();
  expect([...seen]).toEqual([0, ROWS]);
  expect(await lake.snapshots('events_ice')).toHaveLength(before + 1);
  expect(await lake.totals('events_ice')).toEqual({ rows: ROWS, distinct: ROWS });
  return { plan, files: await lake.files('events_ice') };
}

testIf(SERVER.isGreengage, 'only Greengage has insert_dist_by_key')(
  'a million rows from 8 segments are one snapshot of 32 files, or of 4 with insert_dist_by_key',
  async () => {
    const lake = await openSqlLake();
    try {
      await lake.complete('-x', '8', '--skip-rebalance', '-H', 'sdw1,sdw2,sdw3', ...DATADIRS);

      await createIcebergServer(lake, lake.gateway);
      await lake.create('events_ice', 'lake.shape', { partitionBy: 'subsystem_id' });
      await lake.psql(`
        CREATE FOREIGN TABLE lake.events_ice_ft (${EVENTS}) SERVER iceberg_server OPTIONS (
          catalog_impl 'org.apache.iceberg.hadoop.HadoopCatalog', warehouse_location '${lake.choice.catalog}',
          resource 'ns.events_ice', autocommit_insert 'true');
        CREATE TABLE lake.events_ice_local (${EVENTS}) DISTRIBUTED BY (event_id);
        INSERT INTO lake.events_ice_local ${eventRows(1, ROWS)}`);

      const scattered = await insert(lake);
      const writers = scattered.files.map(({ path }) => path.split('/').at(-1).slice(0, 5));
      expect([writers.length, new Set(writers).size]).toEqual([32, 8]);

      await lake.insert('events_ice', { from: 'lake.shape', overwrite: true });
      await lake.psql(
        `ALTER FOREIGN TABLE lake.events_ice_ft ALTER COLUMN subsystem_id OPTIONS (ADD insert_dist_by_key 'true')`,
      );
      const grouped = await insert(lake);
      expect(grouped.plan).toMatch(/Redistribute Motion 8:8.*\n.*Hash Key: .*subsystem_id/);
      expect(grouped.files.map(({ partition }) => partition[0]).sort()).toEqual([1, 2, 3, 4]);
    } finally {
      await lake.sql('DROP EXTENSION IF EXISTS pxf_fdw CASCADE; DROP TABLE IF EXISTS lake.events_ice_local');
      await lake.complete('-x', '6', '--skip-rebalance').finally(lake.close);
    }
  },
);
