// The last steps of a load: one transaction that shows every row and records the request, and the cleaning up.
import { range } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { sqlLogin } from '../../greengage/cluster/login.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { stagingTable } from '../../greengage/staging/staging-table.js';
import type { View } from '../../iceberg/scan/view.js';
import { ensurePositionLedger, forgetPosition, recordPosition } from '../../ledger/load-positions.js';
import { abandonRequest, finishIfNoDoubt, readRequest } from '../../ledger/requests.js';
import { escapeIdentifier, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect, type SqlColumn } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { connectSource } from '../once/login.js';
import { totalChanges, type ChangedValues } from '../types/unfit.js';
import { lineUnder } from './characters.js';
import { copyIn } from './copy-in.js';
import { columnsOf, columnsSql, keyFields, matchDestination, newTableColumns, oidOf } from './destination.js';
import { openPinnedTable, type Leftovers, type LoadJob, type LoadReceipt } from './job.js';
import { partName, queriesOf, readersTag, removedKeysName, sharesFor, takenOver } from './part.js';
import { positionOf, requireSameStart, scopeOf, type Loading, type Position } from './position.js';
import { deleteAll, deleteByKey, lockOutWriters } from './removal.js';

// Version 6's ANALYZE fails on the largest doubles, and inside the transaction would fail the load with it.
const NO_AUTOMATIC_ANALYZE = `SELECT set_config(name, 'none', true) FROM pg_catalog.pg_settings WHERE name = 'gp_autostats_mode'`;

async function analyzeIfNew(session: Session, table: string): Promise<void> {
  const isNew = 'SELECT reltuples <= 0 AND NOT relhassubclass FROM pg_catalog.pg_class WHERE oid = $1::text::regclass';
  if (await queryValue(session, isNew, [table])) await session.execute(`ANALYZE ${table}`);
}

/** Hashed by the key, if there is one. */
async function createDestination({ staging }: Cluster, session: Session, job: LoadJob, view: View): Promise<void> {
  const names = keyFields(view, job.key).map(({ name }) => escapeIdentifier(name));
  await staging.createDestination(session, job.into, newTableColumns(view.columns), names);
}

/** Taken first, so that its columns stay as they are seen here. */
async function lockDestination(session: Session, { into, incremental, replace }: LoadJob): Promise<void> {
  if (incremental || replace) await lockOutWriters(session, into);
  else await session.execute(`LOCK TABLE ${into} IN ACCESS SHARE MODE`);
}

const namesOf = (columns: readonly SqlColumn[]): string => columns.map(({ name }) => escapeIdentifier(name)).join(', ');

/** How many rows were deleted, or undefined for a load that only adds to what is there. */
async function deleteOldRows(
  { staging }: Cluster,
  session: Session,
  job: LoadJob,
  { view, columns }: Loading,
): Promise<number | undefined> {
  if (job.replace && !job.creates) return deleteAll(session, job.into);
  if (!job.start) return undefined;
  const key = columnsOf(keyFields(view, job.key), view, columns);
  if (!job.comparesRows || key.length === 0) return 0;
  const staged = stagingTable(removedKeysName(job));
  return deleteByKey(session, job.into, key, (await staging.joinableInDelete?.(session, job.into, staged)) ?? staged);
}

async function copyAll(cluster: Cluster, session: Session, job: LoadJob, { columns }: Loading) {
  const { signal } = cluster;
  const { table, view } = await openPinnedTable(job);
  const fragments = (await sharesFor(job, table, view, signal)).flatMap((share) => share.fragments);
  const connect = (): Promise<Session> => connectSource(cluster, job.database);
  const source = { view, queries: queriesOf(table, fragments, signal), columns, connect, signal };
  const { line, changes } = await lineUnder(job.unfit, source);
  return { rows: await copyIn(session, `${job.into} (${namesOf(columns)})`, { ...source, line }), changes };
}

async function insertParts(session: Session, job: LoadJob, { columns }: Loading, rows: number): Promise<number> {
  const names = namesOf(columns);
  const selects = range(job.parts).map((part) => `SELECT ${names} FROM ${stagingTable(partName(job, part))}`);
  for (const select of selects) {
    if (columnsSql(await describeSelect(session, select)) !== columnsSql(columns))
      throw new Refusal(`The columns of ${job.into} changed during the load. Nothing was loaded; run it again.`);
  }
  const inserted =
    selects.length && (await session.execute(`INSERT INTO ${job.into} (${names}) ${selects.join(' UNION ALL ')}`));
  if (inserted !== rows)
    throw new Refusal(
      `${job.into} took ${inserted} of ${rows} rows, so nothing was loaded. Check its rules and triggers.`,
    );
  return rows;
}

/** A table has a position only for as long as its rows are those of one snapshot. */
async function movePosition(
  session: Session,
  job: LoadJob,
  loading: Loading,
  before: Position | undefined,
  { oid, rows, deletedRows = 0 }: LoadReceipt,
): Promise<void> {
  const table = { oid, name: job.into };
  if (!job.creates && !job.incremental && !job.replace) return rows > 0 ? forgetPosition(session, table) : undefined;
  await recordPosition(session, table, {
    identity: job.identity,
    snapshotId: job.scan.snapshotId,
    rows: job.start ? before!.rows - deletedRows + rows : rows,
    keepsSnapshot: Boolean(job.incremental || before?.keepsSnapshot),
    token: job.token,
    scope: { ...(await scopeOf(session, loading)), ...job.tableState },
  });
}

/** `staged` is what the readers counted. Safe to repeat: of all attempts and runs, one can change the ledger's row. */
export async function publishLoad(
  cluster: Cluster,
  job: LoadJob,
  staged: number,
  stagedChanges: readonly ChangedValues[] = [],
): Promise<LoadReceipt> {
  const { into, creates, claim, expectedRows } = job;
  const session = await connectSource(cluster, job.database);
  const record = await readRequest<LoadReceipt>(session, claim);
  if (record?.result) return record.result;
  if (record?.generation !== claim.generation) throw takenOver(claim);
  const { table, view } = await openPinnedTable({ ...job, scan: { ...job.scan, snapshotId: undefined } });
  await ensurePositionLedger(session);
  const published = await blamingUser(`Nothing was loaded into ${into}`, () =>
    inTransaction(session, async () => {
      await session.execute(NO_AUTOMATIC_ANALYZE);
      if (creates) await createDestination(cluster, session, job, view);
      await lockDestination(session, job);
      const oid = (await oidOf(session, into))!;
      const columns = await matchDestination(session, into, view.columns);
      const loading = { metadata: table.metadata, view, where: job.scan.where, into, columns };
      const position = job.incremental || job.replace ? await positionOf(session, { oid, name: into }) : undefined;
      if (job.incremental) await requireSameStart(session, loading, position, job.start?.token);

      const deletedRows = await deleteOldRows(cluster, session, job, loading);
      const { rows, changes } = job.isDirect
        ? await copyAll(cluster, session, job, loading)
        : { rows: await insertParts(session, job, loading, staged), changes: stagedChanges };
      if (rows !== (expectedRows ?? rows))
        throw new Refusal(`The snapshot has ${expectedRows} rows, but ${rows} were read. Nothing was loaded.`);
      const receipt = {
        snapshotId: job.scan.snapshotId,
        rows,
        created: creates,
        oid,
        changedValues: totalChanges(changes),
        deletedRows,
        fromSnapshotId: job.start && (job.start.snapshotId ?? null),
      };
      // Last, because on a cluster a DELETE or an UPDATE locks the whole ledger until the commit.
      await movePosition(session, job, loading, position, receipt);
      if (!(await finishIfNoDoubt(session, claim, receipt))) throw takenOver(claim);
      return receipt;
    }),
  );
  // The rows are in, and the planner can do without.
  await analyzeIfNew(session, into).catch(() => undefined);
  return published;
}

/** Ends the sessions whose tag is `prefix`, a number below `before`, and perhaps more. Returns once they are gone. */
export async function endOlderReaders({ session, signal }: Cluster, prefix: string, before: number): Promise<void> {
  const end = `SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_catalog.pg_stat_activity
                WHERE substring(application_name FROM $1)::bigint < $2 AND usename IN (current_user, $3)`;
  await pollUntil(() => queryValue(session, end, [`^ggflow ${prefix} (\\d{1,15})(?: |$)`, before, sqlLogin()]), {
    signal,
    waitingFor: 'the sessions of earlier readers to end',
  });
}

/** After this the run can publish nothing, and has nothing staged. Returns what the request did, if it is done. */
export async function settleLoad(cluster: Cluster, leftovers: Leftovers): Promise<LoadReceipt | undefined> {
  const { database, claim, token } = leftovers;
  const session = await connectSource(cluster, database);
  // Waits for a publishing transaction that is just committing.
  await abandonRequest(session, claim);
  await dropStaged(cluster, session, leftovers, claim.generation + 1);
  const record = await readRequest<LoadReceipt>(session, claim);
  return record?.token === token ? record.result : undefined;
}

/** Drops what the request's runs before generation `before` have staged. */
export async function dropStaged(
  cluster: Cluster,
  session: Session,
  leftovers: Leftovers,
  before: number,
): Promise<void> {
  await endOlderReaders(cluster, readersTag(leftovers), before);
  const tables = await session.query<{ name: string }>(
    `SELECT relname AS name FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
      WHERE nspname = $1 AND substring(relname::text FROM $2)::int < $3`,
    [STAGING_SCHEMA, `^load_${leftovers.token}_(\\d+)_\\d+$`, before],
  );
  for (const { name } of tables) await cluster.staging.drop(session, stagingTable(name));
}
