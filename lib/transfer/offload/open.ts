// The first step of an offload or a recall: which leaves it is for, and whether they can go.
import { Refusal } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { sqlLogin } from '../../greengage/cluster/login.js';
import { areBefore, readRangedLeaves, type Range, type RangedLeaf } from '../../greengage/tiering/partitions.js';
import { describeTables, readColumns, replacementObstacles, type TableFacts } from '../../greengage/tiering/tables.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../iceberg/catalog/choice.js';
import { ensureOffloadLedger, readOffloads } from '../../ledger/offloads.js';
import { findRelation, hasRelation } from '../../postgres/relations.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { connectSource } from '../once/login.js';
import { prepareArchive } from './archive.js';
import { columnSources, resolveFills, type FillRequest } from './fills.js';
import type { Fill, Piece, PieceDefinition, TierJob } from './piece.js';
import { chooseView, hasColdRows } from './view.js';

interface TierRequest extends CatalogChoice, FillRequest {
  readonly table: string;
  readonly database: string;
  readonly dryRun?: boolean;
  /** In seconds. */
  readonly lockWait: number;
}

export interface OffloadRequest extends TierRequest {
  readonly from: string;
  readonly before?: string;
  readonly keep?: string;
  /** `gpfdist://HOST:PORT` or `gpfdists://HOST:PORT`. */
  readonly gateways: readonly string[];
  readonly view?: string;
}

export interface RecallRequest extends TierRequest {
  readonly into: string;
  readonly since: string;
}

export interface OffloadJob extends TierJob, Pick<OffloadRequest, 'gateways' | 'view'> {}

interface Opening<Job, Leaf> {
  readonly job: Job;
  /** The cluster's table. */
  readonly source: string;
  readonly leaves: readonly (Leaf & { readonly leaf: string })[];
  /** The pieces that a run was cut off from. */
  readonly unsettled: readonly string[];
  readonly warnings: readonly string[];
}

export interface OffloadOpening extends Opening<OffloadJob, RangedLeaf> {
  readonly before: string;
  /** What the server refuses once the table has an external leaf. */
  readonly refused: readonly string[];
}

export type RecallOpening = Opening<TierJob, { readonly id: string }>;

/** Says whether a run of a workflow has ended. */
type HasEnded = (run: string) => Promise<boolean>;

/** Their list is one of Temporal's payloads. */
const MOST_LEAVES = 2000;

async function openTable(cluster: Cluster, request: TierRequest, name: string, hasEnded: HasEnded) {
  const { database } = request;
  const user = await connectSource(cluster, database);
  if (!(await hasRelation(user, 'pg_catalog.pg_exttable')))
    throw new Refusal('This server has no external tables. Offload on a real Greengage or Greenplum cluster.');
  const { oid } = await blamingUser(`${name} cannot be used`, () => findRelation(user, name));
  const session = await cluster.connect(database);
  const root = (await describeTables(session, cluster.dialect, [oid]))[0]!;
  if (!(await queryValue(user, `SELECT pg_has_role(relowner, 'USAGE') FROM pg_catalog.pg_class WHERE oid = $1`, [oid])))
    throw new Refusal(
      `GGFLOW_SQL_USER is ${sqlLogin()}, which does not own ${root.sql}. Grant it the role ${root.owner}.`,
    );

  const pieces = await readOffloads<PieceDefinition>(session, { root: oid });
  const unsettled = pieces.filter(({ state }) => state !== 'cold');
  for (const holder of new Set(request.dryRun ? [] : unsettled.map((piece) => piece.holder)))
    if (!(await hasEnded(holder)))
      throw new Refusal(`Another offload or recall of ${root.sql} is running. Let it end first.`);
  const table = formatTableName(parseTableName(request.table));
  const job: TierJob = {
    ...(await resolveCatalogChoice(request)),
    table,
    database,
    root: oid,
    lockWaitMs: Math.ceil(1000 * request.lockWait),
  };
  return { user, session, root, pieces, job, unsettled: unsettled.map(({ id }) => id) };
}

/** Refuses, before anything is changed, if one of the pieces has no value for a column. */
async function requireFilled(
  { dialect }: Cluster,
  session: Session,
  root: TableFacts,
  pieces: readonly Piece[],
  fills: readonly Fill[],
) {
  const columns = await readColumns(session, root.oid);
  const present = await describeTables(
    session,
    dialect,
    pieces.map(({ external }) => external!),
  );
  for (const piece of pieces)
    if (present.some(({ oid }) => oid === piece.external)) await columnSources(session, root, piece, columns, fills);
}

const valueOf = (session: Session, flag: string, type: string, text: string): Promise<string> =>
  blamingUser(`${flag} is not a value of type ${type}`, () =>
    queryValue(session, `SELECT $1::text::${type}::text`, [text]),
  );

async function cutoffOf(
  session: Session,
  { column, type }: Pick<Range, 'column' | 'type'>,
  { before, keep }: OffloadRequest,
) {
  if (before !== undefined) return valueOf(session, '--before', type, before);
  if (!/^(date|timestamp)/.test(type))
    throw new Refusal(`--keep needs a time, and "${column}" is ${type}. Give --before.`);
  const cutoff = await blamingUser('--keep is not an interval', () =>
    queryValue<string | null>(
      session,
      `SELECT CASE WHEN $1::text::interval > interval '0' THEN (now() - $1::text::interval)::${type}::text END`,
      [keep],
    ),
  );
  // The server takes a bare number for seconds.
  if (cutoff === null || /^[\s\d.+]*$/.test(keep!))
    throw new Refusal(`--keep must be a length of time, such as '13 months'.`);
  return cutoff;
}

async function requireOffloadable(
  { dialect }: Cluster,
  session: Session,
  root: TableFacts,
  { gateways }: OffloadRequest,
) {
  const generated = `SELECT 1 FROM pg_attribute WHERE attrelid = $1 AND NOT attisdropped AND ${dialect.relations.isGeneratedColumn}`;
  if (await session.execute(generated, [root.oid]))
    throw new Refusal(`${root.sql} has a generated column, which an external table cannot have.`);
  const segments = await queryValue<number>(session, 'SELECT max(content) + 1 FROM gp_segment_configuration');
  if (gateways.length > segments)
    throw new Refusal(`The cluster has ${segments} segments, and can use no more gateways than that. Name fewer.`);
}

/** Why the leaf cannot be exchanged for an external table. */
export async function obstaclesOf({ dialect }: Cluster, session: Session, leaf: number): Promise<string[]> {
  const external = await session.query<{ obstacle: string }>(dialect.partitions.externalObstacles, [leaf]);
  return [...external.map(({ obstacle }) => obstacle), ...(await replacementObstacles(session, leaf))];
}

export const obstacleRefusal = (leaf: string, obstacles: readonly string[]): Refusal =>
  new Refusal(
    `${leaf} cannot become an external table on this server: it ${listOf(obstacles, 3)}. ` +
      '--view offloads it all the same, behind a view of hot and cold rows.',
  );

export async function openOffload(
  cluster: Cluster,
  request: OffloadRequest,
  hasEnded: HasEnded,
): Promise<OffloadOpening> {
  const { dialect } = cluster;
  const { user, session, root, pieces, job, unsettled } = await openTable(cluster, request, request.from, hasEnded);
  const ranged = await readRangedLeaves(session, dialect, root);
  const before = await cutoffOf(session, ranged, request);
  await requireOffloadable(cluster, session, root, request);
  const view = await chooseView(user, session, root, pieces, request.view);

  const isOld = await areBefore(
    session,
    ranged.leaves.map(({ range }) => range),
    before,
  );
  const old = new Map(ranged.leaves.filter((_, at) => isOld[at]).map((leaf) => [leaf.oid, leaf]));
  const due = [];
  for (const { oid, sql, isExternal } of await describeTables(session, dialect, [...old.keys()])) {
    if (isExternal || !(await session.execute(`SELECT 1 FROM ONLY ${sql} LIMIT 1`))) continue;
    const obstacles = view ? [] : await obstaclesOf(cluster, session, oid);
    if (obstacles.length > 0) throw obstacleRefusal(sql, obstacles);
    due.push({ ...old.get(oid)!, leaf: sql });
  }
  const fills = await resolveFills(user, root, request);
  if (fills.length > 0 && !view)
    throw new Refusal('An offload takes --fill and --fill-null only with --view. Give them to recall.');
  if (view && due.length > 0) await requireFilled(cluster, session, root, pieces.filter(hasColdRows), fills);
  const warnings = due.length > 0 ? await prepareArchive(cluster, session, job, root, request.dryRun) : [];
  if (due.length > 0 && !request.dryRun) await ensureOffloadLedger(session);
  return {
    job: { ...job, gateways: request.gateways, view, fills },
    source: root.sql,
    before,
    leaves: due.slice(0, MOST_LEAVES),
    unsettled,
    refused: view ? [] : dialect.partitions.refusedBesideExternal,
    warnings: [...warnings, ...remainderWarnings(due)],
  };
}

const remainderWarnings = ({ length }: readonly unknown[]): string[] =>
  length > MOST_LEAVES
    ? [`One run takes ${MOST_LEAVES} leaves. Run it again for ${counted(length - MOST_LEAVES, 'more', 'more')}.`]
    : [];

export async function openRecall(cluster: Cluster, request: RecallRequest, hasEnded: HasEnded): Promise<RecallOpening> {
  const { user, session, root, pieces, job, unsettled } = await openTable(cluster, request, request.into, hasEnded);
  const since = await valueOf(
    session,
    '--since',
    (await readRangedLeaves(session, cluster.dialect, root)).type,
    request.since,
  );
  const cold = pieces.filter(hasColdRows);
  const isOld = await areBefore(
    session,
    cold.map(({ definition }) => definition.range),
    since,
  );
  const wanted = cold.filter((_, at) => !isOld[at]);
  const isHere = ({ definition }: Piece): boolean => definition.table === job.table;
  const others = [...new Set(wanted.filter((piece) => !isHere(piece)).map(({ definition }) => definition.table))];
  if (others.length > 0 && !wanted.some(isHere))
    throw new Refusal(`Those leaves of ${root.sql} are in ${listOf(others)}. Name that table.`);

  const externals = await describeTables(
    session,
    cluster.dialect,
    wanted.map(({ external }) => external!),
  );
  // The rows of a partition that a person has dropped stay in the Iceberg table.
  const due = wanted.filter(isHere).flatMap(({ id, external, view, definition }) => {
    const found = externals.find(({ oid }) => oid === external);
    return found ? { id, leaf: view === null ? found.sql : definition.leaf } : [];
  });
  const fills = await resolveFills(user, root, request);
  await requireFilled(cluster, session, root, wanted.filter(isHere), fills);
  return {
    job: { ...job, fills },
    source: root.sql,
    leaves: due
      .toSorted((left, right) => left.leaf.localeCompare(right.leaf, 'en', { numeric: true }))
      .slice(0, MOST_LEAVES),
    unsettled,
    warnings: [
      ...others.map((table) => `Other leaves of ${root.sql} are in ${table}, and stay there.`),
      ...remainderWarnings(due),
    ],
  };
}
