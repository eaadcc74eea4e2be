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
import { attributePlaces, typeRecord } from './registry.js';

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

/** The column that a value is for. */
interface Place {
  readonly name: string;
  /** Whether a NUL in a string is left to the caller. */
  readonly keepsNul: boolean;
}

function scalarText({ name, keepsNul }: Place, type: Type, target: SqlType, value: string): string {
  const text = `(${isPrimitive(type) ? leafText(type, target, value) : textSql(type, value)})`;
  const refuse = (problem: string): string =>
    refusalSql(
      `${textLiteral(`Column "${name}" has the value `)} || to_json(left(${text}, 80))::VARCHAR || ${textLiteral(problem)}`,
    );
  const loss = lossSql(type, target, value, text);
  const checks = [
    type === 'string' &&
      !keepsNul &&
      `WHEN contains(${value}, chr(0)) THEN ${refuse(', and the server cannot store its NUL character. Filter it out with --where, or allow a change with --unfit.')}`,
    loss &&
      `WHEN ${loss} THEN ${refuse(`, which ${target.label} cannot hold exactly. Load it into a wider column, or as text.`)}`,
  ].filter(Boolean);
  return checks.length ? `CASE ${checks.join(' ')} ELSE ${text} END` : text;
}

/** An element of an array, or an attribute of a composite value. */
const quoted = (text: string): string => `'"' || replace(replace(${text}, '\\', '\\\\'), '"', '\\"') || '"'`;

function valueText(place: Place, type: Type, target: SqlType, value: string): string {
  const { element, attributes } = target;
  if (element) return arrayText(place, type, element, value);
  if (!attributes || isPrimitive(type) || type.type !== 'struct') return scalarText(place, type, target, value);
  const places = attributePlaces(type, attributes);
  const parts = attributes.map((attribute, at) => {
    const field = type.fields[places.indexOf(at)];
    if (!field || field.type === 'unknown') return 'NULL';
    return quoted(valueText(place, field.type, attribute.type, `struct_extract(${value}, '${columnName(field.id)}')`));
  });
  return `CASE WHEN ${value} IS NOT NULL THEN concat('(', ${parts.join(", ',', ")}, ')') END`;
}

function arrayText(place: Place, type: Type, element: SqlType, value: string, depth = 0): string {
  const { name } = place;
  if (isPrimitive(type) || type.type !== 'list')
    return `coalesce(${quoted(valueText(place, type, element, value))}, 'NULL')`;
  const item = `part${type['element-id']}`;
  const items = joinedSql(
    value,
    item,
    arrayText(place, type.element, element, item, depth + 1),
    element.builtin === 'box' ? ';' : ',',
  );
  if (depth === 0) return `'{' || ${items} || '}'`;
  const problem = `Column "${name}" has a null or empty list within a list, which an array cannot hold. Load it into a json column.`;
  return `CASE WHEN coalesce(len(${value}), 0) = 0 THEN ${refusalSql(textLiteral(problem))} ELSE '{' || ${items} || '}' END`;
}

/** What the column's type takes as input for the field's value. Null stays null. */
export function inputText({ id, type }: Field, { name, type: target }: SqlColumn, nul?: 'with NUL'): string {
  const value = columnName(id);
  if (type === 'unknown') return 'NULL::VARCHAR';
  return valueText({ name, keepsNul: Boolean(nul) }, type, target, value);
}

/** What to do about the characters that `pattern` matches. */
export interface Repair {
  readonly pattern: string;
  readonly remedy: 'replace' | 'null';
}

const repaired = (text: string, { pattern, remedy }: Repair): string =>
  remedy === 'null'
    ? `if(regexp_matches(${text}, '${pattern}'), NULL, ${text})`
    : `regexp_replace(${text}, '${pattern}', '?', 'g')`;

/** That text as a cell of COPY's text format. */
export function cellSql(field: Field, column: SqlColumn, repair?: Repair): string {
  const { type } = field;
  const text = repair ? repaired(inputText(field, column, 'with NUL'), repair) : inputText(field, column);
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
  // Each replace makes a copy, which few strings need. A regular expression would take longer to find them.
  const hasAny = escapes.map(([code]) => `contains(${columnName(field.id)}, chr(${code}))`).join(' OR ');
  const cell = type === 'string' ? `if(${hasAny}, ${escaped}, ${text})` : escaped;
  return `coalesce(${cell}, '\\N')`;
}

/** A line of each field's cell for the column at the same position. */
export const cellsLine = (
  fields: readonly Field[],
  columns: readonly SqlColumn[],
  repairs?: ReadonlyMap<number, Repair>,
): string =>
  `concat(${fields.map((field, at) => cellSql(field, columns[at]!, repairs?.get(field.id))).join(', chr(9), ')})`;
