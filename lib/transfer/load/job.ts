// The first step of a load: check the request, pin its snapshot, and claim it.
import { createHash } from 'node:crypto';
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { requireRoom } from '../../greengage/staging/disk.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import { schemaById } from '../../iceberg/format/metadata.js';
import type { Field } from '../../iceberg/format/types.js';
import { planChangedFiles, spansOf, type ChangedFiles, type Span } from '../../iceberg/scan/changed-files.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import { sharesOf, type ReaderShare } from '../../iceberg/scan/fragments.js';
import { isTablePath, openTable, type TableSource } from '../../iceberg/scan/open-table.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { chooseSnapshot, resolveView, viewWithin, type ScanRequest, type View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { ensurePositionLedger } from '../../ledger/load-positions.js';
import { claimRequest, ensureRequestLedger, findRequest, fingerprintOf, type Claim } from '../../ledger/requests.js';
import { holdSnapshot } from '../../ledger/snapshot-holds.js';
import { ensureOwnSchema } from '../../postgres/own-schema.js';
import { MOST_TABLE_COLUMNS } from '../../postgres/relations.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect, type SqlColumn } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { tableIdentity } from '../once/commit-once.js';
import { connectSource } from '../once/login.js';
import { parseUnfit, type ChangedValues, type UnfitPolicy } from '../types/unfit.js';
import { keyFields, loadZoneWarnings, matchDestination, newTableColumns, oidOf, qualifiedName } from './destination.js';
import { chooseStart, positionOf, stateOf, type Position, type TableState } from './position.js';

export interface LoadRequest extends TableSource, ScanRequest {
  readonly database: string;
  readonly into: string;
  readonly requestId: string;
  /** How many readers. Unset, the load may do without them. */
  readonly parallel?: number;
  readonly skipDiskCheck?: boolean;
  readonly unfit?: readonly string[];
  readonly incremental?: boolean;
  readonly replace?: boolean;
  readonly key?: string;
}

/** The position that an incremental load goes on from, and the way from there to its snapshot. */
interface Start extends Pick<Position, 'token' | 'snapshotId'> {
  readonly spans: readonly Span[];
}

/** What every later step needs to know. Plain JSON, without rows, file lists or secrets. */
export interface LoadJob {
  readonly source: TableSource;
  readonly identity: string;
  readonly scan: Pick<ScanRequest, 'snapshotId' | 'where' | 'select'>;
  readonly schemaId: number;
  /** Unset in a job of release 0.1.0. */
  readonly tableState?: TableState;
  readonly parallel: number;
  readonly parts: number;
  /** Whether the rows go straight to the destination in the publishing step. There are then no parts. */
  readonly isDirect?: boolean;
  /** Each reader works the parts out again, and must come to the same. */
  readonly digest: string;
  /** Known only where no filter or delete file applies. */
  readonly expectedRows?: number;
  readonly database: string;
  readonly into: string;
  readonly creates: boolean;
  readonly unfit?: UnfitPolicy;
  readonly incremental?: boolean;
  readonly replace?: boolean;
  readonly key?: string;
  /** Unset if all of the snapshot's rows are loaded. */
  readonly start?: Start;
  /** Whether files were removed or gained deletes. Their rows are then compared, in a single part. */
  readonly comparesRows?: boolean;
  readonly claim: Claim;
  readonly token: string;
}

/** Kept in the request ledger for good. */
export interface LoadReceipt {
  /** Unset if the Iceberg table had no snapshot. */
  readonly snapshotId?: string;
  readonly rows: number;
  readonly created: boolean;
  readonly oid: number;
  readonly changedValues?: readonly ChangedValues[];
  /** Set if it replaced the rows of a table, or applied a change to them. */
  readonly deletedRows?: number;
  /** Set if it applied a change. Null if that was from before the first snapshot. */
  readonly fromSnapshotId?: string | null;
}

export type LoadOpening = { readonly into: string; readonly warnings: readonly string[] } & (
  { readonly job: LoadJob } | { readonly receipt: LoadReceipt; readonly job?: undefined; readonly leftovers: Leftovers }
);

/** Enough to find what the runs of a request have staged. */
export type Leftovers = Pick<LoadJob, 'database' | 'claim' | 'token'>;

export function digestOf(shares: readonly ReaderShare[]): string {
  const hash = createHash('sha256');
  for (const [part, { fragments }] of shares.entries())
    for (const { task, range } of fragments)
      hash.update(JSON.stringify([part, task.file.path, range?.offset, range?.length]));
  return hash.digest('hex').slice(0, 16);
}

/** The table as it is now, for its storage credentials, and the view that was pinned. */
export async function openPinnedTable(job: LoadJob): Promise<{ table: Table; view: View }> {
  const table = await openTable(job.source, () => undefined);
  if (tableIdentity(table.metadata) !== job.identity)
    throw new Refusal(`${job.source.table} was dropped and created again meanwhile. Run the request again.`);
  const snapshot = job.scan.snapshotId === undefined ? undefined : chooseSnapshot(table.metadata, job.scan);
  return { table, view: viewWithin(snapshot, schemaById(table.metadata, job.schemaId), job.scan) };
}

/** The files whose rows the destination gains and loses. */
export async function planFiles(
  table: Table,
  view: View,
  start: Start | undefined,
  signal: AbortSignal,
): Promise<ChangedFiles> {
  if (start) return planChangedFiles(table, view.filter, start.spans, signal);
  return { removed: [], added: (await planScan(table, view, { signal })).tasks };
}

/** The destination's column for each field. Call in a transaction. */
export async function destinationColumns(
  { staging }: Pick<Cluster, 'staging'>,
  session: Session,
  { into, creates }: Pick<LoadJob, 'into' | 'creates'>,
  fields: readonly Field[],
): Promise<SqlColumn[]> {
  return blamingUser(`${into} cannot be loaded`, async () => {
    if (!creates) return matchDestination(session, into, fields);
    // A trial, so that a name which the server will not take is refused before any work.
    await staging.createScratch(session, 'ggflow_shape', newTableColumns(fields));
    return describeSelect(session, 'SELECT * FROM pg_temp.ggflow_shape');
  });
}

/** Below this, staging costs next to nothing. */
const LEAST_DIRECT_BYTES = 8 * 2 ** 20;
/** Above this, so much work should not be lost to one failure. */
const MOST_DIRECT_BYTES = 2 ** 30;

async function suitsOneStream(
  session: Session,
  { parallel }: LoadRequest,
  tasks: readonly FileTask[],
  oid: number | null,
) {
  const bytes = sum(tasks.map(({ file }) => file.sizeInBytes));
  if (bytes > MOST_DIRECT_BYTES || (parallel === undefined ? bytes < LEAST_DIRECT_BYTES : parallel > 1)) return false;
  // INSERT obeys rules and row security, and runs triggers and defaults under the session's own settings.
  const special = `SELECT 1 FROM pg_catalog.pg_class c
                    WHERE oid = $1 AND (relhasrules OR relhastriggers OR row_to_json(c) ->> 'relrowsecurity' = 'true'
                       OR EXISTS (SELECT 1 FROM pg_catalog.pg_attrdef WHERE adrelid = $1))`;
  return (await session.execute(special, [oid])) === 0;
}

const BYTES_PER_VALUE = 8;

/** Rough, since Parquet hides how long its strings are. Staged rows are stored twice until the staging tables go. */
async function checkDisk(
  cluster: Cluster,
  session: Session,
  view: View,
  tasks: readonly FileTask[],
  copies: number,
): Promise<void> {
  const stored = (sum(tasks.map(({ file }) => file.sizeInBytes)) * view.columns.length) / view.schema.fields.length;
  const unpacked = sum(tasks.map(({ file }) => file.recordCount)) * BYTES_PER_VALUE * (view.columns.length + 2);
  const segments = await queryValue<number>(cluster.session, 'SELECT max(content) + 1 FROM gp_segment_configuration');
  await requireRoom(cluster, session, Array<number>(segments).fill((copies * Math.max(stored, unpacked)) / segments));
}

/** A data file that only gained deletes brings no rows. */
function newFiles({ removed, added }: ChangedFiles): FileTask[] {
  const known = new Set(removed.map(({ file }) => file.path));
  return added.filter(({ file }) => !known.has(file.path));
}

function startFrom({ token, snapshotId }: Position, { metadata }: Table, { snapshot }: View): Start {
  return {
    token,
    snapshotId,
    spans: spansOf(metadata, { from: snapshotId, to: snapshot?.['snapshot-id'].toString() }),
  };
}

/** The ledger is the one in the destination's database, where the transaction that publishes the rows can reach it. */
export async function openLoad(
  cluster: Cluster,
  request: LoadRequest,
  holder: string,
  parallel: number,
): Promise<LoadOpening> {
  const { database, table: name, catalog, warehouse, relocate, snapshotId, asOf, ref, where, select } = request;
  const { incremental, replace, key } = request;
  const session = await connectSource(cluster, database);
  const into = await qualifiedName(session, request.into);
  const oid = await oidOf(session, into);
  await ensurePositionLedger(session);
  // Before the table is opened, so that the position is never of a later commit than the snapshot.
  const position = incremental && oid !== null ? await positionOf(session, { oid, name: into }) : undefined;
  const warnings: string[] = [];
  const table = await openTable(request, (warning) => warnings.push(warning));
  const identity = tableIdentity(table.metadata);
  // By name: a dump and restore gives a table a new oid, and must not let its rows be loaded twice.
  const fingerprint = fingerprintOf({
    identity,
    snapshotId,
    asOf,
    ref,
    where,
    select,
    unfit: request.unfit?.join('\n'),
    incremental,
    replace,
    key,
  });
  const asked = { target: `load ${into}`, id: request.requestId, label: into, fingerprint };
  await ensureRequestLedger(session);
  const repeated = (
    receipt: LoadReceipt,
    { generation, token }: { generation: number; token: string },
  ): LoadOpening => {
    if (oid !== receipt.oid)
      warnings.push(
        `${into} has been dropped or replaced since this request filled it. To load it again, use a new request id.`,
      );
    return {
      into,
      warnings,
      receipt,
      leftovers: { database, token, claim: { target: asked.target, id: asked.id, generation } },
    };
  };
  const earlier = await findRequest<LoadReceipt>(session, asked);
  if (earlier?.result) return repeated(earlier.result, earlier);

  const view = resolveView(table.metadata, request);
  // A staging table has one column of our own.
  if (view.columns.length >= MOST_TABLE_COLUMNS)
    throw new Refusal(`A load takes at most ${MOST_TABLE_COLUMNS - 1} columns. Name fewer with --select.`);
  const unfit = parseUnfit(request.unfit, view.columns, {
    remedies: ['replace', 'null'],
    keyIds: [...(view.schema['identifier-field-ids'] ?? []), ...keyFields(view, key).map(({ id }) => id)],
  });
  const creates = oid === null;
  const columns = await inTransaction(session, () =>
    destinationColumns(cluster, session, { into, creates }, view.columns),
  );
  warnings.push(...loadZoneWarnings(view.columns, columns));
  const loading = { metadata: table.metadata, view, where, into, columns };
  const from = incremental && !creates ? await chooseStart(session, loading, oid, position) : undefined;
  if (!from && position?.rows) warnings.push(`${into} has been emptied since its last load, so all rows are loaded.`);
  const start = from && startFrom(from, table, view);
  await holdSnapshot(cluster.session, holder, view.snapshot?.['snapshot-id'].toString());
  await holdSnapshot(cluster.session, holder, start?.snapshotId, true);
  const files = await planFiles(table, view, start, cluster.signal);
  const tasks = files.added;
  checkReadable([...files.removed, ...tasks]);
  const comparesRows = files.removed.length > 0;
  const isDirect = !comparesRows && (await suitsOneStream(session, request, tasks, oid));
  if (!request.skipDiskCheck) await checkDisk(cluster, session, view, newFiles(files), isDirect ? 1 : 2);
  await ensureOwnSchema(session, STAGING_SCHEMA);

  const record = await claimRequest<LoadReceipt>(session, { ...asked, holder });
  if (record.result) return repeated(record.result, record);
  const shares = sharesOf(tasks, parallel);
  const stagedParts = comparesRows ? 1 : shares.length;
  const isWhole = !comparesRows && view.filter === TRUE && tasks.every(({ deletes }) => !deletes.length);
  const job: LoadJob = {
    source: { table: isTablePath(name) ? table.metadataLocation : name, catalog, warehouse, relocate },
    identity,
    scan: { snapshotId: view.snapshot?.['snapshot-id'].toString(), where, select },
    schemaId: view.schema['schema-id'],
    tableState: stateOf(table.metadata),
    parallel,
    parts: isDirect ? 0 : stagedParts,
    isDirect,
    digest: digestOf(shares),
    expectedRows: isWhole ? sum(tasks.map(({ file }) => file.recordCount)) : undefined,
    database,
    into,
    creates,
    unfit,
    incremental,
    replace,
    key,
    start,
    comparesRows,
    claim: { target: asked.target, id: asked.id, generation: record.generation },
    token: record.token,
  };
  return { into, warnings, job };
}
