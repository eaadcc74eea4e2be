// Following rows: which of a table's rows are those that a filter matched at an earlier snapshot, the base.
//
// A delete from SQL is published some time after its statement. It must remove the rows that were there then, wherever
// they are now, and none that came later, even if the values are the same. So the snapshots since the base are walked,
// oldest first, and each data file is kept in one of three classes:
//
//   whole   All its matching rows are reached. These are the base's files, and the new files of the transactions that
//           had committed before the delete, and were published after the base.
//   listed  Just the rows in the table `followed` are reached.
//   other   None is.
//
// A snapshot that removes a file with reached rows may have copied them, as a compaction or a copy-on-write change does.
// Rows have no identity, so a copy is known by its values, and equal rows pair off one for one. But an equal row may also
// be a new one, from an overwrite. Our own snapshots say which it is, as do a `replace` and an overwrite of partitions.
// Any other engine's `overwrite` may be either. A guess could lose rows or keep deleted ones, so a person is asked.
//
// The walk needs every snapshot since the base. Our expiry keeps them: see lib/transfer/maintain/in-use.ts.
import { entryOf } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { numberFrom, type Duck } from '../../iceberg/duckdb/duckdb.js';
import type { Predicate } from '../../iceberg/expression/predicate.js';
import { ancestorsOf, currentSchema, type Snapshot } from '../../iceberg/format/metadata.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import { gridLine } from '../../iceberg/scan/lines.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { Table } from '../../iceberg/table/table.js';
import { choiceProperty } from '../../iceberg/write/settings.js';
import { attemptOf } from '../../iceberg/write/staged-files.js';
import { SUMMARY } from '../once/receipt.js';

/** The rows that a delete is for. */
export interface Reach {
  readonly filter: Predicate;
  /** Unset if the branch had no snapshot. */
  readonly baseSnapshotId?: string;
  /** Of the transactions that had committed, and were not yet published. */
  readonly earlierSnapshotIds: readonly string[];
}

/** Where those rows are, by the paths of data files. */
export interface ReachedRows {
  readonly filter: Predicate;
  readonly whole: ReadonlySet<string>;
  /** A query of each file's reached positions. */
  readonly listed: ReadonlyMap<string, string>;
}

export interface Searching {
  readonly duck: Duck;
  readonly table: Table;
  readonly signal: AbortSignal;
}

/** Followed by a snapshot id, a table property by which a person says what that snapshot did. */
const REWRITE_PROPERTY = 'ggflow.rewrite.';

const idOf = (snapshot: Snapshot): string => String(snapshot['snapshot-id']);

/** The base, and the later snapshots up to `head`, oldest first. */
function historySince({ metadata }: Table, head: Snapshot | undefined, { baseSnapshotId }: Reach) {
  const history = ancestorsOf(metadata, head?.['snapshot-id']).reverse();
  const start = history.findIndex((snapshot) => idOf(snapshot) === baseSnapshotId);
  if (start >= 0) return { base: history[start], later: history.slice(start + 1) };
  if (baseSnapshotId === undefined && history[0]?.['parent-snapshot-id'] === undefined) return { later: history };
  throw new Refusal(
    'The branch has been rolled back since the delete, or its snapshots have expired, so the rows to delete are not known. ' +
      'Give the transaction up with ggflow.abandon, and run it again.',
  );
}

/** Those of a snapshot's new files that may hold copies of the rows that it removed. */
function copiesAmong({ metadata }: Table, snapshot: Snapshot, added: readonly FileTask[]) {
  const { summary = {} } = snapshot;
  if (summary.operation === 'replace') return { copies: added, isCertain: true };
  if (summary[SUMMARY.requestId] !== undefined) {
    const attempt = summary[SUMMARY.carryingAttempt];
    const copies = added.filter(({ file }) => attempt === undefined || attemptOf(file.path) === attempt);
    return { copies: summary[SUMMARY.carriedRows] ? copies : [], isCertain: true };
  }
  if (summary['replace-partitions'] === 'true') return { copies: [], isCertain: true };
  const stated = choiceProperty(metadata.properties, REWRITE_PROPERTY + idOf(snapshot), ['copies', 'new']);
  return { copies: stated === 'new' ? [] : added, isCertain: stated !== undefined };
}

const unknownRewrite = (snapshot: Snapshot): Refusal =>
  new Refusal(
    `Since the delete, another engine's snapshot ${idOf(snapshot)} has replaced some of its rows by equal ones. ` +
      `Set the table's property ${REWRITE_PROPERTY}${idOf(snapshot)} to copies if they are to be deleted, as after an ` +
      'UPDATE, DELETE or MERGE of other rows, or to new if they are to stay, as after an INSERT OVERWRITE.',
  );

/** Of the `kept` equal rows, as many are taken for later ones as were removed unreached. The rest are the copies. */
const PAIR_OFF = `
  INSERT INTO followed
  SELECT file, pos FROM digests JOIN (
    SELECT digest, count(*) FILTER (side = 'reached') AS reached, count(*) FILTER (side = 'other') AS other,
           count(*) FILTER (side = 'added') AS kept
      FROM digests GROUP BY digest HAVING reached > 0) USING (digest)
   WHERE side = 'added'
  QUALIFY row_number() OVER (PARTITION BY digest ORDER BY file, pos) <= least(reached, kept - other)`;

/** Gives a function that follows the rows of one reach after another, up to `head`. */
export function rowFollower({ duck, table, signal }: Searching, head: Snapshot | undefined) {
  const { connection } = duck;
  const schema = currentSchema(table.metadata);
  let filesNumbered = 0;

  return async (reach: Reach): Promise<ReachedRows> => {
    const { filter, baseSnapshotId, earlierSnapshotIds } = reach;
    const whole = new Set<string>();
    const listed = new Map<string, string>();
    if (baseSnapshotId === undefined && earlierSnapshotIds.length === 0) return { filter, whole, listed };

    const tasksAt = async (snapshot?: Snapshot) => (await planScan(table, { snapshot, filter }, { signal })).tasks;

    function sideOf({ file: { path } }: FileTask): string {
      if (whole.has(path)) return `'reached'`;
      return listed.has(path) ? `if(pos IN (${listed.get(path)}), 'reached', 'other')` : `'other'`;
    }

    /** Returns whether any reached row has a copy. */
    async function listCopies(removed: readonly FileTask[], copies: readonly FileTask[]): Promise<boolean> {
      checkReadable([...removed, ...copies]);
      await connection.run(`CREATE TABLE IF NOT EXISTS followed (file INTEGER, pos BIGINT);
                            CREATE OR REPLACE TABLE digests (side VARCHAR, file INTEGER, pos BIGINT, digest BLOB)`);
      const reader = new RowReader(duck, table, { schema, columns: schema.fields, filter }, signal);
      // Of the text, since DuckDB's own equality takes -0 for 0.
      const digest = `unhex(sha256(${gridLine(schema.fields)}))`;
      const addDigests = (task: FileTask, side: string, file: number | null): Promise<void> =>
        reader.forEachQuery([{ task }], (rows) =>
          connection.run(`INSERT INTO digests SELECT ${side}, ${file}, pos, ${digest} FROM (${rows})`),
        );
      const numbers = new Map<string, number>();
      for (const task of removed) await addDigests(task, sideOf(task), null);
      for (const task of copies) {
        const file = entryOf(numbers, task.file.path, () => filesNumbered++);
        await addDigests(task, `'added'`, file);
      }
      await reader.close();
      await connection.run(`${PAIR_OFF}; DROP TABLE digests`);
      let hasCopies = false;
      for (const [path, file] of numbers) {
        if ((await numberFrom(duck, `SELECT count(*) FROM followed WHERE file = ${file}`)) === 0) continue;
        listed.set(path, `SELECT pos FROM followed WHERE file = ${file}`);
        hasCopies = true;
      }
      return hasCopies;
    }

    async function pass(parent: Snapshot | undefined, snapshot: Snapshot): Promise<void> {
      const isEarlier = earlierSnapshotIds.includes(idOf(snapshot));
      if (snapshot.summary?.operation === 'append' && !isEarlier) return;
      const before = await tasksAt(parent);
      const after = await tasksAt(snapshot);
      const removed = without(before, after);
      const added = without(after, before);
      const { copies, isCertain } = copiesAmong(table, snapshot, added);
      const losesRows = removed.some(({ file }) => whole.has(file.path) || listed.has(file.path));
      const hasCopies = losesRows && copies.length > 0 && (await listCopies(removed, copies));
      if (hasCopies && !isCertain) throw unknownRewrite(snapshot);
      for (const { file } of removed) {
        whole.delete(file.path);
        listed.delete(file.path);
      }
      if (isEarlier) for (const { file } of without(added, copies)) whole.add(file.path);
    }

    const { base, later } = historySince(table, head, reach);
    for (const { file } of await tasksAt(base)) whole.add(file.path);
    for (const [at, snapshot] of later.entries()) await pass(later[at - 1] ?? base, snapshot);
    return { filter, whole, listed };
  };
}

function without(tasks: readonly FileTask[], others: readonly FileTask[]): FileTask[] {
  const paths = new Set(others.map(({ file }) => file.path));
  return tasks.filter(({ file }) => !paths.has(file.path));
}
