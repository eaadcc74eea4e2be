// Rows as the text of COPY, made in DuckDB. Whatever the server would round or cut short is an error instead.
import type { SourceColumn, SqlType } from '../../postgres/types.js';
import {
  isPrimitive,
  kindOf,
  type Field,
  type Kind,
  type PrimitiveType,
  type Type,
} from '../../iceberg/format/types.js';
import { columnName, refusalSql, textLiteral } from '../../iceberg/scan/duck-sql.js';
import { joinedSql, primitiveText, textSql } from '../../iceberg/scan/text-sql.js';
import { listLeaf } from './columns.js';
import { lossSql } from './loss-sql.js';

const TEXT = ['text', 'varchar', 'bpchar'];
const EXACT = ['int2', 'int4', 'int8', 'oid', 'numeric'];
const FLOATS = ['float4', 'float8'];
const TIMESTAMPS = ['timestamp', 'timestamptz'];
const ZONED = new Map<PrimitiveType, PrimitiveType>([
  ['timestamp', 'timestamptz'],
  ['timestamp_ns', 'timestamptz_ns'],
]);

/** Narrower types are safe because every value is checked, here or by the server. */
const TARGETS: Record<Exclude<Kind, 'string' | 'unknown'>, readonly string[]> = {
  boolean: ['bool'],
  int: [...EXACT, 'float8'],
  long: EXACT,
  decimal: EXACT,
  float: FLOATS,
  double: FLOATS,
  date: ['date', 'timestamp'],
  time: ['time'],
  timestamp: TIMESTAMPS,
  timestamptz: TIMESTAMPS,
  timestamp_ns: TIMESTAMPS,
  timestamptz_ns: TIMESTAMPS,
  uuid: ['uuid'],
  binary: ['bytea'],
  fixed: ['bytea'],
};
const HAVE_OWN_KIND = new Set(Object.values(TARGETS).flat());

export function canLoad(type: Type, target: SqlType): boolean {
  const leaf = listLeaf(type);
  if (target.element)
    return type === 'unknown' || (!isPrimitive(type) && leaf !== undefined && canLoad(leaf, target.element));
  if (TEXT.includes(target.builtin)) return true;
  if (!isPrimitive(type)) return ['json', 'jsonb'].includes(target.builtin);
  const kind = kindOf(type);
  // A string is how interval, inet, an enum or a very long numeric is kept in Iceberg.
  if (kind === 'string') return !HAVE_OWN_KIND.has(target.builtin) || ['numeric', 'uuid'].includes(target.builtin);
  return kind === 'unknown' || TARGETS[kind].includes(target.builtin);
}

function leafText(type: PrimitiveType, target: SqlType, value: string): string {
  const kind = kindOf(type);
  // Old servers read a real by way of a double, which the real's shortest text does not always survive.
  if (kind === 'float' && FLOATS.includes(target.builtin)) return primitiveText('double', `${value}::DOUBLE`);
  // Without an offset, the server would take the time to be in the session's zone.
  const written = target.builtin === 'timestamptz' ? (ZONED.get(type) ?? type) : type;
  const text = `(${primitiveText(written, value, 'postgres')})`;
  if (kind === 'binary' || kind === 'fixed') return `'\\x' || ${text}`;
  // A numeric without a scale is exported as decimal(38, 18), and should not come back padded with zeros.
  const isPadded =
    target.builtin === 'numeric' ? target.modifier < 0 && /\(38, ?18\)/.test(type) : EXACT.includes(target.builtin);
  return kind === 'decimal' && isPadded ? `regexp_replace(${text}, '(\\.\\d*[1-9])0+$|\\.0+$', '\\1')` : text;
}

function scalarText(name: string, type: Type, target: SqlType, value: string): string {
  const text = `(${isPrimitive(type) ? leafText(type, target, value) : textSql(type, value)})`;
  const refuse = (problem: string): string =>
    refusalSql(
      `${textLiteral(`Column "${name}" has the value `)} || to_json(left(${text}, 80))::VARCHAR || ${textLiteral(problem)}`,
    );
  const loss = lossSql(type, target, value, text);
  const checks = [
    type === 'string' &&
      `WHEN contains(${value}, chr(0)) THEN ${refuse(', and the server cannot store its NUL character. Filter it out with --where.')}`,
    loss &&
      `WHEN ${loss} THEN ${refuse(`, which ${target.label} cannot hold exactly. Load it into a wider column, or as text.`)}`,
  ].filter(Boolean);
  return checks.length ? `CASE ${checks.join(' ')} ELSE ${text} END` : text;
}

function arrayText(name: string, type: Type, element: SqlType, value: string, depth = 0): string {
  if (isPrimitive(type) || type.type !== 'list') {
    const escaped = `replace(replace(${scalarText(name, type, element, value)}, '\\', '\\\\'), '"', '\\"')`;
    return `coalesce('"' || ${escaped} || '"', 'NULL')`;
  }
  const item = `part${depth}`;
  const items = joinedSql(
    value,
    item,
    arrayText(name, type.element, element, item, depth + 1),
    element.builtin === 'box' ? ';' : ',',
  );
  if (depth === 0) return `'{' || ${items} || '}'`;
  const problem = `Column "${name}" has a null or empty list within a list, which an array cannot hold. Load it into a json column.`;
  return `CASE WHEN coalesce(len(${value}), 0) = 0 THEN ${refusalSql(textLiteral(problem))} ELSE '{' || ${items} || '}' END`;
}

/** What the column's type takes as input for the field's value. Null stays null. */
export function inputText({ id, type }: Field, { name, type: target }: SourceColumn): string {
  const value = columnName(id);
  if (type === 'unknown') return 'NULL::VARCHAR';
  return target.element ? arrayText(name, type, target.element, value) : scalarText(name, type, target, value);
}

/** That text as a cell of COPY's text format. */
export function cellSql(field: Field, column: SourceColumn): string {
  const [{ type }, text] = [field, inputText(field, column)];
  const isPlain = isPrimitive(type) && !['string', 'binary', 'fixed'].includes(kindOf(type));
  const escapes = [
    [92, '\\\\'],
    [10, '\\n'],
    [13, '\\r'],
    [9, '\\t'],
  ] as const;
  const escaped = isPlain
    ? text
    : escapes.reduce((sql, [code, escape]) => `replace(${sql}, chr(${code}), '${escape}')`, text);
  // Each replace makes a copy, which few strings need.
  const cell =
    type === 'string' ? `if(regexp_matches(${columnName(field.id)}, '[\\\\\\n\\r\\t]'), ${escaped}, ${text})` : escaped;
  return `coalesce(${cell}, '\\N')`;
}

/** A line of each field's cell for the column at the same position. */
export const cellsLine = (fields: readonly Field[], columns: readonly SourceColumn[]): string =>
  `concat(${fields.map((field, at) => cellSql(field, columns[at]!)).join(', chr(9), ')})`;

/** The same, and last the row's position in its file. */
export const copyLine = (fields: readonly Field[], columns: readonly SourceColumn[]): string =>
  `concat(${cellsLine(fields, columns)}, chr(9), pos)`;
