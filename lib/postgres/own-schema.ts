import { Refusal } from '../base/errors.js';
import { USE_PLAIN_STORAGE } from './own-settings.js';
import { escapeIdentifier, inTransaction, queryValue, type Session } from './session.js';

/** Creates one of ggflow's schemas, and in it `table`, unless they exist. Call outside a transaction. */
export async function ensureOwnSchema(
  session: Session,
  schema: string,
  table?: { readonly name: string; readonly definition: string },
): Promise<void> {
  const missing = async (): Promise<string[]> => {
    const [found] = await session.query<{ trusted: boolean; filled: boolean }>(
      `SELECT r.rolsuper AS trusted, EXISTS (SELECT 1 FROM pg_catalog.pg_class WHERE relnamespace = n.oid AND relname = $2) AS filled
         FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner WHERE nspname = $1`,
      [schema, table?.name ?? ''],
    );
    // Its owner could drop or replace what we keep there.
    if (found?.trusted === false) {
      const database = await queryValue<string>(session, 'SELECT current_database()');
      throw new Refusal(`ggflow needs the schema ${schema} in database ${database}, but a user owns it. Rename it.`);
    }
    const name = escapeIdentifier(schema);
    return [
      ...(found ? [] : [`CREATE SCHEMA ${name}`]),
      ...(table && !found?.filled ? [`CREATE TABLE ${name}.${escapeIdentifier(table.name)} ${table.definition}`] : []),
    ];
  };
  if ((await missing()).length === 0) return;
  await inTransaction(session, async () => {
    await session.execute(`SELECT pg_advisory_xact_lock(hashtext('ggflow schemas')); ${USE_PLAIN_STORAGE}`);
    for (const statement of await missing()) await session.execute(statement);
  });
}
