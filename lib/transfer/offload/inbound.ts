// The steps of one piece's recall. The rows come straight from the Iceberg table, so it needs no gateway.
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { NOW } from '../../greengage/resize/older-transactions.js';
import { readChecksum, rowsIn } from '../../greengage/staging/evidence.js';
import {
  BOUNDS_CONSTRAINT,
  alterGently,
  createLike,
  lockWholly,
  replaceLeaf,
  type Waiting,
} from '../../greengage/tiering/exchange.js';
import {
  columnList,
  readColumns,
  type DeclaredColumn,
  type LeafLayout,
  type TableFacts,
} from '../../greengage/tiering/tables.js';
import { textLiteral } from '../../iceberg/scan/duck-sql.js';
import { fragmentsOf } from '../../iceberg/scan/fragments.js';
import { planScan } from '../../iceberg/scan/plan.js';
import { changeOffload, takenOver } from '../../ledger/offloads.js';
import { USE_OWN_CONVENTIONS, USE_PLAIN_STORAGE } from '../../postgres/own-settings.js';
import { escapeIdentifier, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { copyIn } from '../load/copy-in.js';
import { oidOf } from '../load/destination.js';
import { queriesOf } from '../load/part.js';
import { connectSource } from '../once/login.js';
import { cellsLine } from '../types/copy-sql.js';
import { loadArchive } from './archive.js';
import { columnSources, type ColumnSource } from './fills.js';
import {
  coldView,
  describeRoot,
  heldPiece,
  readPiece,
  recallSchemaOf,
  type Fill,
  type Piece,
  type TierJob,
} from './piece.js';
import { defineView, viewNameOf } from './view.js';

export interface Arrival {
  readonly id: string;
  readonly holder: string;
}

export interface Copied {
  readonly rows: number;
  /** The server's time just after the copy was committed. */
  readonly since: string;
  readonly warnings: readonly string[];
}

const NO_AUTOMATIC_ANALYZE = 'SET LOCAL gp_autostats_mode = none';

const draftOf = (id: string): string => `${recallSchemaOf(id)}.draft`;
const copyOf = (id: string): string => `${recallSchemaOf(id)}.recalled_${id}`;

export async function beginArrival(
  cluster: Cluster,
  job: TierJob,
  { id, holder }: Arrival,
): Promise<{ result: unknown } | Waiting> {
  const session = await cluster.connect(job.database);
  const piece = await readPiece(session, id);
  if (piece?.state === 'recalling' && piece.holder === holder) return { result: undefined };
  if (piece?.state !== 'cold') throw takenOver();
  const root = await describeRoot(cluster, session, job);
  const view = await viewNameOf(session, [piece]);
  return alterGently(cluster, session, { ...job, table: view ?? root.sql }, async () => {
    await changeOffload(session, piece, { state: 'recalling', holder });
    await session.execute(
      `CREATE SCHEMA ${recallSchemaOf(id)}; GRANT ALL ON SCHEMA ${recallSchemaOf(id)} TO ${root.owner}`,
    );
    if (view) await defineView(cluster, session, root, view, { fills: job.fills });
  });
}

type Pairs = readonly ColumnSource[];

const changeWarnings = (pairs: Pairs, leaf: string): string[] =>
  pairs.flatMap(({ column: { name, declared }, written }) =>
    !written || written.declared === declared
      ? []
      : `Column "${name}" of ${leaf} was ${written.declared}, and is converted to ${declared}.`,
  );

/** As a cell of COPY's text format. */
const cellOf = ({ value }: Fill): string =>
  value?.replaceAll('\\', '\\\\').replaceAll('\t', '\\t').replaceAll('\n', '\\n').replaceAll('\r', '\\r') ?? '\\N';

async function createCopy(
  { dialect }: Cluster,
  session: Session,
  root: TableFacts,
  piece: Piece,
  pairs: Pairs,
): Promise<void> {
  const { layout } = piece.definition;
  const encodings = pairs.flatMap(({ column, written }) => {
    const options = layout?.encodings.find((each) => each.column === written?.name)?.options;
    return options ? `, COLUMN ${escapeIdentifier(column.name)} ENCODING (${options})` : [];
  });
  const distribution = await queryValue<string>(session, 'SELECT pg_get_table_distributedby($1)', [root.oid]);
  const copy = draftOf(piece.id);
  // An exchange copies the constraints itself.
  const constraints = dialect.partitions.exchanges ? '' : 'INCLUDING CONSTRAINTS';
  await session.execute(`${USE_PLAIN_STORAGE}; ${NO_AUTOMATIC_ANALYZE}`);
  await createLike(
    session,
    dialect,
    { root, leaf: piece.external! },
    {
      create: (model) =>
        `CREATE TABLE ${copy} (LIKE ${model} INCLUDING DEFAULTS ${constraints} ${encodings.join('')}) ${layout?.storage ?? ''} ${distribution}`,
      alter: `ALTER TABLE ${copy}`,
    },
  );
  await session.execute(`ALTER TABLE ${copy} OWNER TO ${root.owner}`);
  if (!layout || dialect.partitions.exchanges) return;
  const bounds = await queryValue<string | null>(session, 'SELECT pg_get_partition_constraintdef($1)', [
    piece.external,
  ]);
  if (bounds) await session.execute(`ALTER TABLE ${copy} ADD CONSTRAINT ${BOUNDS_CONSTRAINT} CHECK (${bounds})`);
}

/** Returns warnings. An index on a column that has been dropped or renamed is left out. */
async function createIndexes(session: Session, copy: string, indexes: LeafLayout['indexes'] = []): Promise<string[]> {
  const warnings = [];
  for (const { name, definition } of indexes) {
    await session.execute('SAVEPOINT index');
    try {
      await session.execute(`CREATE INDEX ${escapeIdentifier(name)} ON ${copy} ${definition}`);
    } catch (error) {
      if (!codeOf(error)?.startsWith('42')) throw error;
      await session.execute('ROLLBACK TO index');
      warnings.push(`The index ${name}, ${definition}, was not made again: ${messageOf(error)}.`);
    }
  }
  return warnings;
}

async function fillCopy(cluster: Cluster, session: Session, job: TierJob, piece: Piece, pairs: Pairs): Promise<void> {
  const { signal } = cluster;
  const { leaf, table: label, written, checksum } = piece.definition;
  const filled = pairs.filter((pair) => pair.written);
  const names = columnList(filled.map(({ column }) => column));
  const copy = draftOf(piece.id);
  const table = await loadArchive(piece.definition);
  const view = coldView(
    table,
    piece,
    filled.map((pair) => pair.written!),
  );
  const { tasks } = await planScan(table, view, { signal });
  const columns = await describeSelect(session, `SELECT ${names} FROM ${copy}`);
  const source = {
    view,
    queries: queriesOf(table, fragmentsOf(tasks, 1), signal),
    columns,
    connect: () => connectSource(cluster, job.database),
    signal,
  };
  const later = pairs.filter((pair) => pair.fill);
  const laterCells = textLiteral(later.map(({ fill }) => `\t${cellOf(fill!)}`).join(''));
  const line = `concat(${cellsLine(view.columns, columns)}, ${laterCells})`;
  const target = `${copy} (${columnList([...filled, ...later].map(({ column }) => column))})`;
  const rows = await copyIn(session, target, { ...source, line });

  const isAsWritten = ({ column, written }: Pairs[number]): boolean => column.declared === written!.declared;
  const isComparable =
    piece.external === written!.firstOid && filled.length === written!.columns.length && filled.every(isAsWritten);
  const isSame = isComparable
    ? (await readChecksum(session, `(SELECT ${names} FROM ${copy})`)) === checksum
    : rows === rowsIn(checksum!);
  if (!isSame)
    throw new Refusal(
      `The ${rows} rows that ${label} has for ${leaf} are not the ${rowsIn(checksum!)} that were offloaded.`,
    );
}

/** The copy exists only once it is complete and checked. */
export async function copyBack(cluster: Cluster, job: TierJob, { id, holder }: Arrival): Promise<Copied> {
  const own = await cluster.connect(job.database);
  const piece = await heldPiece(own, id, holder);
  const { leaf, layout, checksum } = piece.definition;
  const root = await describeRoot(cluster, own, job);
  const pairs = await columnSources(own, root, piece, await readColumns(own, root.oid), job.fills);
  const warnings = changeWarnings(pairs, leaf);
  if (piece.state === 'recalling' && !(await oidOf(own, copyOf(id)))) {
    // The table's defaults, constraints and index expressions are its owner's code.
    const session = await connectSource(cluster, job.database);
    await session.execute(USE_OWN_CONVENTIONS);
    await blamingUser(`${leaf} cannot be recalled`, async () => {
      // In a transaction of its own, since LIKE locks the table until the commit, and would hold up other leaves' exchanges.
      await inTransaction(session, async () => {
        await session.execute(`DROP TABLE IF EXISTS ${draftOf(id)}`);
        await createCopy(cluster, session, root, piece, pairs);
      });
      await inTransaction(session, async () => {
        await session.execute(`${NO_AUTOMATIC_ANALYZE}; LOCK TABLE ${draftOf(id)}`);
        await fillCopy(cluster, session, job, piece, pairs);
        warnings.push(...(await createIndexes(session, draftOf(id), layout?.indexes)));
        await session.execute(`ALTER TABLE ${draftOf(id)} RENAME TO recalled_${id}`);
      });
    });
    // The planner can do without.
    if (layout) await session.execute(`ANALYZE ${copyOf(id)}`).catch(() => undefined);
  }
  return { rows: rowsIn(checksum!), since: await queryValue(own, NOW), warnings };
}

const shapeOf = (columns: readonly DeclaredColumn[]): string =>
  JSON.stringify(columns.map(({ name, declared }) => [name, declared]));

export async function exchangeBack(
  cluster: Cluster,
  job: TierJob,
  { id, holder }: Arrival,
  since: string,
): Promise<{ result: unknown } | Waiting> {
  const { dialect } = cluster;
  const session = await cluster.connect(job.database);
  const piece = await heldPiece(session, id, holder);
  if (piece.state === 'recalled') return { result: undefined };
  const root = await describeRoot(cluster, session, job);
  const copy = await oidOf(session, copyOf(id));
  if (piece.state !== 'recalling' || !copy) throw takenOver();

  async function requireSameShape(): Promise<DeclaredColumn[]> {
    const columns = await readColumns(session, root.oid);
    const policies =
      'SELECT DISTINCT numsegments, pg_get_table_distributedby(localoid) FROM gp_distribution_policy WHERE localoid IN ($1, $2)';
    const isSpreadAlike = piece.view !== null || (await session.execute(policies, [root.oid, copy])) === 1;
    if (isSpreadAlike && shapeOf(columns) === shapeOf(await readColumns(session, copy!))) return columns;
    throw new Refusal(`${root.sql} has been altered, or is being resized. Run the recall again once that is over.`);
  }

  if (piece.view === null) {
    return alterGently(cluster, session, { ...job, table: root.sql, since }, async () => {
      await lockWholly(session, root.sql, job.lockWaitMs);
      await requireSameShape();
      await changeOffload(session, piece, { state: 'recalled' });
      await blamingUser(`${piece.definition.leaf} cannot be recalled`, () =>
        replaceLeaf(session, dialect, root, piece.external!, copy),
      );
    });
  }
  return inTransaction(session, async () => {
    await session.execute(`${NO_AUTOMATIC_ANALYZE}; LOCK TABLE ${root.sql} IN ROW EXCLUSIVE MODE`);
    const names = columnList(await requireSameShape());
    const inserted = await blamingUser(`${piece.definition.leaf} cannot be recalled`, () =>
      session.execute(
        `INSERT INTO ${root.sql} (${names}) ${dialect.relations.overridingIdentity} SELECT ${names} FROM ${copyOf(id)}`,
      ),
    );
    if (inserted !== rowsIn(piece.definition.checksum!))
      throw new Refusal(
        `${root.sql} took ${inserted} of ${rowsIn(piece.definition.checksum!)} rows, so they stay cold. Check its rules and triggers.`,
      );
    // Last, because an UPDATE locks the whole ledger until the commit.
    await changeOffload(session, piece, { state: 'recalled' });
    return { result: undefined };
  });
}
