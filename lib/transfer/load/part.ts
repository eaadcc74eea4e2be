// One reader's work: its fragments, copied into a staging table that exists only once it is complete.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { hasStagingTable, stagingTable } from '../../greengage/staging/staging-table.js';
import { sharesOf, type ReaderShare } from '../../iceberg/scan/fragments.js';
import { planScan } from '../../iceberg/scan/plan.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { readRequest } from '../../ledger/requests.js';
import { escapeIdentifier, escapeLiteral, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import type { SqlColumn } from '../../postgres/types.js';
import { connectSource } from '../once/login.js';
import type { ChangedValues } from '../types/unfit.js';
import { lineUnder } from './characters.js';
import { copyIn } from './copy-in.js';
import { destinationColumns, digestOf, openPinnedTable, type Leftovers, type LoadJob } from './job.js';

/** Spreads a staging table over the segments. */
const ROUTE = 'ggflow_route';

export const partName = ({ token, claim }: Leftovers, part: number): string =>
  `load_${token}_${claim.generation}_${part}`;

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
  const shares = sharesOf((await planScan(table, view, { signal })).tasks, job.parallel);
  if (digestOf(shares) !== job.digest)
    throw new Refusal('Two workers divided the load differently. Run the same release of ggflow on all of them.');
  planned = { key, shares: new WeakRef(shares) };
  return shares;
}

export const columnsSql = (columns: readonly SqlColumn[]): string =>
  columns.map(({ name, type }) => `${escapeIdentifier(name)} ${type.label}`).join(', ');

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
  const { fragments } = (await sharesFor(job, table, view, signal))[part]!;
  const columns = await inTransaction(session, () => destinationColumns(cluster, session, job, view.columns));
  const source = { table, view, fragments, columns, connect, signal };
  const { line, changes } = await lineUnder(job.unfit, source);
  async function stage(): Promise<number> {
    await cluster.staging.create(session, name, `${columnsSql(columns)}, ${ROUTE} bigint`, [ROUTE]);
    await session.execute(`COMMENT ON TABLE ${name} IS ${escapeLiteral(owner)}`);
    return copyIn(session, name, { ...source, line: `concat(${line}, chr(9), pos)` });
  }
  const rows = await (isStaged ? countStaged() : inTransaction(session, stage));
  return changes.length > 0 ? { rows, changedValues: changes } : rows;
}
