// The end of a sync, successful or not: its staging tables go, and the files that no snapshot has.
import pMap from 'p-map';
import { range } from '../../base/collections.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { endReaders, stagingTable } from '../../greengage/staging/staging-table.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { TABLES_AT_ONCE } from '../../iceberg/catalog/pointer.js';
import { MAIN_BRANCH } from '../../iceberg/format/metadata.js';
import { stagingPrefix } from '../../iceberg/write/staged-files.js';
import { abandonRequest, finishIfNoDoubt, requestsBeginning, type RequestRecord } from '../../ledger/requests.js';
import { dropNotes } from '../../ledger/sync.js';
import { withSession, type Session } from '../../postgres/session.js';
import { settleRequest, tableIdentity } from '../once/commit-once.js';
import { notesOf, readFailures, stagingPrefixOf, stopsTable, tableRequestsOf, type SyncRun } from './job.js';
import { loadIfThere } from './target.js';

export interface Failures {
  readonly tablesFailed: number;
  /** The first hundred. */
  readonly failures: readonly { readonly table: string; readonly error: string }[];
}

export const failuresOf = (failures: ReadonlyMap<string, string>): Failures => ({
  tablesFailed: failures.size,
  failures: Array.from(failures, ([table, error]) => ({ table, error })).slice(0, 100),
});

export const failuresSoFar = async (ledger: Session, run: SyncRun): Promise<Failures> =>
  failuresOf(await readFailures(ledger, run));

/** Those of this run and of earlier ones. */
export async function dropCopies(cluster: Cluster, session: Session, run: SyncRun): Promise<void> {
  const prefix = stagingPrefixOf(run);
  const tables = await session.query<{ name: string }>(
    `SELECT relname AS name FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
      WHERE nspname = $1 AND substring(relname::text FROM $2)::int <= $3`,
    [STAGING_SCHEMA, `^${prefix}(\\d+)_\\d+_\\d+$`, run.claim.generation],
  );
  // A frozen worker may still be reading one.
  if (tables.length > 0) await endReaders(cluster, prefix + run.claim.generation);
  for (const { name } of tables) await cluster.staging.drop(session, stagingTable(name));
}

/** Ends the tables' own requests, of the runs up to a generation. Returns how many have a commit that may yet land. */
export async function settleTables(cluster: Cluster, ledger: Session, run: SyncRun, upTo: number): Promise<number> {
  const prefix = tableRequestsOf(run);
  const requests = (await requestsBeginning(ledger, prefix)).filter(
    ({ id }) => Number(id.slice(prefix.length)) <= upTo,
  );
  if (upTo < run.claim.generation)
    for (const earlier of range(upTo)) await endReaders(cluster, stagingPrefixOf(run) + (earlier + 1));
  const doubts = await withCatalog(run, (catalog) => {
    async function settle(request: Omit<RequestRecord, 'result'>): Promise<boolean> {
      await abandonRequest(ledger, request);
      const metadata = await loadIfThere(catalog, request.label).catch((error: unknown) => {
        if (!stopsTable(error)) throw error;
      });
      if (!metadata || tableIdentity(metadata) !== request.target) return false;
      const ticket = {
        ...request,
        snapshotId: request.token,
        prefix: stagingPrefix(metadata, request.token),
        branch: MAIN_BRANCH,
      };
      return Boolean((await settleRequest({ catalog, name: parseTableName(request.label), ledger }, ticket)).inDoubt);
    }
    return pMap(requests, settle, TABLES_AT_ONCE);
  });
  return doubts.filter(Boolean).length;
}

/** With a `report`, the sync is recorded as done. Returns how many tables have a commit that may yet land. */
export async function settleSync(cluster: Cluster, run: SyncRun, report?: object): Promise<number> {
  const { claim } = run;
  const ledger = await cluster.connect();
  await withSession(cluster.connect(run.database), (session) => dropCopies(cluster, session, run));
  const doubts = await settleTables(cluster, ledger, run, claim.generation);
  await dropNotes(
    ledger,
    range(claim.generation).map((at) => notesOf(run, at + 1)),
  );
  await (report ? finishIfNoDoubt(ledger, claim, report) : abandonRequest(ledger, claim));
  return doubts;
}
