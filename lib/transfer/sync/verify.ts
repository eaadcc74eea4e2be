// --verify: every leaf has been read, whatever its evidence said. Those rows must be the ones that the tag shows.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import { currentSchema, snapshotOfRef } from '../../iceberg/format/metadata.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import { saveMirrors } from '../../ledger/sync.js';
import { digestSql, tasksOf } from '../merge/unchanged.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { mirroredFields } from './compare.js';
import { unlessTableStops, type SyncRun } from './job.js';
import type { Mirror } from './mirror.js';
import { readNewFiles, readPlans, readWritten, type TablePart, type TablePlan, type WrittenShares } from './plan.js';

async function checksums({ signal }: Cluster, plan: TablePlan, written: WrittenShares, tag: string): Promise<string[]> {
  const table = await loadJobTable(plan.job!);
  const { metadata } = table;
  const view = { schema: currentSchema(metadata), columns: mirroredFields(metadata, plan), filter: TRUE };
  const source = tasksOf((await readNewFiles(table, plan, written)).all);
  const { tasks } = await planScan(table, { snapshot: snapshotOfRef(metadata, tag), filter: TRUE }, { signal });
  return withDuck({ signal }, async (duck) => {
    const reader = new RowReader(duck, table, view, signal);
    async function checksumOf(files: readonly FileTask[]): Promise<string> {
      let count = 0n;
      let total = 0n;
      const share = `('0x' || left(${digestSql(view.columns)}, 16))::UBIGINT`;
      await reader.forEachQuery(
        files.map((task) => ({ task })),
        async (rows) => {
          const found = await duck.connection.runAndReadAll(
            `SELECT count(*), coalesce(sum(${share}), 0)::HUGEINT FROM (${rows})`,
          );
          const [more, added] = found.getRows()[0] as [bigint, bigint];
          count += more;
          total += added;
        },
      );
      return `${count} rows with checksum ${BigInt.asUintN(64, total).toString(16)}`;
    }
    return [await checksumOf(source), await checksumOf(tasks)];
  });
}

export async function verifyTables(cluster: Cluster, run: SyncRun, part: TablePart, tag: string): Promise<void> {
  const { session: ledger } = cluster;
  const written = await readWritten(ledger, run);
  for (const plan of await readPlans(ledger, run, part)) {
    await unlessTableStops(ledger, run, plan.table, async () => {
      const [expected, found] = await checksums(cluster, plan, written, tag);
      if (expected === found) return;
      const { table, source, columns, specId } = plan;
      const doubted: Mirror = { table, source, columns, specId, tag, leaves: [] };
      await saveMirrors(ledger, run.database, new Map([[plan.identity, doubted]]));
      throw new Refusal(`It has ${found}, and its source ${expected}. The next sync writes it anew.`);
    });
  }
}
