// The first step of a sync: look its names up, and claim it. Or say what it would do.
import { groupBy, sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { listTables, type TableChoice } from '../../greengage/staging/moment.js';
import { formatNamespace, parseNamespace } from '../../iceberg/catalog/catalog.js';
import { resolveCatalogChoice } from '../../iceberg/catalog/choice.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { claimRequest, ensureRequestLedger, findRequest, fingerprintOf } from '../../ledger/requests.js';
import { ensureSyncLedger } from '../../ledger/sync.js';
import { findRelation } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { connectSource } from '../once/login.js';
import { parseUnfit } from '../types/unfit.js';
import { MOST_REPORTS, type SyncReport } from './commit.js';
import type { SyncJob, SyncRequest, SyncScope } from './job.js';
import { isIncluded, withLook, type Patterns } from './look.js';
import { failuresOf, settleTables, type Failures } from './settle.js';
import { findVanished, keptWarning, stillThere } from './vanished.js';

async function namedTables(
  cluster: Cluster,
  session: Session,
  from: readonly string[],
  patterns: Patterns,
): Promise<TableChoice> {
  const found = new Set<string>();
  for (const name of from)
    found.add((await blamingUser(`${name} cannot be read`, () => findRelation(session, name))).sql);
  const names = [...found];
  const tables = await listTables(cluster, session, { names });
  const others = names.filter((name) => !tables.some(({ sql }) => sql === name));
  if (others.length > 0)
    throw new Refusal(
      `A sync takes only ordinary tables. For ${listOf(others)}, use "ggflow iceberg insert --overwrite".`,
    );
  const included = tables.filter(({ name }) => isIncluded(patterns, name));
  const twins = [...groupBy(included, ({ name }) => name).values()].find((alike) => alike.length > 1);
  if (twins)
    throw new Refusal(`${listOf(twins.map(({ sql }) => sql))} would get one name. Sync them to two namespaces.`);
  return { names: included.map(({ sql }) => sql) };
}

async function resolveScope(cluster: Cluster, { from, fromSchema, ...request }: SyncRequest): Promise<SyncScope> {
  parseUnfit(request.unfit, [], { skipsUnknown: true });
  const session = await connectSource(cluster, request.database);
  const choice = from ? await namedTables(cluster, session, from, request) : { schema: fromSchema! };
  const namespace = formatNamespace(parseNamespace(request.namespace));
  const scope = { ...request, ...(await resolveCatalogChoice(request)), namespace, choice };
  const tables = (await listTables(cluster, session, choice)).filter(({ name }) => isIncluded(scope, name));
  if (tables.length === 0)
    throw new Refusal(
      'There is no table to sync. Check the source, --include and --exclude. Views and external tables are left out.',
    );
  const marked =
    'SELECT 1 FROM pg_catalog.pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attname = $2 AND attnum > 0';
  if (scope.watermark && !(await session.execute(marked, [tables.map(({ oid }) => oid), scope.watermark])))
    throw new Refusal(`None of the tables has a column "${scope.watermark}". Check the case of --watermark.`);
  return scope;
}

export type SyncOpening = { readonly job: SyncJob } | { readonly report: SyncReport };

export async function openSync(cluster: Cluster, request: SyncRequest, holder: string): Promise<SyncOpening> {
  const { session: ledger } = cluster;
  const { namespace, database, fromSchema, from, include, exclude, unfit, dropColumns, dropTables } = request;
  const { catalog, warehouse } = await resolveCatalogChoice(request);
  const lists = JSON.stringify([from, include, exclude, unfit]);
  const asked = {
    target: `sync ${JSON.stringify([catalog, warehouse, namespace])}`,
    id: request.requestId,
    label: namespace,
    fingerprint: fingerprintOf({ database, fromSchema, lists, dropColumns, dropTables }),
  };
  await ensureRequestLedger(ledger);
  const earlier = await findRequest<SyncReport>(ledger, asked);
  if (earlier?.result) return { report: earlier.result };
  const scope = await resolveScope(cluster, request);
  await withCatalog(scope, () => Promise.resolve());
  await ensureSyncLedger(ledger);
  const { target, id, generation, token, result } = await claimRequest<SyncReport>(ledger, { ...asked, holder });
  if (result) return { report: result };
  const job = { ...scope, claim: { target, id, generation }, token };
  // What earlier runs have sent could otherwise land in the midst of this one, and their files would stay.
  if (generation > 1) await settleTables(cluster, ledger, job, generation - 1);
  return { job };
}

export async function previewSync(cluster: Cluster, request: SyncRequest): Promise<SyncReport & Failures> {
  const scope = await resolveScope(cluster, request);
  const failures = new Map<string, string>();
  return withCatalog(scope, async (catalog) => {
    const look = await withLook(cluster, scope, { catalog, isDryRun: true, failures }, (found) =>
      Promise.resolve(found),
    );
    const vanished = await stillThere(catalog, findVanished(scope, look));
    const tables = look.surveys
      .filter(({ isIdle, changes }) => !isIdle || changes.length > 0)
      .map(({ table, source, leaves, changes }) => {
        const leavesRead = leaves.filter(({ isDue }) => isDue).length;
        return { table, source: source.sql, leaves: leaves.length, leavesRead, changes };
      });
    const kept = vanished.length > 0 && !scope.dropTables ? [keptWarning(vanished)] : [];
    return {
      tablesSynced: look.surveys.length,
      tablesChanged: tables.length,
      leavesRead: sum(tables.map(({ leavesRead }) => leavesRead)),
      tables: tables.slice(0, MOST_REPORTS),
      droppedTables: scope.dropTables ? vanished.slice(0, MOST_REPORTS).map(({ table }) => table) : [],
      warnings: [...look.warnings, ...kept],
      ...failuresOf(failures),
    };
  });
}
