// Writes estimates where ANALYZE would, which cannot read an external table. They live on the coordinator alone.
import { batchesOf, sum } from '../../base/collections.js';
import { escapeLiteral, type Session } from '../../postgres/session.js';
import type { ColumnEstimate, Estimate } from './estimate.js';

export interface RelationEstimate extends Omit<Estimate, 'columns'> {
  readonly relation: string;
  /** One for each of the relation's, or undefined for one of which nothing is known. */
  readonly columns: readonly (ColumnEstimate | undefined)[];
}

interface Attribute {
  readonly relation: string;
  readonly oid: number;
  readonly number: number;
  readonly type: number;
  /** Negative where it varies. */
  readonly length: number;
  readonly less: number | null;
  readonly equal: number | null;
}

const MOST_COMMON_VALUES = 1;
const HISTOGRAM = 2;
const PAGE_BYTES = 32_768;
/**
 * What a request from every segment costs, however few its rows. With less, the server would rather reuse a prepared
 * statement's plan that reads all ranges than make one that reads a few.
 */
const PAGES_OF_A_REQUEST = 1000;

const operatorOf = (name: string): string =>
  `(SELECT oid FROM pg_operator WHERE oprname = '${name}' AND oprleft = atttypid AND oprright = atttypid AND oprnamespace = 11)`;

const ATTRIBUTES = `
  SELECT relation, attrelid AS oid, attnum AS number, atttypid AS type, attlen AS length,
         ${operatorOf('<')} AS less, ${operatorOf('=')} AS equal
    FROM unnest($1::text[]) relation JOIN pg_attribute ON attrelid = relation::regclass
   WHERE attnum > 0 AND NOT attisdropped ORDER BY attnum`;

const widthOf = ({ length }: Attribute, column?: ColumnEstimate): number =>
  length > 0 ? length : Math.ceil(column?.width ?? 32);

/** The kind, operator, numbers and values of pg_statistic's first slot. */
function slotOf({ type, less, equal }: Attribute, { bounds, nullFraction, distinct }: ColumnEstimate): string[] {
  const values = `array_in(${escapeLiteral(`{${bounds.join()}}`)}, ${type}, -1)`;
  if (less && bounds.length > 1) return [String(HISTOGRAM), String(less), 'NULL', values];
  if (equal && bounds.length === 1 && distinct === 1)
    return [String(MOST_COMMON_VALUES), String(equal), `'{${1 - nullFraction}}'`, values];
  return ['0', '0', 'NULL', 'NULL'];
}

function statisticRow(attribute: Attribute, column: ColumnEstimate, hasCollations: boolean): string {
  const [kind, operator, numbers, values] = slotOf(attribute, column);
  const slots = [`${kind}, 0, 0, 0, 0`, `${operator}, 0, 0, 0, 0`, ...(hasCollations ? ['0, 0, 0, 0, 0'] : [])];
  return `(${attribute.oid}, ${attribute.number}, false, ${column.nullFraction}, ${widthOf(attribute, column)}, ${column.distinct},
           ${slots.join(', ')}, ${numbers}, NULL, NULL, NULL, NULL, ${values}, NULL, NULL, NULL, NULL)`;
}

/** Call last in a transaction. On version 6 it holds up others' DDL until the commit, but no query. */
export async function storeEstimates(
  session: Session,
  estimates: readonly RelationEstimate[],
  overcount = 1,
): Promise<void> {
  const attributes = await session.query<Attribute>(ATTRIBUTES, [estimates.map(({ relation }) => relation)]);
  const hasCollations =
    (await session.execute(
      `SELECT 1 FROM pg_attribute WHERE attrelid = 'pg_statistic'::regclass AND attname = 'stacoll1'`,
    )) > 0;
  const statistics: string[] = [];
  const sizes: string[] = [];
  for (const { relation, rows, columns } of estimates) {
    const own = attributes.filter((attribute) => attribute.relation === relation);
    statistics.push(...own.flatMap((each, at) => (columns[at] ? statisticRow(each, columns[at], hasCollations) : [])));
    const bytes = rows * sum(own.map((each, at) => widthOf(each, columns[at])));
    const pages = Math.min(2 ** 31 - 1, Math.ceil(bytes / PAGE_BYTES) + PAGES_OF_A_REQUEST);
    sizes.push(`(${own[0]!.oid}::oid, ${Math.max(rows / overcount, 1)}, ${pages})`);
  }
  await session.execute('SET LOCAL allow_system_table_mods = on');
  await session.execute('DELETE FROM pg_statistic WHERE starelid = ANY ($1::oid[])', [
    [...new Set(attributes.map(({ oid }) => oid))],
  ]);
  for (const batch of batchesOf(statistics, 200))
    await session.execute(batch.map((row) => `INSERT INTO pg_statistic VALUES ${row}`).join(';'));
  await session.execute(
    `UPDATE pg_class SET reltuples = size.tuples, relpages = size.pages
       FROM (VALUES ${sizes.join(', ')}) size (relation, tuples, pages) WHERE pg_class.oid = size.relation`,
  );
}
