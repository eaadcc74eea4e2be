// Copies a source, as one statement sees it, into a staging table whose segments can each be read again and again.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { escapeLiteral, queryValue, type Session } from '../../postgres/session.js';
import type { SqlType } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import type { Cluster } from '../cluster/cluster.js';
import { requireRoom } from './disk.js';
import { placeGroups, type Group, type GroupPlacement, type GroupSizes } from './placement.js';
import type { Source } from './source.js';

export interface StagedColumn {
  /** A plain SQL identifier. */
  readonly name: string;
  /** An expression over the source's columns. */
  readonly sql: string;
  readonly type: SqlType;
}

/** Which segment gets a row. Expressions and keys are in terms of the staged columns. */
export type Grouping =
  | { readonly kind: 'hashed'; readonly key: readonly string[] }
  | { readonly kind: 'random' }
  /** `content` is taken modulo the number of segments. Default: 0. */
  | { readonly kind: 'single'; readonly content?: number }
  /** `key` gives text and never null. A group of twice `splitBytes` or more is spread over several segments. */
  | { readonly kind: 'grouped'; readonly key: string; readonly splitBytes: number };

export interface StagingPlan {
  readonly source: Source;
  readonly columns: readonly StagedColumn[];
  readonly grouping: Grouping;
  /** Text to keep in the column `SORT_COLUMN`, for readers that need their rows in its order. */
  readonly sortKey?: string;
}

export interface SegmentShare {
  readonly content: number;
  readonly rows: number;
  readonly bytes: number;
}

export interface TableShare extends SegmentShare {
  /** As a session on a segment names it. */
  readonly table: string;
}

export const SORT_COLUMN = 'sort_key';
const GROUPS_PLACED = 1000;
const ROWS_MEASURED = 2000;
const ESTIMATE_MARGIN = 10;
const ROW_OVERHEAD = 12;

const namesOf = (columns: readonly Pick<StagedColumn, 'name'>[]): string => columns.map(({ name }) => name).join(', ');

/** Added by halves, since a chain of a thousand terms overflows the planner's stack. */
const added = (terms: readonly string[], half = terms.length >> 1): string =>
  half === 0 ? terms[0]! : `(${added(terms.slice(0, half))} + ${added(terms.slice(half))})`;
const bytesOf = (columns: readonly Pick<StagedColumn, 'name'>[]): string =>
  `sum(${added([`${ROW_OVERHEAD}`, ...columns.map(({ name }) => `coalesce(pg_column_size(${name}), 0)::bigint`)])})::float8`;

/** A FROM item with the staged columns. */
export const projection = ({ source, columns }: Pick<StagingPlan, 'source' | 'columns'>): string =>
  `(SELECT ${columns.map(({ name, sql }) => `${sql} AS ${name}`).join(', ')} FROM ${source.sql} source)`;

/** Reads all of `from`. Without a key there is one group. */
export async function measureGroups(
  session: Session,
  from: string,
  columns: readonly StagedColumn[],
  key = `''::text`,
): Promise<GroupSizes> {
  const rows = await session.query<Group & { groups: number; allRows: number; allBytes: number }>(
    `SELECT key, n AS rows, bytes, (count(*) OVER ())::float8 AS groups,
            sum(n) OVER () AS "allRows", sum(bytes) OVER () AS "allBytes"
       FROM (SELECT ${key} AS key, count(*)::float8 AS n, ${bytesOf(columns)} AS bytes FROM ${from} staged GROUP BY 1) g
      ORDER BY bytes DESC, key LIMIT ${GROUPS_PLACED}`,
  );
  const { groups = 0, allRows = 0, allBytes = 0 } = rows[0] ?? {};
  return {
    largest: rows.map(({ key, rows, bytes }) => ({ key, rows, bytes })),
    groups,
    rows: allRows,
    bytes: allBytes,
  };
}

/** The planner's guess at the rows of a FROM item, and at the bytes of each. */
export async function plannedSize(session: Session, from: string): Promise<{ rows: number; width: number }> {
  const top = await queryValue<string>(session, `EXPLAIN SELECT * FROM ${from} staged`);
  const [, rows = 0, width = 0] = /rows=(\d+) width=(\d+)/.exec(top) ?? [];
  return { rows: Number(rows), width: Number(width) + ROW_OVERHEAD };
}

const plannedBytes = (session: Session, from: string): Promise<number> =>
  plannedSize(session, from).then(({ rows, width }) => rows * width);

const contentOf = (grouping: Grouping, segments: number): number =>
  grouping.kind === 'single' ? (grouping.content ?? 0) % segments : 0;

/** The select list's last item and the rest of the statement, for rows that go where `route` says. */
function routing(grouping: Grouping, from: string, routes: readonly number[], placement?: GroupPlacement): string {
  const list = (values: readonly number[]): string => `'{${values.join(',')}}'::int[]`;
  const anyOf = (array: string): string => `(${array})[1 + floor(random() * array_length(${array}, 1))::int]`;
  if (grouping.kind !== 'grouped') return `${routes[contentOf(grouping, routes.length)]} FROM ${from} s`;
  const hashed = `(${list(routes)})[1 + (hashtext(s.key) & 2147483647) % ${routes.length}]`;
  const placed = (placement?.groups ?? []).map(
    ({ key, contents }) => `(${escapeLiteral(key)}::text, ${list(contents.map((content) => routes[content]!))})`,
  );
  if (placed.length === 0) return `${hashed} FROM ${from} s`;
  return `coalesce(${anyOf('p.routes')}, ${hashed})
            FROM ${from} s LEFT JOIN (VALUES ${placed.join(', ')}) p (key, routes) ON p.key = s.key`;
}

/** The mean bytes of the first rows of a FROM item. */
const sampleWidth = (session: Session, from: string, columns: readonly Pick<StagedColumn, 'name'>[]): Promise<number> =>
  queryValue(
    session,
    `SELECT coalesce(${bytesOf(columns)} / count(*), 0) FROM (SELECT * FROM ${from} s LIMIT ${ROWS_MEASURED}) sample`,
  );

/** Measuring every row takes half as long as copying it, so a table is measured only if a wide estimate does not fit. */
async function requireRoomFor(
  cluster: Cluster,
  session: Session,
  plan: StagingPlan,
  spread: (bytes: number) => number[],
) {
  const from = projection(plan);
  const check = (bytes: number): Promise<void> => requireRoom(cluster, session, spread(bytes));
  const planned = await plannedSize(session, from);
  if (!plan.source.isStored) return check(planned.rows * planned.width);
  const rows = await queryValue<number>(session, `SELECT count(*)::float8 FROM ${plan.source.sql} source`);
  const width = Math.max(planned.width, await sampleWidth(session, from, plan.columns));
  await check(ESTIMATE_MARGIN * rows * width).catch(async (error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    await check((await measureGroups(session, from, plan.columns)).bytes);
  });
}

async function fill(cluster: Cluster, session: Session, name: string, plan: StagingPlan, options: FreezeOptions) {
  const { checksDisk } = options;
  const { source, columns, grouping, sortKey } = plan;
  if (!source.isStored) await cluster.staging.requireStageable?.(session, source.sql);
  const routes = options.routes ?? (await cluster.staging.routes(session));
  const evenly = (bytes: number): number[] => routes.map(() => bytes / routes.length);
  const check = async (bytes: () => Promise<readonly number[]>): Promise<void> =>
    checksDisk ? requireRoom(cluster, session, await bytes()) : undefined;
  const definitions = columns.map((column) => `${column.name} ${column.type.sql}`);
  let from = projection(plan);
  let placement: GroupPlacement | undefined;

  if (grouping.kind === 'grouped') {
    if (!source.isStored) {
      // Placing the groups takes two readings, and a query or an external table may give its rows only once.
      // And given a volatile expression over a replicated table, version 6 inserts every segment's copy of each row.
      await check(async () => evenly(await plannedBytes(session, from)));
      await cluster.staging.createScratch(session, 'ggflow_rows', definitions.join(', '));
      await session.execute(`INSERT INTO pg_temp.ggflow_rows SELECT * FROM ${from} staged`);
      from = 'pg_temp.ggflow_rows';
    }
    placement = placeGroups(
      await measureGroups(session, from, columns, grouping.key),
      routes.length,
      grouping.splitBytes,
    );
    await check(() => Promise.resolve(placement!.bytes));
    from = `(SELECT *, ${grouping.key} AS key FROM ${from} staged)`;
  } else if (checksDisk) {
    const onOne = (bytes: number): number[] =>
      routes.map((_, at) => (at === contentOf(grouping, routes.length) ? bytes : 0));
    await requireRoomFor(cluster, session, plan, grouping.kind === 'single' ? onOne : evenly);
  }

  const sort = grouping.kind === 'grouped' && sortKey === grouping.key ? 's.key' : sortKey;
  const selected = `SELECT ${namesOf(columns)}${sort ? `, ${sort}` : ''}`;
  if (sort) definitions.push(`${SORT_COLUMN} text`);
  if (grouping.kind === 'hashed' || grouping.kind === 'random') {
    await cluster.staging.create(session, name, definitions.join(', '), grouping.kind === 'hashed' ? grouping.key : []);
    const filled = namesOf(sort ? [...columns, { name: SORT_COLUMN }] : columns);
    return session.execute(`INSERT INTO ${name} (${filled}) ${selected} FROM ${from} s`);
  }
  await cluster.staging.create(session, name, [...definitions, 'route int'].join(', '), ['route']);
  return session.execute(`INSERT INTO ${name} ${selected}, ${routing(grouping, from, routes, placement)}`);
}

/** What each segment that has rows of a staging table holds. Measuring every row would double the time. */
export async function readShares(
  { staging }: Pick<Cluster, 'staging'>,
  session: Session,
  name: string,
  columns: readonly Pick<StagedColumn, 'name'>[],
): Promise<TableShare[]> {
  const table = await staging.nameOnSegments(session, name);
  const counts = await session.query<Omit<SegmentShare, 'bytes'>>(
    `SELECT ${staging.contentOfRow} AS content, count(*)::float8 AS rows FROM ${name} GROUP BY 1 ORDER BY 1`,
  );
  const width = await sampleWidth(session, name, columns);
  return counts.map((count) => ({ ...count, table, bytes: Math.round(count.rows * width) }));
}

export interface FreezeOptions {
  /** Who needs the table, for whoever finds it in their way. */
  readonly owner: string;
  readonly checksDisk: boolean;
  /** From a caller that freezes several sources in one transaction. */
  readonly routes?: readonly number[];
}

/** Creates and fills the staging table `name`. Call in a transaction that locked the source before it took its snapshot. */
export async function freeze(
  cluster: Cluster,
  session: Session,
  name: string,
  plan: StagingPlan,
  options: FreezeOptions,
): Promise<TableShare[]> {
  const copied = await blamingUser('Reading the source failed', () => fill(cluster, session, name, plan, options));
  await session.execute(`COMMENT ON TABLE ${name} IS ${escapeLiteral(options.owner)}`);
  const shares = await readShares(cluster, session, name, plan.columns);
  const found = sum(shares.map(({ rows }) => rows));
  if (found !== copied) throw new Error(`The source gave ${copied} rows, but the segments hold ${found} of them.`);
  return shares;
}
