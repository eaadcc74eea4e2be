// A table's sort order, in DuckDB's SQL.
import { randomUUID } from 'node:crypto';
import { duckName, type Duck } from '../duckdb/duckdb.js';
import type { SortField, SortOrder } from '../format/metadata.js';
import { pathTo } from '../format/schema.js';
import { canTransform, parseTransform, transformer } from '../format/transforms.js';
import { isFloating, isPrimitive, kindOf, type Field, type PrimitiveType } from '../format/types.js';
import { parseValue } from '../format/value-text.js';
import { columnName } from '../scan/duck-sql.js';
import { primitiveText } from '../scan/text-sql.js';

export interface SortKey extends SortField {
  readonly type: PrimitiveType;
  /** Its source, among columns and struct fields that are named after their ids. */
  readonly sql: string;
}

/** None unless rows of these fields can be put in the order. The spec leaves a writer free to write them unsorted. */
export function sortKeysOf(order: SortOrder | undefined, fields: readonly Field[]): SortKey[] {
  const keys = (order?.fields ?? []).flatMap((key) => {
    const path = pathTo({ type: 'struct', fields }, key['source-id']);
    const type = path?.pop()?.type;
    const isReached = path?.every((field) => !isPrimitive(field.type) && field.type.type === 'struct');
    if (!isReached || !isPrimitive(type!) || !canTransform(String(key.transform), type)) return [];
    return { ...key, type, sql: [...path!.map(({ id }) => id), key['source-id']].map(columnName).join('.') };
  });
  return keys.length === order?.fields.length ? keys : [];
}

/** DuckDB has no Murmur3, so it calls back. Its driver would drop a U+FEFF that came first. */
async function bucketSql({ connection }: Duck, { transform, type, sql }: SortKey): Promise<string> {
  const { DuckDBScalarFunction, INTEGER, VARCHAR } = await import('@duckdb/node-api');
  const name = `bucket_${randomUUID()}`;
  const bucketOf = transformer(transform, type);
  const bucket = DuckDBScalarFunction.create({
    name,
    parameterTypes: [VARCHAR],
    returnType: INTEGER,
    mainFunction(_info, input, output) {
      const texts = input.getColumnValues(0) as (string | null)[];
      texts.forEach((text, at) => output.setItem(at, text && (bucketOf(parseValue(type, text.slice(1))!) as number)));
      output.flush();
    },
  });
  connection.registerScalarFunction(bucket);
  return `${duckName(name)}('=' || ${primitiveText(type, sql)})`;
}

function truncatedSql({ type, sql }: SortKey, width: number): string {
  if (type === 'string' || type === 'binary') return `${sql}[1:${width}]`;
  const steps = kindOf(type) === 'decimal' ? `replace(${sql}::VARCHAR, '.', '')::HUGEINT` : `${sql}::HUGEINT`;
  return `${steps} - (${steps} % ${width} + ${width}) % ${width}`;
}

/** Expressions that together sort as the key's transform does. */
export async function sortTerms(duck: Duck, key: SortKey): Promise<string[]> {
  const { type, sql } = key;
  const transform = parseTransform(key.transform);
  const moment = type === 'timestamptz' ? `make_timestamp(epoch_us(${sql}))` : sql;
  switch (transform.name) {
    case 'identity':
      // Iceberg puts -0 before 0.
      return isFloating(type) ? [sql, `${sql} = 0 AND NOT signbit(${sql})`] : [sql];
    case 'bucket':
      return [await bucketSql(duck, key)];
    case 'truncate':
      return [truncatedSql(key, transform.width)];
    case 'year':
      return [`year(${moment})`];
    case 'month':
      return [`year(${moment}) * 12 + month(${moment})`];
    case 'day':
      return [`${moment}::DATE`];
    case 'hour':
      return [`${moment}::DATE`, `hour(${moment})`];
    case 'void':
    case 'unknown':
      return [];
  }
}

/** An ORDER BY clause, or nothing. */
export async function orderSql(duck: Duck, keys: readonly SortKey[]): Promise<string> {
  const terms: string[] = [];
  for (const key of keys) {
    const direction = key.direction === 'desc' ? 'DESC' : 'ASC';
    const nulls = key['null-order'] === 'nulls-last' ? 'LAST' : 'FIRST';
    for (const term of await sortTerms(duck, key)) terms.push(`(${term}) ${direction} NULLS ${nulls}`);
  }
  return terms.length > 0 ? `ORDER BY ${terms.join(', ')}` : '';
}
