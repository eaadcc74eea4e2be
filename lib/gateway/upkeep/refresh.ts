// Which attached and foreign tables are refreshed: those that a person names, that a job has written, or whose turn it is.
import { Refusal, messageOf } from '../../base/errors.js';
import { listDatabases } from '../../greengage/cluster/catalog.js';
import type { ClusterSessions } from '../../greengage/cluster/sessions.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import { ensureAnalystTables, pruneAnalystTables } from '../../ledger/analyst-tables.js';
import { hasRelation } from '../../postgres/relations.js';
import { withSession, type Session } from '../../postgres/session.js';
import { viewNamed } from '../attached/attach.js';
import { listAttachments } from '../attached/attachment.js';
import { prepareDatabase } from '../attached/install.js';
import { refreshAttached, refreshAttachedIfDue, type RefreshOptions, type Refreshed } from './attached-refresh.js';
import { listForeignTables, refreshForeign, refreshForeignIfDue } from './foreign-tables.js';

export interface RefreshRequest extends RefreshOptions, CatalogChoice {
  /** With neither, every attached and foreign table of the database is meant. */
  readonly table?: string;
  readonly as?: string;
}

export interface Refreshable {
  readonly view: string;
  readonly table: string;
  refresh(request: RefreshRequest): Promise<Refreshed>;
  refreshIfDue(): Promise<boolean>;
}

/** Each takes a request to its catalog. */
const CHECKED_IN_A_SWEEP = 60;
/** No further table is begun after this. The next sweeps take the rest. */
const TIME_LIMIT_MS = 30_000;

async function listRefreshable(session: Session): Promise<Refreshable[]> {
  const attached = (await listAttachments(session)).map((attachment) => ({
    ...attachment,
    refresh: (request: RefreshRequest) => refreshAttached(session, attachment, request),
    refreshIfDue: () => refreshAttachedIfDue(session, attachment),
  }));
  const foreign = (await listForeignTables(session)).map((table) => ({
    ...table,
    refresh: (request: RefreshRequest) => refreshForeign(session, table, request),
    refreshIfDue: () => refreshForeignIfDue(session, table),
  }));
  return [...attached, ...foreign];
}

export async function findRefreshable(session: Session, { table, as }: RefreshRequest): Promise<Refreshable[]> {
  const label = table && formatTableName(parseTableName(table));
  const view = as && (await viewNamed(session, as, '--as'));
  await prepareDatabase(session);
  const found = (await listRefreshable(session)).filter(
    (each) => each.table === (label ?? each.table) && each.view === (view ?? each.view),
  );
  if (found.length > 0 || (label ?? view) === undefined) return found;
  throw new Refusal(
    `${label ?? 'Nothing'} is ${label ? 'not ' : ''}attached ${view ? `as ${view} ` : ''}in this database. Check --database, or drop --refresh.`,
  );
}

/** A table that cannot be measured is only slower, so it stops nothing. Returns the views that were due. */
async function refreshDue({ log, signal }: ClusterSessions, candidates: readonly Refreshable[]): Promise<string[]> {
  const end = Date.now() + TIME_LIMIT_MS;
  const refreshed = [];
  for (const each of candidates) {
    if (Date.now() > end) break;
    signal.throwIfAborted();
    const wasDue = await each
      .refreshIfDue()
      .catch((error: unknown) => log('WARNING', `${each.view} was not refreshed: ${messageOf(error)}`));
    if (wasDue) refreshed.push(each.view);
  }
  return refreshed;
}

const hasAttachments = async (session: Session): Promise<boolean> =>
  (await hasRelation(session, 'ggflow.attachment')) && hasRelation(session, 'pg_catalog.pg_exttable');

/** Runs every minute, and takes the tables in turn. */
export async function sweepStatistics(cluster: ClusterSessions, database: string): Promise<string[]> {
  const session = await cluster.connect(database);
  if (!(await hasAttachments(session))) return [];
  await ensureAnalystTables(session);
  await pruneAnalystTables(session);
  const all = await listRefreshable(session);
  const first = (Math.floor(Date.now() / 60_000) * CHECKED_IN_A_SWEEP) % (all.length || 1);
  return refreshDue(cluster, [...all.slice(first), ...all.slice(0, first)].slice(0, CHECKED_IN_A_SWEEP));
}

/** For a job that has written these Iceberg tables. It never fails. */
export async function refreshAfterJob(cluster: ClusterSessions, tables: readonly string[]): Promise<void> {
  async function refreshIn(database: string): Promise<void> {
    // This kind of session starts nothing on the segments, so the other databases cost little.
    if (!(await withSession(cluster.connectInUtilityMode(database), (session) => hasRelation(session, 'ggflow.reads'))))
      return;
    await withSession(cluster.connect(database), async (session) =>
      refreshDue(
        cluster,
        (await listRefreshable(session)).filter(({ table }) => labels.has(table)),
      ),
    );
  }
  const labels = new Set(tables.map((table) => formatTableName(parseTableName(table))));
  try {
    for (const { name, allowsConnections } of labels.size > 0 ? await listDatabases(cluster.session) : [])
      if (allowsConnections && name !== 'template1') await refreshIn(name);
  } catch (error) {
    cluster.log('WARNING', `Attached tables are left to the sweep: ${messageOf(error)}`);
  }
}
