import { Refusal } from '../../base/errors.js';
import type { StagedColumn } from '../../greengage/staging/freeze.js';
import type { Schema } from '../../iceberg/format/schema.js';
import type { Session } from '../../postgres/session.js';
import { identifierFields } from '../merge/keys.js';
import { keySql } from './partition-sql.js';
import { identityPart } from './plan.js';

const shorten = (text: string): string => (text.length > 200 ? `${text.slice(0, 200)}...` : text);

/** Refuses a staged source in which a key is null, or is there twice. Keys are compared as Iceberg will hold them. */
export async function requireSoundKeys(
  session: Session,
  staged: string,
  schema: Schema,
  columns: readonly StagedColumn[],
  keyIds?: readonly number[],
): Promise<void> {
  const parts = identifierFields(schema, keyIds).map((field) => identityPart(columns, field));
  const [keyless] = await session.query<{ key: string; row: string }>(
    `SELECT ${keySql(parts)} AS key, ROW(${columns
      .slice(0, schema.fields.length)
      .map(({ name }) => name)
      .join(', ')})::text AS row
       FROM ${staged} WHERE ${parts.map(({ column }) => `${column.name} IS NULL`).join(' OR ')} LIMIT 1`,
  );
  if (keyless) {
    throw new Refusal(
      `The source has a null key, ${shorten(keyless.key)}, in the row ${shorten(keyless.row)}. Correct it or leave it out.`,
    );
  }
  const [twice] = await session.query<{ key: string; count: string }>(
    `SELECT ${keySql(parts)} AS key, count(*) FROM ${staged} GROUP BY 1 HAVING count(*) > 1 LIMIT 1`,
  );
  if (twice) {
    throw new Refusal(
      `The source has ${twice.count} rows with the key ${shorten(twice.key)}. Keep one row for each key, as with DISTINCT ON.`,
    );
  }
}
