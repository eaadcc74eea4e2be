// Rows as the text of COPY, made in DuckDB. Whatever the server would round or cut short is an error instead.
import {
  isFloating,
  isPrimitive,
  kindOf,
  type Field,
  type PrimitiveType,
  type Type,
} from '../../iceberg/format/types.js';
import { columnName, refusalSql, textLiteral } from '../../iceberg/scan/duck-sql.js';
import { joinedSql, primitiveText, textSql } from '../../iceberg/scan/text-sql.js';
import type { SqlColumn, SqlType } from '../../postgres/types.js';
import { lossSql } from './loss-sql.js';
import { typeRecord } from './registry.js';

const ZONED = new Map<PrimitiveType, PrimitiveType>([
  ['timestamp', 'timestamptz'],
  ['timestamp_ns', 'timestamptz_ns'],
]);

function leafText(type: PrimitiveType, target: SqlType, value: string): string {
  const kind = kindOf(type);
  const created = typeRecord(target.builtin).writesTo[0] as PrimitiveType;
  // Old servers read a real by way of a double, which the real's shortest text does not always survive.
  if (kind === 'float' && isFloating(created)) return primitiveText('double', `${value}::DOUBLE`);
  // Without an offset, the server would take the time to be in the session's zone.
  const written = target.builtin === 'timestamptz' ? (ZONED.get(type) ?? type) : type;
  const text = `(${primitiveText(written, value, 'postgres')})`;
  if (kind === 'binary' || kind === 'fixed') return `'\\x' || ${text}`;
  // A numeric without a scale is exported as decimal(38, 18), and should not come back padded with zeros.
  const isPadded =
    target.builtin === 'numeric'
      ? target.modifier < 0 && /\(38, ?18\)/.test(type)
      : created === 'int' || created === 'long';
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
export function inputText({ id, type }: Field, { name, type: target }: SqlColumn): string {
  const value = columnName(id);
  if (type === 'unknown') return 'NULL::VARCHAR';
  return target.element ? arrayText(name, type, target.element, value) : scalarText(name, type, target, value);
}

/** That text as a cell of COPY's text format. */
export function cellSql(field: Field, column: SqlColumn): string {
  const { type } = field;
  const text = inputText(field, column);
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
export const cellsLine = (fields: readonly Field[], columns: readonly SqlColumn[]): string =>
  `concat(${fields.map((field, at) => cellSql(field, columns[at]!)).join(', chr(9), ')})`;

/** The same, and last the row's position in its file. */
export const copyLine = (fields: readonly Field[], columns: readonly SqlColumn[]): string =>
  `concat(${cellsLine(fields, columns)}, chr(9), pos)`;
