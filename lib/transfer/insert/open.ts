// The first steps of an export: check the request against the table, claim it, and freeze its source.
import { codeOf, messageOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { blameColumn } from '../../greengage/staging/bad-column.js';
import { freeze, projection, readShares, type TableShare } from '../../greengage/staging/freeze.js';
import { readForeignTable } from '../../greengage/staging/foreign-table.js';
import { markerOf } from '../../greengage/staging/horizons.js';
import { connectSource, describeSelect } from '../../postgres/types.js';
import { dropStagingTable, endReaders, hasStagingTable, stagingTable } from '../../greengage/staging/staging-table.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { ensureOwnSchema } from '../../postgres/own-schema.js';
import { inTransaction, withSession, type Session } from '../../postgres/session.js';
import { fingerprintOf, readRequest, type RequestKey } from '../../ledger/requests.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import {
  claimTicket,
  findEarlierReceipt,
  loadTicketedTable,
  requireBranch,
  tableIdentity,
  type Ticket,
} from '../once/commit-once.js';
import { checkOverwrite, type Overwrite } from './overwrite.js';
import type { Receipt } from '../once/receipt.js';
import { discardLosers, stagingPrefix } from '../../iceberg/write/staged-files.js';
import { MAIN_BRANCH, schemaById, specById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { requireSoundKeys } from './source-keys.js';
import { mergeModeOf, type MergeMode } from '../merge/mode.js';
import { PADDING_PROPERTY, keyPaddingOf, type KeyPadding } from '../once/key-padding.js';
import type { Table } from '../../iceberg/table/table.js';
import type { Strategy } from '../writer/rows.js';
import { requireWritable, writeSettings } from '../../iceberg/write/settings.js';
import { explainExport, type Explanation } from './explain.js';
import { sharesInPlace } from './direct-shares.js';
import { BUCKET_FUNCTIONS } from './partition-sql.js';
import { planExport, stagedName, type ExportPlan, type Layout } from './plan.js';
import { resolveDestination, type Destination, type ExportRequest } from './request.js';

/** What every later step needs to know. Plain JSON, without rows or secrets. */
export interface Job {
  readonly destination: Destination;
  readonly database: string;
  readonly ticket: Ticket;
  /** The files are written for these, whatever becomes of the table meanwhile. */
  readonly schemaId: number;
  readonly specId: number;
  readonly strategy: Strategy;
  readonly overwrite?: Overwrite;
  readonly merge?: MergeMode;
  readonly keyPadding?: KeyPadding;
}

export type Opening = { readonly table: string; readonly warnings: readonly string[] } & (
  | { readonly job: Job }
  | { readonly receipt: Receipt; readonly destination?: Destination }
  | { readonly explanation: Explanation }
);

/** Staging meets such text only where it hashes a partition's value, or sends one to us. */
const NOT_UTF8 = ['22021', '22P05'];

export const stagingNameOf = ({ snapshotId, generation }: Pick<Ticket, 'snapshotId' | 'generation'>): string =>
  `export_${snapshotId}_${generation}`;

export const loadJobTable = ({ destination, ticket }: Job): Promise<Table> =>
  withCatalog(destination, (catalog) =>
    loadTicketedTable({ catalog, name: parseTableName(destination.table) }, ticket),
  );

const layoutOf = (table: string, metadata: TableMetadata, ids: Pick<Job, 'schemaId' | 'specId'>): Layout => ({
  table,
  schema: schemaById(metadata, ids.schemaId),
  spec: specById(metadata, ids.specId),
  targetFileBytes: writeSettings(metadata).targetFileBytes,
});

/** How the rows are spread and written does not change what the table comes to hold, so it does not count. */
function requestFingerprint(request: ExportRequest, branch = MAIN_BRANCH): string {
  const { kind, database, from, query, overwrite, overwriteWhere, deleteWhen } = request;
  return fingerprintOf({ kind, database, from, query, overwrite, overwriteWhere, deleteWhen, branch });
}

async function defineFunctions(session: Session, { partitionKey }: ExportPlan): Promise<void> {
  if (partitionKey?.includes('pg_temp.')) await session.execute(BUCKET_FUNCTIONS);
}

/** A run that never learned of its commit has left its staging table and its notes. */
async function tidyAfter(cluster: Cluster, database: string, table: Table, key: RequestKey, { attempt }: Receipt) {
  const record = await readRequest(cluster.session, key);
  if (!record) return;
  await dropStaging(cluster, { database, ticket: { snapshotId: record.token, generation: record.generation } });
  if (attempt) await discardLosers(table.storage, stagingPrefix(table.metadata, record.token), attempt);
}

/** Refuses whatever can be known to fail. With `holder`, which names the run, it claims the request; else it explains. */
export async function openExport(cluster: Cluster, request: ExportRequest, holder?: string): Promise<Opening> {
  const session = await connectSource(cluster, request.database);
  const { destination, foreign } = await resolveDestination(session, request);
  const { table: label, branch = MAIN_BRANCH } = destination;
  const warnings: string[] = [];
  const warn = (warning: string): void => void warnings.push(warning);
  const table = await withCatalog(destination, (catalog) => catalog.loadTable(parseTableName(label)), warn);
  const { metadata } = table;
  const asked = {
    target: tableIdentity(metadata),
    id: request.requestId,
    label,
    fingerprint: requestFingerprint(request, branch),
  };
  const receipt = holder && (await findEarlierReceipt(cluster.session, metadata, asked));
  if (receipt) {
    await tidyAfter(cluster, request.database, table, asked, receipt).catch((error: unknown) =>
      warn(`What an earlier run left behind could not be removed: ${messageOf(error)}`),
    );
    return { table: label, warnings, receipt, destination };
  }

  requireWritable(label, metadata, request.forceParquet);
  requireBranch(metadata, branch);
  let merge = request.kind === 'merge' ? mergeModeOf(label, metadata, request.equalityDeletes) : undefined;
  const ids = { schemaId: metadata['current-schema-id'], specId: metadata['default-spec-id'] };
  const plan = await planExport(cluster, session, request, layoutOf(label, metadata, ids), foreign);
  const keyIds = schemaById(metadata, ids.schemaId)['identifier-field-ids'] ?? [];
  const keyPadding = merge && keyPaddingOf(metadata, branch, keyIds, plan.charIds);
  if (merge === 'equality-deletes' && keyPadding) {
    merge = 'position-deletes';
    warn(
      `${label} may hold keys with the padding of char(n), which an equality delete would miss, so position deletes are written. ` +
        `If it holds none, set its property ${PADDING_PROPERTY} to significant.`,
    );
  }
  const replaces = request.overwrite || request.overwriteWhere !== undefined;
  const overwrite = replaces ? await checkOverwrite(table, branch, request.overwriteWhere, plan.charIds) : undefined;
  const opened = { table: label, warnings: [...warnings, ...plan.warnings] };
  if (!holder) {
    await defineFunctions(session, plan);
    return { ...opened, explanation: await explainExport(cluster, session, plan) };
  }
  const ticket = await claimTicket(cluster.session, metadata, { ...asked, holder }, branch);
  const { database, writer: strategy = 'fanout' } = request;
  return { ...opened, job: { destination, database, ticket, ...ids, strategy, overwrite, merge, keyPadding } };
}

/** Also those of earlier runs of the request, which were cut off before they could. */
export async function dropStaging(
  cluster: Cluster,
  { database, ticket }: { readonly database: string; readonly ticket: Pick<Ticket, 'snapshotId' | 'generation'> },
  upTo = ticket.generation,
): Promise<void> {
  if (upTo < 1) return;
  await withSession(cluster.connect(database), async (session) => {
    for (let generation = 1; generation <= upTo; generation++) {
      const name = stagingNameOf({ ...ticket, generation });
      await dropStagingTable(cluster, session, name);
      if (!(await hasStagingTable(session, markerOf(name)))) continue;
      // A frozen worker's lock is on the source, and so would not hold up the marker's drop.
      await endReaders(cluster, name);
      await dropStagingTable(cluster, session, markerOf(name));
    }
  });
}

/** Divides the source among writers. If an earlier attempt froze it, that stands: the table exists only once it is complete. */
export async function stageExport(
  cluster: Cluster,
  request: ExportRequest,
  job: Job,
  owner: string,
): Promise<TableShare[]> {
  const session = await connectSource(cluster, job.database);
  const name = stagingTable(stagingNameOf(job.ticket));
  if (await hasStagingTable(session, stagingNameOf(job.ticket)))
    return readShares(cluster, session, name, await describeSelect(session, `SELECT * FROM ${name}`));

  await dropStaging(cluster, job, job.ticket.generation - 1);
  await ensureOwnSchema(session, STAGING_SCHEMA);
  const layout = layoutOf(job.destination.table, (await loadJobTable(job)).metadata, job);
  const foreign = request.foreignTable ? await readForeignTable(session, request.foreignTable) : undefined;
  if (request.from !== undefined && !request.freeze) {
    const plan = await planExport(cluster, session, request, layout, foreign);
    const shares = await sharesInPlace(cluster, session, request, plan, { name: stagingNameOf(job.ticket), owner });
    if (shares) return shares;
  }
  let plan: ExportPlan | undefined;
  return inTransaction(session, async () => {
    plan = await planExport(cluster, session, request, layout, foreign);
    await defineFunctions(session, plan);
    const shares = await freeze(cluster, session, name, plan, { owner, checksDisk: !request.skipDiskCheck });
    if (job.merge) await requireSoundKeys(session, name, layout.schema, plan.columns);
    return shares;
  }).catch((error: unknown) => {
    if (!plan || !NOT_UTF8.includes(codeOf(error) ?? '')) throw error;
    return blameColumn(error, {
      connect: () => connectSource(cluster, job.database),
      from: projection(plan),
      columns: layout.schema.fields.map((field) => ({ name: field.name, sql: stagedName(field) })),
    });
  });
}
