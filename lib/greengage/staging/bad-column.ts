// The server does not say which column holds a value that it cannot send. Reading half of them at a time finds it.
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { withSession, type Session } from '../../postgres/session.js';

export interface SuspectColumns {
  /** A new session, since the one that failed may be in a failed transaction. */
  readonly connect: () => Promise<Session>;
  /** A FROM item. */
  readonly from: string;
  /** Each as the user calls it, and as `from` does. */
  readonly columns: readonly { readonly name: string; readonly sql: string }[];
}

/** Bad data, a value past a limit of the server, or a damaged one. */
const OF_A_VALUE = /^(22|54|XX)\w{3}$/;

async function findColumn(
  session: Session,
  code: string,
  { from, columns }: SuspectColumns,
): Promise<string | undefined> {
  const fails = (some: SuspectColumns['columns']): Promise<boolean> =>
    session
      .execute(`SELECT ${some.map(({ sql }) => `count(convert_to(concat(${sql}), 'UTF8'))`).join(', ')} FROM ${from} s`)
      .then(
        () => false,
        (error: unknown) => codeOf(error) === code,
      );
  let left = columns;
  while (left.length > 1) {
    const half = left.length >> 1;
    left = (await fails(left.slice(0, half))) ? left.slice(0, half) : left.slice(half);
  }
  // If reading no column at all fails too, the fault is not a column's.
  return (await fails(left)) && !(await fails([{ name: '', sql: `''` }])) ? left[0]!.name : undefined;
}

/** Throws a refusal that names the column if one of them gives the same error again, and otherwise the error. */
export async function blameColumn(error: unknown, suspects: SuspectColumns): Promise<never> {
  const code = codeOf(error) ?? '';
  if (!OF_A_VALUE.test(code)) throw error;
  const name = await withSession(suspects.connect(), (session) => findColumn(session, code, suspects));
  if (name === undefined) throw error;
  const cause = messageOf(error).replace(/\.$/, '');
  throw new Refusal(
    `Column "${name}" has a value that cannot be read. ${cause[0]!.toUpperCase()}${cause.slice(1)}. ` +
      'Correct it, or convert or leave it out in --query.',
  );
}
