// One reader's work: its fragments, copied into a staging table that exists only once it is complete.
import { Refusal } from '../../base/errors.js';
import { counted } from '../../base/phrases.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { hasStagingTable, stagingTable } from '../../greengage/staging/staging-table.js';
import { withChangedRows, type ChangedRows } from '../../iceberg/scan/changed-rows.js';
import { sharesOf, type Fragment, type ReaderShare } from '../../iceberg/scan/fragments.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { readRequest } from '../../ledger/requests.js';
import { escapeLiteral, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { connectSource } from '../once/login.js';
import { cellsLine } from '../types/copy-sql.js';
import type { ChangedValues } from '../types/unfit.js';
import { lineUnder, type LoadSource } from './characters.js';
import { copyIn, type CopySource } from './copy-in.js';
import { columnsOf, columnsSql, keyFields } from './destination.js';
import { destinationColumns, digestOf, openPinnedTable, planFiles, type Leftovers, type LoadJob } from './job.js';

/** Spreads a staging table over the segments. */
const ROUTE = 'ggflow_route';

export const partName = ({ token, claim }: Leftovers, part: number): string =>
  `load_${token}_${claim.generation}_${part}`;

/** Has the keys of the rows to delete. A job that compares rows stages it, unless there is no key. */
export const removedKeysName = (job: LoadJob): string => partName(job, job.parts);

/** The start of the session tag of every reader of a request. */
export const readersTag = ({ token }: Leftovers): string => `load ${token}`;

export const takenOver = ({ id }: LoadJob['claim']): Refusal =>
  new Refusal(`Request "${id}" was cancelled, or taken over by a later run. This run changed nothing.`);

/** A worker takes several parts of one load, and plans it once for all of them. */
let planned: { key: string; shares: WeakRef<ReaderShare[]> } | undefined;

export async function sharesFor(job: LoadJob, table: Table, view: View, signal: AbortSignal): Promise<ReaderShare[]> {
  const key = JSON.stringify(job);
  const kept = planned?.key === key ? planned.shares.deref() : undefined;
  if (kept) return kept;
  const shares = sharesOf((await planFiles(table, view, job.start, signal)).added, job.parallel);
  if (digestOf(shares) !== job.digest)
    throw new Refusal('Two workers divided the load differently. Run the same release of ggflow on all of them.');
  planned = { key, shares: new WeakRef(shares) };
  return shares;
}

export const queriesOf =
  (table: Table, fragments: readonly Fragment[], signal: AbortSignal): LoadSource['queries'] =>
  (duck, view) =>
    new RowReader(duck, table, view, signal).queries(fragments);

/** The keys of the removed rows, as rows of their own. Without a key there must be none. */
function removedKeys(job: LoadJob, source: LoadSource, removed: ChangedRows['removed']): CopySource | undefined {
  const { view } = source;
  const key = keyFields(view, job.key);
  if (key.length === 0) {
    if (removed.count === 0) return undefined;
    const lack = view.schema['identifier-field-ids']?.length
      ? '--select leaves out an identifier field'
      : 'it has no identifier fields';
    throw new Refusal(
      `${job.source.table} has had ${counted(removed.count, 'row')} deleted or updated since the last load, and ${lack}. ` +
        'Nothing was loaded. Give --key with the columns that tell its rows apart, or load with --replace.',
    );
  }
  const columns = columnsOf(key, view, source.columns);
  return {
    ...source,
    view: { ...view, columns: key },
    queries: removed.queries,
    columns,
    line: cellsLine(key, columns),
  };
}

/** How many rows a part has, and what was changed in them if anything was. */
export type LoadedPart = number | { readonly rows: number; readonly changedValues: readonly ChangedValues[] };

/** `cluster`'s tag must start with `readersTag`. */
export async function loadPart(cluster: Cluster, job: LoadJob, part: number, owner: string): Promise<LoadedPart> {
  const connect = (): Promise<Session> => connectSource(cluster, job.database);
  const { signal } = cluster;
  const session = await connect();
  // Cleaning up ends the claim and then the readers' sessions, so no reader can slip past both.
  const record = await readRequest(session, job.claim);
  if (record?.state !== 'open' || record.generation !== job.claim.generation) throw takenOver(job.claim);
  const name = stagingTable(partName(job, part));
  const isStaged = await hasStagingTable(session, partName(job, part));
  const countStaged = (): Promise<number> => queryValue(session, `SELECT count(*)::float8 FROM ${name}`);
  if (isStaged && !job.unfit) return countStaged();

  const { table, view } = await openPinnedTable(job);
  const columns = await inTransaction(session, () => destinationColumns(cluster, session, job, view.columns));

  async function fill(staged: string, source: CopySource, expected?: number): Promise<number> {
    await cluster.staging.create(session, staged, `${columnsSql(source.columns)}, ${ROUTE} bigint`, [ROUTE]);
    await session.execute(`COMMENT ON TABLE ${staged} IS ${escapeLiteral(owner)}`);
    const rows = await copyIn(session, staged, { ...source, line: `concat(${source.line}, chr(9), pos)` });
    if (rows !== (expected ?? rows)) throw new Error(`${expected} rows were to be staged, but ${rows} were read.`);
    return rows;
  }

  async function stage(queries: LoadSource['queries'], changed?: ChangedRows): Promise<LoadedPart> {
    const source = { view, queries, columns, connect, signal };
    const keys = changed && removedKeys(job, source, changed.removed);
    const { line, changes } = await lineUnder(job.unfit, source);
    async function fillBoth(): Promise<number> {
      if (keys) {
        const staged = stagingTable(removedKeysName(job));
        await fill(staged, keys, changed?.removed.count);
        // The planner must know how many there are, to join them to the destination.
        await session.execute(`ANALYZE ${staged}`);
      }
      return fill(name, { ...source, line }, changed?.added.count);
    }
    const rows = await (isStaged ? countStaged() : inTransaction(session, fillBoth));
    return changes.length > 0 ? { rows, changedValues: changes } : rows;
  }

  if (job.comparesRows) {
    const files = await planFiles(table, view, job.start, signal);
    return withChangedRows({ table, view, signal }, files, (changed) => stage(changed.added.queries, changed));
  }
  const { fragments } = (await sharesFor(job, table, view, signal))[part]!;
  return stage(queriesOf(table, fragments, signal));
}
