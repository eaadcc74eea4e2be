import { Refusal } from '../../base/errors.js';
import { Tokens } from '../expression/tokens.js';
import type { SortField } from '../format/metadata.js';
import type { PartitionField } from '../format/partition.js';
import { dottedName, resolveColumn, type Schema } from '../format/schema.js';
import { canTransform, type Transform } from '../format/transforms.js';
import { describeType, isPrimitive } from '../format/types.js';

/** A partition field that has no id yet. */
export type PartitionTerm = Omit<PartitionField, 'field-id'>;

const SUFFIXES = new Map([
  ['identity', ''],
  ['void', '_null'],
  ['bucket', '_bucket'],
  ['truncate', '_trunc'],
  ...['year', 'month', 'day', 'hour'].map((unit) => [unit, `_${unit}`] as const),
]);

function readWidth(tokens: Tokens): number {
  const { kind, text } = tokens.peek();
  if (kind !== 'number' || !/^0*[1-9]\d{0,8}$/.test(text)) throw tokens.refusal('a positive whole number');
  return Number(tokens.next().text);
}

/** The width may come before the column, as in Spark, or after it, as in Trino. */
function readCall(tokens: Tokens): { name: string; column: string[]; width?: number } {
  if (tokens.peek(1).text !== '(') return { name: 'identity', column: tokens.dottedName() };
  const name = tokens
    .peek()
    .text.toLowerCase()
    .replace(/(?<=year|month|day|hour)s$/, '');
  if (!SUFFIXES.has(name)) throw tokens.refusal(`one of ${[...SUFFIXES.keys()].join(', ')}`);
  tokens.next();
  tokens.expect('(');
  const isSized = name === 'bucket' || name === 'truncate';
  let width = isSized && tokens.peek().kind === 'number' ? readWidth(tokens) : undefined;
  if (width) tokens.expect(',');
  const column = tokens.dottedName();
  if (isSized && !width) {
    tokens.expect(',');
    width = readWidth(tokens);
  }
  tokens.expect(')');
  return { name, column, width };
}

const tokensOf = (text: string, flag: string): Tokens =>
  new Tokens(text.replace(/\b(bucket|truncate)\[(\d+)\]\s*\(/gi, '$1($2, '), flag);

function resolveCall({ name, column, width }: ReturnType<typeof readCall>, schema: Schema) {
  const path = resolveColumn(schema, column);
  const { id, type } = path.at(-1)!;
  const source = dottedName(path);
  const transform = (width ? `${name}[${width}]` : name) as Transform;
  if (!isPrimitive(type) || !canTransform(transform, type))
    throw new Refusal(`Column ${source} is ${describeType(type)}, to which ${name} does not apply. Choose another.`);
  return { id, source, transform };
}

/** Reads a list such as `day(event_ts) desc, kind nulls last`. As in Iceberg's own SQL, nulls count as least by default. */
export function parseSortBy(text: string, schema: Schema): SortField[] {
  const tokens = tokensOf(text, '--sort-by');
  const fields = tokens.separated((): SortField => {
    const { id, transform } = resolveCall(readCall(tokens), schema);
    const isDescending = !tokens.accept('asc') && tokens.accept('desc');
    const areNullsLast = tokens.accept('nulls', 'last') || (!tokens.accept('nulls', 'first') && isDescending);
    const direction = isDescending ? 'desc' : 'asc';
    return { 'source-id': id, transform, direction, 'null-order': areNullsLast ? 'nulls-last' : 'nulls-first' };
  });
  tokens.expectEnd('a comma');
  return fields;
}

/** Reads a list such as `month(event_ts), bucket(16, id), kind`, and names the fields as Java does. */
export function parsePartitionBy(text: string, schema: Schema): PartitionTerm[] {
  const tokens = tokensOf(text, '--partition-by');
  const calls = tokens.separated(() => readCall(tokens));
  tokens.expectEnd('a comma');
  const terms: PartitionTerm[] = [];
  const kinds = new Set<string>();
  for (const call of calls) {
    const { name: kind, width } = call;
    const { id, source, transform } = resolveCall(call, schema);
    const family = `${id} ${/year|month|day|hour/.test(kind) ? 'time' : transform}`;
    if (kinds.has(family))
      throw new Refusal(`--partition-by divides ${source} twice in the same way. Keep the finer one.`);
    kinds.add(family);
    let name = source + SUFFIXES.get(kind)!;
    const isTaken = (): boolean =>
      [...terms, ...(kind === 'identity' ? [] : schema.fields)].some((each) => each.name === name);
    while (isTaken()) name += `_${width ?? id}`;
    terms.push({ 'source-id': id, name, transform });
  }
  return terms;
}
