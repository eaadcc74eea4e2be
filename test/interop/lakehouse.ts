// HDFS, a Hive Metastore and Spark.
// To keep them between runs, start Hadoop.java and Spark.java, and name a file of their merged JSON in LAKEHOUSE.
import { readFile } from 'node:fs/promises';
import { hiveCatalog } from '../../lib/iceberg/catalog/hive/catalog.js';
import { removeFolder, temporaryFolder } from '../support/iceberg/services.js';
import { jsonLines } from '../support/iceberg/tables.js';
import { post, startJava } from './java.js';

async function startServers(folder) {
  if (process.env.LAKEHOUSE) return JSON.parse(await readFile(process.env.LAKEHOUSE, 'utf8'));
  const hadoop = await startJava('hadoop', 'hadoop/Hadoop', folder);
  const spark = await startJava('spark', 'spark/Spark', folder, JSON.stringify(hadoop.site));
  return { ...hadoop, ...spark, stop: () => Promise.all([hadoop.stop(), spark.stop()]) };
}

export async function startLakehouse() {
  const folder = await temporaryFolder();
  const house = await startServers(folder);
  /** Runs statements in turn, and returns the rows of the last. */
  async function spark(...statements) {
    let text;
    for (const sql of statements) text = await post(house.sql, sql);
    return jsonLines(text);
  }
  const properties = { 'hdfs.url': house.nameNodes.join(',') };
  return {
    ...house,
    folder,
    properties,
    spark,
    hive: (more = {}, uri = house.metastore) => hiveCatalog('hive', uri, { ...properties, ...more }),
    failover: () => post(`${house.control}/failover`),
    startHttpFs: () => post(`${house.control}/httpfs`),
    startHive4: (postgres) => post(`${house.control}/hive`, `jdbc:postgresql://127.0.0.1:${postgres.port}/postgres`),
    /** Spark has the catalog `hive` from the start. */
    addCatalog: (name, settings) =>
      spark(
        `SET spark.sql.catalog.${name} = org.apache.iceberg.spark.SparkCatalog`,
        ...Object.entries({ ...settings, 'cache-enabled': false }).map(
          ([key, value]) => `SET \`spark.sql.catalog.${name}.${key}\` = ${value}`,
        ),
      ),
    async stop() {
      await house.stop?.();
      await removeFolder(folder);
    },
  };
}
