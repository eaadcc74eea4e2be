import { existsSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { startLakehouse } from '../../interop/lakehouse.js';
import { EVENTS, eventRows, openSqlLake } from '../support/analysts.js';
import { createIcebergServer } from '../support/pxf-server.js';

const hasJars = ['spark', 'hadoop'].every((jars) =>
  existsSync(new URL(`../../../.tools/${jars}/fetched`, import.meta.url)),
);

(hasJars ? test : test.skip)(
  "the article's statements run on Hive and HDFS (needs the jars of make test-interop)",
  async () => {
    const house = await startLakehouse();
    process.env.GGFLOW_HDFS_URL = house.properties['hdfs.url'];
    const lake = await openSqlLake({ GGFLOW_CATALOG: house.metastore, GGFLOW_HDFS_URL: process.env.GGFLOW_HDFS_URL });
    try {
      await house.spark(
        'CREATE NAMESPACE IF NOT EXISTS hive.ggdb',
        `CREATE TABLE hive.ggdb.events_ice (event_id INT, event_ts TIMESTAMP_NTZ, event_details STRING, subsystem_id INT)
         USING iceberg PARTITIONED BY (months(event_ts), subsystem_id)`,
        `INSERT INTO hive.ggdb.events_ice VALUES (0, TIMESTAMP_NTZ '2025-08-01 10:00', 'from Spark', 1)`,
      );
      await lake.succeed(
        'iceberg',
        'attach',
        'ggdb.events_ice',
        '--as',
        'lake.events_ice',
        '--gateway',
        lake.gateway.address,
      );
      await createIcebergServer(lake, lake.gateway);
      const printed = await lake.psql(`
      CREATE FOREIGN TABLE lake.events_ice_ft (${EVENTS}) SERVER iceberg_server OPTIONS (
        catalog_impl 'org.apache.iceberg.hive.HiveCatalog', catalog_uri '${house.metastore}',
        warehouse_location '/test-warehouse', resource 'ggdb.events_ice');
      BEGIN; INSERT INTO lake.events_ice ${eventRows(1, 50)}; ROLLBACK;
      INSERT INTO lake.events_ice ${eventRows(1, 1000)}; SELECT ggflow.wait();
      ALTER FOREIGN TABLE lake.events_ice_ft OPTIONS (autocommit_insert 'true');
      INSERT INTO lake.events_ice_ft ${eventRows(1001, 2000)};
      SELECT count(*) FROM lake.events_ice;
      SET TimeZone = 'Asia/Kolkata'; SELECT event_ts, event_details FROM lake.events_ice_ft WHERE event_ts < '2025-08-01 15:31'`);
      expect(printed).toEqual(['2001', '2025-08-01 15:30:00+05:30|from Spark']);
      const counts = 'SELECT count(DISTINCT event_id) AS ids, count(*) AS n FROM hive.ggdb.events_ice';
      expect(await house.spark(counts)).toEqual([{ ids: 2001, n: 2001 }]);
      expect(await house.spark('SELECT count(*) AS n FROM hive.ggdb.events_ice.snapshots')).toEqual([{ n: 3 }]);
    } finally {
      await lake.sql('DROP EXTENSION IF EXISTS pxf_fdw CASCADE').finally(lake.close).finally(house.stop);
    }
  },
);
