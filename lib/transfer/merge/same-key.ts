// When a row of the table, `t`, has the key of a row of the source, `s`. In DuckDB's SQL.
import type { Duck } from '../../iceberg/duckdb/duckdb.js';
import type { Field } from '../../iceberg/format/types.js';
import { columnName } from '../../iceberg/scan/duck-sql.js';
import { paddingRefusal, type KeyPadding } from '../once/key-padding.js';
import { withoutPadding } from '../types/padding.js';

export function sameKeySql(key: readonly Field[], trimmed: readonly number[] = []): string {
  const side = (row: string, id: number): string =>
    trimmed.includes(id) ? `rtrim(${row}.${columnName(id)}, ' ')` : `${row}.${columnName(id)}`;
  return key.map(({ id }) => `${side('t', id)} = ${side('s', id)}`).join(' AND ');
}

/** Reads `table_keys` and `source_keys`. */
export async function refuseNearMiss({ connection }: Duck, key: readonly Field[], { ignored, suspect }: KeyPadding) {
  for (const { id, name } of key.filter((field) => suspect.includes(field.id))) {
    const found = await connection.runAndReadAll(
      `SELECT t.${columnName(id)} FROM (FROM table_keys WHERE ends_with(${columnName(id)}, ' ')) t
         SEMI JOIN source_keys s ON ${sameKeySql(key, [...ignored, ...suspect])}
        WHERE NOT EXISTS (FROM source_keys s WHERE ${sameKeySql(key, ignored)}) LIMIT 1`,
    );
    const value = found.getRows()[0]?.[0] as string | undefined;
    if (value === undefined) continue;
    const [padded, plain] = [value, withoutPadding(value)].map((text) => JSON.stringify(text));
    throw paddingRefusal(`The table has the key ${name} = ${padded}, which differs from the source's ${plain}`);
  }
}
