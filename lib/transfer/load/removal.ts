// Takes rows out of a load's destination, in the transaction that publishes the new ones.
import { Refusal } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';
import { describeSelect, type SqlColumn } from '../../postgres/types.js';
import { columnsSql } from './destination.js';
import { isEmpty } from './position.js';

// A row that a policy hides would stay. With this, the server refuses the statement.
const NO_HIDDEN_ROWS = `SELECT set_config(name, 'off', true) FROM pg_catalog.pg_settings WHERE name = 'row_security'`;

/** Keeps other writers out until the transaction ends. Readers go on. */
export async function lockOutWriters(session: Session, table: string): Promise<void> {
  await session.execute(`LOCK TABLE ${table} IN EXCLUSIVE MODE`);
  await session.execute(NO_HIDDEN_ROWS);
}

/** Not by TRUNCATE, which would hold readers up, and show an empty table to those with an older snapshot. */
export async function deleteAll(session: Session, table: string): Promise<number> {
  const deleted = await session.execute(`DELETE FROM ${table}`);
  if (await isEmpty(session, table)) return deleted;
  throw new Refusal(`${table} kept rows that were to be deleted, so nothing was loaded. Check its rules and triggers.`);
}

/** Keys that have their nulls in the same columns. */
interface NullPattern {
  readonly nulls: readonly boolean[];
  readonly rows: number;
}

/** One statement for each pattern, since the server cannot join by hash on IS NOT DISTINCT FROM. */
function deleteSql(table: string, staged: string, names: readonly string[], { nulls }: NullPattern): string {
  const nullNames = names.filter((_, at) => nulls[at]);
  const equal = names.filter((_, at) => !nulls[at]).map((name) => `removed.${name} = loaded.${name}`);
  const matches = [...equal, ...nullNames.map((name) => `removed.${name} IS NULL`)];
  const conditions = nullNames.map((name) => `loaded.${name} IS NULL`);
  if (equal.length > 0) conditions.push(`EXISTS (SELECT 1 FROM ${staged} removed WHERE ${matches.join(' AND ')})`);
  return `DELETE FROM ${table} loaded WHERE ${conditions.join(' AND ')}`;
}

function miscount(table: string, key: readonly SqlColumn[], expected: number, found: number): Refusal {
  const names = listOf(key.map(({ name }) => `"${name}"`));
  const facts = `The change deletes or updates ${counted(expected, 'row')}, and ${table} has ${found} with those values of ${names}.`;
  const advice =
    found > expected
      ? 'That key is not unique. Give a --key that is, or load with --replace.'
      : 'Its rows were changed by other means, or a rule or a trigger kept them. Run the load once with --replace.';
  return new Refusal(`${facts} Nothing was loaded. ${advice}`);
}

/**
 * `staged` has the key of each row to delete. If the count is right, no other row had one of those keys, so the key need
 * not be unique in the rest of the table.
 */
export async function deleteByKey(
  session: Session,
  table: string,
  key: readonly SqlColumn[],
  staged: string,
): Promise<number> {
  const names = key.map(({ name }) => escapeIdentifier(name));
  if (columnsSql(await describeSelect(session, `SELECT ${names.join(', ')} FROM ${staged}`)) !== columnsSql(key))
    throw new Refusal(`The columns of ${table} changed during the load. Nothing was loaded; run it again.`);
  const tests = names.map((name) => `${name} IS NULL`).join(', ');
  const patterns = await session.query<NullPattern>(
    `SELECT ARRAY[${tests}] AS nulls, count(*)::float8 AS rows FROM ${staged} GROUP BY ${tests}`,
  );
  let deleted = 0;
  for (const pattern of patterns) {
    const found = await session.execute(deleteSql(table, staged, names, pattern));
    if (found !== pattern.rows) throw miscount(table, key, pattern.rows, found);
    deleted += found;
  }
  return deleted;
}
