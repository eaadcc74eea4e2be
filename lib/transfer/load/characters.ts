// Characters that a load's database cannot store: NUL, and those that its encoding lacks. Only the server knows which those are.
import { codeOf } from '../../base/errors.js';
import { withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import { allFields } from '../../iceberg/format/schema.js';
import type { Field } from '../../iceberg/format/types.js';
import { forEachOf, type RowQuery } from '../../iceberg/scan/reader.js';
import type { View } from '../../iceberg/scan/view.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import type { SqlColumn } from '../../postgres/types.js';
import { cellsLine, inputText } from '../types/copy-sql.js';
import type { ChangedValues, UnfitPolicy } from '../types/unfit.js';

export interface LoadSource {
  readonly view: View;
  /** Reads the rows, each time that it is called. */
  readonly queries: (duck: Duck, view: View) => AsyncGenerator<RowQuery>;
  /** The destination's, one for each of the view's. */
  readonly columns: readonly SqlColumn[];
  /** A new session in the destination's database. */
  readonly connect: () => Promise<Session>;
  readonly signal: AbortSignal;
}

export interface BadCharacters {
  /** A regular expression for any one of them. */
  readonly pattern: string;
  /** The fields that have some, and in how many rows. */
  readonly rows: ReadonlyMap<Field, number>;
}

export const UNTRANSLATABLE = '22P05';

const classOf = (codePoints: readonly number[]): string =>
  codePoints.map((each) => `\\x{${each.toString(16)}}`).join('');

const canStore = (session: Session, codePoint: number): Promise<boolean> =>
  session.execute('SELECT length($1::text)', [String.fromCodePoint(codePoint)]).then(
    () => true,
    (error: unknown) => {
      if (codeOf(error) !== UNTRANSLATABLE) throw error;
      return false;
    },
  );

/** The names of a struct's fields are in its JSON. */
const mayHoldText = (field: Field): boolean =>
  [field, ...allFields(field.type)].some(
    ({ type }) => type === 'string' || (typeof type !== 'string' && type.type === 'struct'),
  );

async function search(
  duck: Duck,
  session: Session,
  source: LoadSource,
  fields: readonly Field[],
): Promise<BadCharacters> {
  const { view, columns } = source;
  const takesAll = await queryValue<boolean>(session, `SELECT getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')`);
  const good: number[] = [];
  const bad = [0];
  const rows = new Map<Field, number>();
  const numbers = async (sql: string) => (await duck.connection.runAndReadAll(sql)).getRows().flat() as number[];

  async function searchField(field: Field, query: string): Promise<void> {
    const texts = `(SELECT ${inputText(field, columns[view.columns.indexOf(field)]!, 'with NUL')} AS text FROM (${query}))`;
    const unknown = `[^\\x00-\\x7f${classOf([...good, ...bad])}]`;
    const characters = `SELECT DISTINCT unicode(c) FROM (SELECT unnest(regexp_extract_all(text, '${unknown}')) AS c FROM ${texts})`;
    for (const codePoint of takesAll ? [] : await numbers(characters))
      ((await canStore(session, codePoint)) ? good : bad).push(codePoint);
    const [count] = await numbers(
      `SELECT count(*)::DOUBLE FROM ${texts} WHERE regexp_matches(text, '[${classOf(bad)}]')`,
    );
    if (count) rows.set(field, (rows.get(field) ?? 0) + count);
  }

  await forEachOf(source.queries(duck, view), async ({ sql }) => {
    for (const field of fields.filter(mayHoldText)) await searchField(field, sql);
  });
  return { pattern: `[${classOf(bad)}]`, rows };
}

/** Reads those of the view's columns once more. */
export const findBadCharacters = (source: LoadSource, fields: readonly Field[]): Promise<BadCharacters> =>
  withSession(source.connect(), (session) =>
    withDuck({ signal: source.signal }, (duck) => search(duck, session, source, fields)),
  );

/** SQL for a row's line of COPY text, in which the policy has been applied, and what that changes. */
export async function lineUnder(
  policy: UnfitPolicy | undefined,
  source: LoadSource,
): Promise<{ line: string; changes: ChangedValues[] }> {
  const { view, columns } = source;
  if (!policy) return { line: cellsLine(view.columns, columns), changes: [] };
  const remedyOf = ({ id }: Field) => (policy[id]!.includes('replace') ? 'replace' : 'null');
  const fields = view.columns.filter((field) => policy[field.id] && (!field.required || remedyOf(field) === 'replace'));
  const { pattern, rows } = await findBadCharacters(source, fields);
  const repairs = new Map([...rows.keys()].map((field) => [field.id, { pattern, remedy: remedyOf(field) }] as const));
  return {
    line: cellsLine(view.columns, columns, repairs),
    changes: [...rows].map(([field, count]) => ({ column: field.name, remedy: remedyOf(field), rows: count })),
  };
}
