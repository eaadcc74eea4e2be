// The view of hot and cold rows: the table, which stays an ordinary one, and a branch for each piece.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { rangeCondition } from '../../greengage/tiering/partitions.js';
import {
  columnList,
  copyGrants,
  describeTables,
  readColumns,
  type TableFacts,
} from '../../greengage/tiering/tables.js';
import { changeOffload, readOffloads } from '../../ledger/offloads.js';
import { escapeIdentifier, escapeLiteral, queryValue, type Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { oidOf, qualifiedName } from '../load/destination.js';
import { columnSources, type ColumnSource } from './fills.js';
import { externalOf, type Fill, type Piece, type PieceDefinition } from './piece.js';

const commentOf = ({ sql }: TableFacts): string => `The hot and cold rows of ${sql}`;

export const hasColdRows = ({ state }: Piece): boolean => ['exchanged', 'cold', 'recalling'].includes(state);

/** Undefined if it has been dropped. */
export async function viewNameOf(session: Session, pieces: readonly Piece[]): Promise<string | undefined> {
  const [found] = await session.query<{ name: string }>(
    'SELECT oid::regclass::text AS name FROM pg_class WHERE oid = ANY ($1::oid[])',
    [pieces.flatMap(({ view }) => view ?? [])],
  );
  return found?.name;
}

/** The qualified name of the view that is asked for. All of a table's cold rows are reached in one way. */
export async function chooseView(
  user: Session,
  session: Session,
  root: TableFacts,
  pieces: readonly Piece[],
  asked?: string,
) {
  const cold = pieces.filter(hasColdRows);
  const present = await viewNameOf(session, cold);
  if (asked === undefined) {
    if (cold.every(({ view }) => view === null)) return undefined;
    throw new Refusal(`The cold rows of ${root.sql} are behind a view. Add --view ${present ?? 'NAME'}.`);
  }
  const externals = cold.flatMap(({ view, external }) => (view === null ? external! : []));
  if (await session.execute('SELECT 1 FROM pg_class WHERE oid = ANY ($1::oid[])', [externals]))
    throw new Refusal(`${root.sql} has external leaves. Drop --view, or recall them first.`);
  const view = await qualifiedName(user, asked, '--view');
  if (present !== undefined && present !== view)
    throw new Refusal(`The cold rows of ${root.sql} are behind ${present}. Give --view that name.`);
  const oid = await oidOf(session, view);
  if (
    !present &&
    oid &&
    (await queryValue(session, `SELECT obj_description($1, 'pg_class')`, [oid])) !== commentOf(root)
  )
    throw new Refusal(`${view} exists. Choose another --view.`);
  const mayCreate = `SELECT 1 FROM pg_catalog.pg_namespace WHERE strpos($1, quote_ident(nspname) || '.') = 1 AND has_schema_privilege(oid, 'CREATE')`;
  if (!(await user.execute(mayCreate, [view])))
    throw new Refusal(`GGFLOW_SQL_USER may not create ${view}. Choose another schema for --view.`);
  if (
    await queryValue(session, `SELECT row_to_json(c) ->> 'relrowsecurity' = 'true' FROM pg_class c WHERE oid = $1`, [
      root.oid,
    ])
  )
    throw new Refusal(`${root.sql} has row security, which a view would pass by. Drop --view.`);
  return view;
}

function branchOf(sources: readonly ColumnSource[], { id, state, definition }: Piece): string {
  const values = sources.map(({ column, written, fill }) => {
    if (written) return escapeIdentifier(written.name);
    return `${fill.value === null ? 'NULL' : escapeLiteral(fill.value)}::${column.declared}`;
  });
  // The rows come back in the transaction that changes this state, so every snapshot sees them in just one place.
  const gate = ` AND NOT EXISTS (SELECT 1 FROM ggflow.offload WHERE id = '${id}' AND state = 'recalled')`;
  return `SELECT ${values.join(', ')} FROM ${externalOf(id)} WHERE ${rangeCondition(definition.range)}${state.startsWith('recall') ? gate : ''}`;
}

/** So that later runs show and recall the same values, without being told again. */
async function recordFills(session: Session, piece: Piece, sources: readonly ColumnSource[]): Promise<void> {
  const fills = sources.flatMap(({ fill }) => fill ?? []);
  if (JSON.stringify(fills) !== JSON.stringify(piece.definition.fills ?? []))
    await changeOffload(session, piece, { definition: { ...piece.definition, fills } });
}

/**
 * Gives the view a branch for each piece that the ledger has. Only an offload, with `takesNewColumns`, adds to its columns.
 * Call in a transaction.
 */
export async function defineView(
  { dialect }: Cluster,
  session: Session,
  root: TableFacts,
  view: string,
  { takesNewColumns, fills }: { readonly takesNewColumns?: boolean; readonly fills?: readonly Fill[] } = {},
) {
  const oid = await oidOf(session, view);
  const all = await readColumns(session, root.oid);
  const columns = oid === null || takesNewColumns ? all : all.slice(0, (await readColumns(session, oid)).length);
  // One that has been recalled keeps its closed branch until the snapshots that need it are gone.
  const pieces = (await readOffloads<PieceDefinition>(session, { root: root.oid })).filter(
    (piece) => hasColdRows(piece) || (piece.state === 'recalled' && piece.view !== null),
  );
  const present = await describeTables(
    session,
    dialect,
    pieces.map(({ external }) => external!),
  );
  const branches: string[] = [];
  for (const piece of pieces.filter(({ external }) => present.some((table) => table.oid === external))) {
    const sources = await columnSources(session, root, piece, columns, fills);
    await recordFills(session, piece, sources);
    branches.push(branchOf(sources, piece));
  }
  const select = [`SELECT ${columnList(columns)} FROM ${root.sql}`, ...branches].join(' UNION ALL ');
  // The subquery keeps the server from passing an UPDATE or a DELETE on to the table, where it would miss the cold rows.
  await blamingUser(`${view} cannot be defined`, () =>
    session.execute(`CREATE OR REPLACE VIEW ${view} AS SELECT * FROM (${select}) hot_and_cold`),
  );
  if (oid === null) {
    await session.execute(`COMMENT ON VIEW ${view} IS ${escapeLiteral(commentOf(root))}`);
    await copyGrants(session, root.sql, view, 'SELECT');
  }
  await session.execute(
    'UPDATE ggflow.offload SET view = $1::text::regclass WHERE root::oid = $2 AND view IS NOT NULL',
    [view, root.oid],
  );
}
