import { Refusal } from '../../base/errors.js';
import { dottedName, resolveColumn } from '../format/schema.js';
import {
  decimalOf,
  describeType,
  isFloating,
  isPrimitive,
  kindOf,
  ticksPerSecond,
  type PrimitiveType,
  type StructType,
} from '../format/types.js';
import { parseSteps, parseValue, rangeOf, stepValue, type Steps } from '../format/value-text.js';
import type { Value } from '../format/values.js';
import {
  FALSE,
  TRUE,
  and,
  complement,
  holds,
  isJunction,
  junction,
  likeParts,
  opposite,
  oppositeComparison,
  or,
  termsOf,
  type Comparison,
  type Predicate,
  type Term,
  type Test,
} from './predicate.js';
import { parseSyntax, type ColumnSyntax, type Literal, type Operand, type Syntax } from './syntax.js';

interface Column {
  readonly term: Term;
  readonly type: PrimitiveType;
  readonly name: string;
}

/** The longest argument that Linux passes to a command. */
const MOST_CHARACTERS = 131_072;
const MOST_TESTS = 5000;

const MIRRORED = { eq: 'eq', ne: 'ne', lt: 'gt', le: 'ge', gt: 'lt', ge: 'le' } as const;

const isNumeric = (type: PrimitiveType): boolean =>
  isFloating(type) || ['int', 'long', 'decimal'].includes(kindOf(type));

function termOf(schema: StructType, { names }: ColumnSyntax): { term: Term; name: string } {
  const path = resolveColumn(schema, names);
  const { id, type } = path.at(-1)!;
  return { term: { id, type }, name: dottedName(path) };
}

function columnOf(schema: StructType, syntax: ColumnSyntax): Column {
  const { term, name } = termOf(schema, syntax);
  const { type } = term;
  if (!isPrimitive(type))
    throw new Refusal(`Column ${name} is a ${describeType(type)}, which a filter can only test with IS NULL.`);
  if (syntax.asDate && type !== 'date' && !ticksPerSecond(type))
    throw new Refusal(`Column ${name} is of type ${type}, which cannot be cast to date. Compare it as it is.`);
  return { term, type, name };
}

const EXAMPLES: Partial<Record<string, string>> = {
  boolean: 'true',
  date: "'2024-03-01'",
  time: "'13:30:00'",
  timestamp: "'2024-03-01 13:30:00', with no zone",
  timestamptz: "'2024-03-01 13:30:00+02'",
  string: "'text', in single quotes",
  uuid: "'f79c3e09-677c-4bbd-a479-3f349cb785e7'",
  binary: "'\\x0aff'",
  fixed: "'\\x0aff'",
};

function mismatch({ name, type }: Column, { kind, text }: Literal): Refusal {
  const example = EXAMPLES[kindOf(type).replace('_ns', '')] ?? '42';
  const shown = kind === 'number' || kind === 'boolean' ? text : `'${text}'`;
  return new Refusal(`Column ${name} is of type ${type}, and ${shown} is not. Write a value such as ${example}.`);
}

/** Compares with a point that may lie between two values of the type, or beyond them all. */
function compareSteps({ term, type }: Column, op: Comparison, { floor, exact }: Steps): Predicate {
  const [least, greatest] = rangeOf(type)!;
  const everyValue = (passes: boolean): Predicate => (passes ? { op: 'not-null', term } : FALSE);
  if (floor < least || floor > greatest) return everyValue(holds(op, least, floor));
  if (exact) return { op, term, value: stepValue(type, floor) };
  if (op === 'eq' || op === 'ne') return everyValue(op === 'ne');
  return { op: op.startsWith('l') ? 'le' : 'gt', term, value: stepValue(type, floor) };
}

/** A test of a timestamp's date in UTC, as a range of the timestamp, which partitions and bounds can answer. */
function compareDay(column: Column, op: Comparison, { floor, exact }: Steps): Predicate {
  const perDay = ticksPerSecond(column.type)! * 86_400n;
  const first = exact ? floor : floor + 1n;
  const after = floor + 1n;
  const bound = (side: 'lt' | 'ge', day: bigint) => compareSteps(column, side, { floor: day * perDay, exact: true });
  if (op === 'eq') return and(bound('ge', first), bound('lt', after));
  if (op === 'ne') return or(bound('lt', first), bound('ge', after));
  return op === 'lt' || op === 'ge' ? bound(op, first) : bound(op === 'le' ? 'lt' : 'ge', after);
}

function compareWithLiteral(column: Column, op: Comparison, literal: Literal, asDate?: boolean): Predicate {
  const { term, type } = column;
  const { kind, text } = literal;
  if (kind === 'null' || type === 'unknown') return FALSE;
  const isBytes = type === 'binary' || kindOf(type) === 'fixed';
  if (!{ string: true, number: isNumeric(type), boolean: type === 'boolean', bytes: isBytes }[kind])
    throw mismatch(column, literal);
  if (rangeOf(type)) {
    const steps = parseSteps(asDate ? 'date' : type, text.trim());
    if (!steps) throw mismatch(column, literal);
    return (asDate && type !== 'date' ? compareDay : compareSteps)(column, op, steps);
  }
  // As in PostgreSQL, a string is its own bytes unless it starts with \x.
  const value = isBytes && kind === 'string' && !text.startsWith('\\x') ? Buffer.from(text) : parseValue(type, text);
  if (value === undefined) throw mismatch(column, literal);
  return { op, term, value };
}

function compareColumns(left: Column, comparison: Comparison, right: Column): Predicate {
  const family = ({ type }: Column): string => {
    if (kindOf(type) === 'decimal') return `scale ${decimalOf(type).scale}`;
    if (type === 'int' || type === 'long') return 'scale 0';
    return isFloating(type) ? 'floating' : type;
  };
  if (family(left) !== family(right))
    throw new Refusal(
      `The filter compares ${left.name} (${left.type}) with ${right.name} (${right.type}). Their types differ.`,
    );
  return { op: 'columns', term: left.term, comparison, other: right.term };
}

/** As in the `1 = 1` that generated filters start with. */
function compareLiterals(left: Literal, op: Comparison, right: Literal): Predicate {
  if (left.kind === 'null' || right.kind === 'null') return FALSE;
  if (left.kind !== right.kind)
    throw new Refusal(`The filter compares ${left.text} with ${right.text}. Compare a column with a value.`);
  const valueOf = ({ kind, text }: Literal): Value => (kind === 'number' ? Number(text) : text);
  return holds(op, valueOf(left), valueOf(right)) ? TRUE : FALSE;
}

function compare(schema: StructType, left: Operand, op: Comparison, right: Operand): Predicate {
  if (left.kind !== 'column')
    return right.kind === 'column' ? compare(schema, right, MIRRORED[op], left) : compareLiterals(left, op, right);
  if (right.kind !== 'column') return compareWithLiteral(columnOf(schema, left), op, right, left.asDate);
  if (left.asDate || right.asDate) throw new Refusal('The filter casts a column to date. Compare that with a value.');
  return compareColumns(columnOf(schema, left), op, columnOf(schema, right));
}

function bindList(schema: StructType, left: Operand, list: readonly Operand[], negated: boolean): Predicate {
  const [op, join] = negated ? (['ne', 'and'] as const) : (['eq', 'or'] as const);
  const tests = list.map((item) => compare(schema, left, op, item));
  const plain = tests.filter((test): test is Test & { value: Value } => left.kind === 'column' && test.op === op);
  if (plain.length < 2) return junction(join, tests);
  const listed: Test = { op: negated ? 'not-in' : 'in', term: plain[0]!.term, values: plain.map(({ value }) => value) };
  return junction(join, [listed, ...tests.filter((test) => test.op !== op)]);
}

function bindLike(schema: StructType, { op, left, pattern }: Extract<Syntax, { pattern: string }>): Predicate {
  const column = left.kind === 'column' ? columnOf(schema, left) : undefined;
  if (column?.type !== 'string') throw new Refusal('LIKE needs a string column on its left.');
  if (/(?<!\\)(\\\\)*\\$/.test(pattern)) throw new Refusal(`The pattern '${pattern}' ends in a backslash. Double it.`);
  const { term } = column;
  const like: Test = { op: 'like', term, pattern, ignoreCase: op === 'ilike' };
  if (op === 'ilike') return like;
  const parts = likeParts(pattern);
  const firstWildcard = parts.findIndex((part) => part.wildcard);
  const prefix = (firstWildcard < 0 ? parts : parts.slice(0, firstWildcard)).map((part) => part.text).join('');
  if (firstWildcard < 0) return { op: 'eq', term, value: prefix };
  const isPrefix = parts.slice(firstWildcard).every((part) => part.wildcard && part.text === '%');
  if (isPrefix) return { op: 'starts-with', term, prefix };
  return prefix ? and({ op: 'starts-with', term, prefix }, like) : like;
}

function bind(schema: StructType, syntax: Syntax, negated: boolean): Predicate {
  switch (syntax.op) {
    case 'and':
    case 'or': {
      const operands = syntax.operands.map((operand) => bind(schema, operand, negated));
      return junction((syntax.op === 'and') === negated ? 'or' : 'and', operands);
    }
    case 'not':
      return bind(schema, syntax.operand, !negated);
    case 'is-true':
      return negated ? complement(bind(schema, syntax.operand, false)) : bind(schema, syntax.operand, false);
    case 'is-null':
      if (syntax.left.kind !== 'column') return (syntax.left.kind === 'null') === negated ? FALSE : TRUE;
      return { op: negated ? 'not-null' : 'is-null', term: termOf(schema, syntax.left).term };
    case 'in':
      return bindList(schema, syntax.left, syntax.list, negated);
    case 'like':
    case 'ilike': {
      const like = bindLike(schema, syntax);
      if (!negated) return like;
      return isJunction(like) ? opposite(like.operands.at(-1) as Test) : opposite(like);
    }
    case 'eq':
    case 'ne':
    case 'lt':
    case 'le':
    case 'gt':
    case 'ge':
      return compare(schema, syntax.left, negated ? oppositeComparison(syntax.op) : syntax.op, syntax.right);
  }
}

/** Parses a SQL predicate and binds it to a schema. No text matches every row. Throws Refusal. */
export function parseFilter(sql: string | undefined, schema: StructType): Predicate {
  if (sql === undefined) return TRUE;
  if (sql.length > MOST_CHARACTERS)
    throw new Refusal(`The filter has ${sql.length} characters, and may have ${MOST_CHARACTERS}. Split the request.`);
  const filter = bind(schema, parseSyntax(sql), false);
  const tests = termsOf(filter).length;
  if (tests > MOST_TESTS)
    throw new Refusal(`The filter has ${tests} tests, and may have ${MOST_TESTS}. Use IN, whose list counts as one.`);
  return filter;
}
