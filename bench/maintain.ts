// A compaction beside Spark's, and how expiry and orphan removal grow with the number of files.
import { randomUUID } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { execa } from 'execa';
import { range } from '../lib/base/collections.js';
import type { Catalog } from '../lib/iceberg/catalog/catalog.js';
import { openCatalog } from '../lib/iceberg/catalog/open.js';
import { withDuck } from '../lib/iceberg/duckdb/duckdb.js';
import type { DataFile } from '../lib/iceberg/format/manifest.js';
import { currentSchema, currentSpec } from '../lib/iceberg/format/metadata.js';
import { POSITION_DELETE } from '../lib/iceberg/scan/position-deletes.js';
import type { Table } from '../lib/iceberg/table/table.js';
import { writeQuery } from '../lib/iceberg/write/query-files.js';
import { fileStore } from '../lib/iceberg/write/sink.js';
import { judge, race, type Measurement } from './meter.js';
import { append, attempt, create } from './reading-tables.js';
import { runGgflow, runSparkPeer } from './runners.js';
import { onTestbed, type Testbed } from './testbed.js';

const ROWS_PER_FILE = 1000;
const SNAPSHOTS = 20;
const WARM_UP = 'small_20';

const folderOf = ({ storage, metadata }: Table): string => storage.localPath(metadata.location)!;

/** Returns a function that puts the table back as it is now. */
async function keep(table: Table): Promise<() => Promise<unknown>> {
  const folder = folderOf(table);
  const copy = `${process.env.GGFLOW_HOME}/kept-${randomUUID()}`;
  await execa('cp', ['-al', folder, copy]);
  return async () => {
    await rm(folder, { recursive: true });
    await execa('cp', ['-al', copy, folder]);
    await execa('sync');
  };
}

/** Each data file has a position delete file for a tenth of its rows. */
async function smallFiles(catalog: Catalog, count: number): Promise<Table> {
  const name = `small_${count}`;
  let table = await create(catalog, name);
  const { fields } = currentSchema(table.metadata);
  const place = { spec: currentSpec(table.metadata), partition: [] };
  await withDuck({}, async (duck) => {
    const store = fileStore(table, attempt(), duck.scratch, { task: 0 });
    for (const snapshot of range(SNAPSHOTS)) {
      const added: DataFile[] = [];
      for (const at of range(count / SNAPSHOTS)) {
        const first = (at * SNAPSHOTS + snapshot) * ROWS_PER_FILE;
        const select = `SELECT i, TIMESTAMP '2025-09-01' + to_seconds(i), md5(i::VARCHAR), i % 4 FROM range(${first}, ${first + ROWS_PER_FILE}) t (i)`;
        const [data] = await writeQuery(
          store,
          duck,
          { fields, select, count: ROWS_PER_FILE },
          { ...place, content: 'data' },
        );
        const positions = `SELECT '${data!.path}', i FROM range(0, ${ROWS_PER_FILE}, 10) t (i)`;
        const rows = { fields: POSITION_DELETE, select: positions, count: ROWS_PER_FILE / 10 };
        added.push(
          data!,
          ...(await writeQuery(store, duck, rows, {
            ...place,
            content: 'position-deletes',
            referencedDataFile: data!.path,
          })),
        );
      }
      table = await append(catalog, name, added);
    }
  });
  return table;
}

/** So many files that only old snapshots reach, as many that are live, and as many orphans. All are empty. */
async function oldFiles(catalog: Catalog, count: number): Promise<Table> {
  const name = `old_${count}`;
  let table = await create(catalog, name);
  function newFile(batch: number): DataFile {
    const folder = `${folderOf(table)}/data/${batch}`;
    const path = `${folder}/${randomUUID()}.parquet`;
    mkdirSync(folder, { recursive: true });
    writeFileSync(path, '');
    return {
      content: 'data',
      path: `file://${path}`,
      format: 'PARQUET',
      specId: 0,
      partition: [],
      recordCount: 1,
      sizeInBytes: 1,
    };
  }
  const batches = count / 1000;
  for (const batch of range(2 * batches))
    table = await append(
      catalog,
      name,
      range(1000).map(() => newFile(batch)),
      batch === batches,
    );
  for (const at of range(count)) newFile(at % batches);
  return table;
}

async function measure(bed: Testbed): Promise<boolean> {
  const warehouse = process.env.GGFLOW_CATALOG!;
  const catalog = await openCatalog({ catalog: warehouse });
  const restoreWarmUp = await keep(await smallFiles(catalog, 20));
  const warmUp = () => restoreWarmUp().then(() => ['maintain', `bench.${WARM_UP}`, '--older-than', '0s']);

  async function compaction(count: number, withSpark: boolean) {
    const restore = await keep(await smallFiles(catalog, count));
    const name = `small_${count}`;
    const spark = () => runSparkPeer(bed, count, warehouse, 'compact', WARM_UP, name);
    const runners = {
      ggflow: () =>
        restore().then(() => runGgflow(count, ['maintain', `bench.${name}`, '--compact'], warmUp, 'compactedFiles')),
      ...(withSpark && { Spark: () => Promise.all([restore(), restoreWarmUp()]).then(spark) }),
    };
    return race('Compaction', count, runners, 'files, each with a delete file');
  }

  async function deletion(count: number): Promise<Record<'expiry' | 'orphans', Measurement>> {
    const restore = await keep(await oldFiles(catalog, count));
    const command = ['maintain', `bench.old_${count}`];
    const expiry = [...command, '--expire', '--older-than', '0s'];
    const orphans = [...command, '--remove-orphans', '--orphans-older-than', '0s', '--sole-writer'];
    const commits = count / 500;
    // Metadata files that have dropped out of the table's log of 100 are orphans too.
    const orphanFiles = count + Math.max(0, commits - 100);
    const runners = {
      expiry: () => restore().then(() => runGgflow(commits - 1, expiry, warmUp, 'expiredSnapshots')),
      orphans: () => runGgflow(orphanFiles, orphans, warmUp, 'orphanFiles'),
    };
    return race('Deletion', count, runners, 'files');
  }

  const few = await compaction(500, false);
  const { ggflow: ours, Spark } = await compaction(2000, true);
  const small = await deletion(10_000);
  const large = await deletion(100_000);
  return [
    judge("Compaction: speed, over Spark's", Spark.jobSeconds / ours.seconds, 'least', 1),
    judge('Compaction: memory for four times the files', ours.peakMb / few.ggflow.peakMb, 'most', 1.25),
    judge('Expiry: time for ten times the files', large.expiry.jobSeconds / small.expiry.jobSeconds, 'most', 10),
    judge('Orphans: time for ten times the files', large.orphans.jobSeconds / small.orphans.jobSeconds, 'most', 10),
  ].every(Boolean);
}

await onTestbed('maintain', measure);
