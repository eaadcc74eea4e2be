// The commit of a sync: all tables in one transaction where the catalog can do that, and else one by one.
import pMap from 'p-map';
import { batchesOf, sum } from '../../base/collections.js';
import { Refusal, messageOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { TABLES_AT_ONCE } from '../../iceberg/catalog/pointer.js';
import { CommitUnknown } from '../../iceberg/format/errors.js';
import { saveMirrors } from '../../ledger/sync.js';
import { readUses } from '../maintain/in-use.js';
import { unlessStale } from '../merge/search.js';
import { retryingConflicts } from '../once/commit-once.js';
import type { ChangedValues } from '../types/unfit.js';
import { readDifferences } from './compare.js';
import { unlessTableStops, type SyncJob } from './job.js';
import { readPlans, readWritten, type TablePlan } from './plan.js';
import { prepareTable, type CommitContext, type PreparedTable } from './table-commit.js';
import { tagAt } from './tags.js';
import { retireVanished } from './vanished.js';

export interface TableReport {
  readonly table: string;
  readonly source: string;
  readonly leaves: number;
  readonly leavesRead: number;
  /** What was done to its definition, such as `created`. */
  readonly changes: readonly string[];
  /** A dry run has none of these. The snapshot is unset if the table's rows were the same. */
  readonly snapshotId?: string;
  readonly rowsRead?: number;
  readonly addedRows?: number;
  readonly deletedRows?: number;
  readonly changedValues?: readonly ChangedValues[];
}

export interface SyncReport {
  /** Unset in a dry run. */
  readonly tag?: string;
  /** Whether all tables were committed in one transaction. */
  readonly atomic?: boolean;
  readonly tablesSynced: number;
  readonly tablesChanged: number;
  readonly leavesRead: number;
  readonly rowsRead?: number;
  readonly addedRows?: number;
  readonly deletedRows?: number;
  /** The first 500 that were read or changed. */
  readonly tables: readonly TableReport[];
  readonly droppedTables: readonly string[];
  readonly warnings: readonly string[];
}

export const MOST_REPORTS = 500;
/** Tables that are committed one by one are recorded so many at a time. */
const RECORDED_AT_ONCE = 100;

/** All or none. Undefined if some table's rows must be compared again. */
function commitGroup(context: CommitContext, job: SyncJob, plans: readonly TablePlan[]) {
  const { catalog, ledger } = context;
  return unlessStale(
    retryingConflicts(async () => {
      const prepared: PreparedTable[] = [];
      async function prepare(plan: TablePlan): Promise<void> {
        const table = await unlessTableStops(ledger, job, plan.table, () => prepareTable(context, plan));
        if (table) prepared.push(table);
      }
      try {
        // Each must have ended before any is retracted.
        await pMap(plans, prepare, { ...TABLES_AT_ONCE, stopOnError: false }).catch((error: AggregateError) => {
          throw error.errors[0];
        });
        const [first, ...more] = prepared.filter(({ updates }) => updates.length > 0);
        if (more.length > 0) await catalog.commitTogether!([first!, ...more]);
        else if (first) await catalog.commit(first.name, first.requirements, first.updates);
      } catch (error) {
        if (!(error instanceof CommitUnknown)) for (const { begun } of prepared) await begun?.retract();
        throw error;
      }
      for (const { begun } of prepared) await begun?.confirm();
      return prepared;
    }),
  );
}

function reportOf({ plan, receipt }: PreparedTable): TableReport {
  const { table, source, leaves, changes } = plan;
  const { snapshotId, addedRows, deletedRows, changedValues } = receipt;
  const copies = leaves.flatMap(({ copy }) => copy ?? []);
  const read = { leaves: leaves.length, leavesRead: copies.length, rowsRead: sum(copies.map(({ rows }) => rows)) };
  return { table, source: source.sql, ...read, changes, snapshotId, addedRows, deletedRows, changedValues };
}

/** Safe to repeat. Undefined if some tables' rows must be compared again first. */
export async function commitSync(
  cluster: Cluster,
  job: SyncJob,
  round: number,
  time: string,
): Promise<SyncReport | undefined> {
  const ledger = await cluster.connect();
  const plans = await readPlans(ledger, job, { round });
  // Where nothing has changed, the last tag shows this moment too.
  const lastTag = plans.every((plan) => plan.lastTag === plans[0]!.lastTag) ? plans[0]?.lastTag : undefined;
  const inUse = new Set(lastTag ? [] : (await readUses(cluster)).map(({ ref }) => ref));
  const tagging = { tag: lastTag ?? tagAt(time), keepTags: job.keepTags, inUse };
  const notes = { written: await readWritten(ledger, job), differences: await readDifferences(ledger, job) };
  const warnings: string[] = [];
  const landed: PreparedTable[] = [];

  async function record(tables: readonly PreparedTable[]): Promise<void> {
    await saveMirrors(ledger, job.database, new Map(tables.map(({ plan, mirror }) => [plan.identity, mirror])));
    for (const table of tables) landed.push(table);
  }

  /** False if a comparison is stale. */
  async function commitOneByOne(context: CommitContext): Promise<boolean> {
    let isFresh = true;
    async function commitAlone(plan: TablePlan): Promise<PreparedTable[]> {
      const commit = async (): Promise<PreparedTable[]> => {
        const tables = await commitGroup(context, job, [plan]);
        isFresh &&= tables !== undefined;
        return tables ?? [];
      };
      return (await unlessTableStops(ledger, job, plan.table, commit)) ?? [];
    }
    for (const batch of batchesOf(plans, RECORDED_AT_ONCE))
      await record((await pMap(batch, commitAlone, TABLES_AT_ONCE)).flat());
    return isFresh;
  }

  return withCatalog(job, async (catalog) => {
    const context = { catalog, ledger, tagging, ...notes };
    let atomic = catalog.commitTogether !== undefined;
    const together = atomic
      ? await commitGroup(context, job, plans).catch((error: unknown) => {
          if (!(error instanceof Refusal)) throw error;
          warnings.push(`${messageOf(error)} So the tables were committed one by one.`);
          atomic = false;
        })
      : undefined;
    if (together) await record(together);
    else if (atomic || !(await commitOneByOne(context))) return undefined;

    const droppedTables = await retireVanished(catalog, ledger, job, round, (warning) => warnings.push(warning));
    const reports = landed.map(reportOf).sort((left, right) => (left.table < right.table ? -1 : 1));
    const total = (key: 'leavesRead' | 'rowsRead' | 'addedRows' | 'deletedRows'): number =>
      sum(reports.map((each) => each[key]!));
    const told = reports.filter(
      ({ leavesRead, snapshotId, changes }) => leavesRead > 0 || snapshotId || changes.length > 0,
    );
    return {
      tag: tagging.tag,
      atomic,
      tablesSynced: reports.length,
      tablesChanged: reports.filter(({ snapshotId }) => snapshotId).length,
      leavesRead: total('leavesRead'),
      rowsRead: total('rowsRead'),
      addedRows: total('addedRows'),
      deletedRows: total('deletedRows'),
      tables: told.slice(0, MOST_REPORTS),
      droppedTables: droppedTables.slice(0, MOST_REPORTS),
      warnings,
    };
  });
}
