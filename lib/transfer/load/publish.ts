// The last steps of a load: one transaction that shows every row and records the request, and the cleaning up.
import { range } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { sqlLogin } from '../../greengage/cluster/login.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { stagingTable } from '../../greengage/staging/staging-table.js';
import type { View } from '../../iceberg/scan/view.js';
import { abandonRequest, finishIfNoDoubt, readRequest } from '../../ledger/requests.js';
import { escapeIdentifier, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { connectSource } from '../once/login.js';
import { totalChanges, type ChangedValues } from '../types/unfit.js';
import { lineUnder } from './characters.js';
import { copyIn } from './copy-in.js';
import { matchDestination, newTableColumns, oidOf } from './destination.js';
import { openPinnedTable, type Leftovers, type LoadJob, type LoadReceipt } from './job.js';
import { columnsSql, partName, readersTag, sharesFor, takenOver } from './part.js';

// Version 6's ANALYZE fails on the largest doubles, and inside the transaction would fail the load with it.
const NO_AUTOMATIC_ANALYZE = `SELECT set_config(name, 'none', true) FROM pg_catalog.pg_settings WHERE name = 'gp_autostats_mode'`;

async function analyzeIfNew(session: Session, table: string): Promise<void> {
  const isNew = 'SELECT reltuples <= 0 AND NOT relhassubclass FROM pg_catalog.pg_class WHERE oid = $1::text::regclass';
  if (await queryValue(session, isNew, [table])) await session.execute(`ANALYZE ${table}`);
}

/** Hashed by the identifier fields, if they are all loaded. */
async function createDestination({ staging }: Cluster, session: Session, into: string, view: View): Promise<void> {
  const key = (view.schema['identifier-field-ids'] ?? []).map((id) => view.columns.find((column) => column.id === id));
  const names = key.includes(undefined) ? [] : key.map((column) => escapeIdentifier(column!.name));
  await staging.createDestination(session, into, newTableColumns(view.columns), names);
}

async function lockColumns(session: Session, { into }: LoadJob, view: View) {
  // Taken first, so that its columns stay as they are seen here.
  await session.execute(`LOCK TABLE ${into} IN ACCESS SHARE MODE`);
  const columns = await matchDestination(session, into, view.columns);
  return { columns, names: columns.map(({ name }) => escapeIdentifier(name)).join(', ') };
}

async function copyAll(cluster: Cluster, session: Session, job: LoadJob) {
  const { signal } = cluster;
  const { table, view } = await openPinnedTable(job);
  const fragments = (await sharesFor(job, table, view, signal)).flatMap((share) => share.fragments);
  const { columns, names } = await lockColumns(session, job, view);
  const source = { table, view, fragments, columns, connect: () => connectSource(cluster, job.database), signal };
  const { line, changes } = await lineUnder(job.unfit, source);
  return { rows: await copyIn(session, `${job.into} (${names})`, { ...source, line }), changes };
}

async function insertParts(session: Session, job: LoadJob, view: View, rows: number): Promise<number> {
  const { columns, names } = await lockColumns(session, job, view);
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
  const { view } = await openPinnedTable({ ...job, scan: { ...job.scan, snapshotId: undefined } });
  const published = await blamingUser(`Nothing was loaded into ${into}`, () =>
    inTransaction(session, async () => {
      await session.execute(NO_AUTOMATIC_ANALYZE);
      if (creates) await createDestination(cluster, session, into, view);
      const { rows, changes } = job.isDirect
        ? await copyAll(cluster, session, job)
        : { rows: await insertParts(session, job, view, staged), changes: stagedChanges };
      if (rows !== (expectedRows ?? rows))
        throw new Refusal(`The snapshot has ${expectedRows} rows, but ${rows} were read. Nothing was loaded.`);
      const receipt = {
        snapshotId: job.scan.snapshotId,
        rows,
        created: creates,
        oid: (await oidOf(session, into))!,
        changedValues: totalChanges(changes),
      };
      // Last, because on a cluster an UPDATE locks the whole ledger until the commit.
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
