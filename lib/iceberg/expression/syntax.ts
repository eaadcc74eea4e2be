import { Refusal } from '../../base/errors.js';
import type { Comparison } from './predicate.js';
import { Tokens } from './tokens.js';

export interface ColumnSyntax {
  readonly kind: 'column';
  readonly names: readonly string[];
  /** Written as `column::date` or `date(column)`. */
  readonly asDate?: boolean;
}

/** Its meaning depends on the column that it is compared with. */
export interface Literal {
  readonly kind: 'string' | 'number' | 'boolean' | 'bytes' | 'null';
  readonly text: string;
}

export type Operand = ColumnSyntax | Literal;

/** A SQL predicate as written, before its names are looked up. */
export type Syntax =
  | { readonly op: 'and' | 'or'; readonly operands: readonly Syntax[] }
  /** `is-true` turns SQL's unknown into false. */
  | { readonly op: 'not' | 'is-true'; readonly operand: Syntax }
  | { readonly op: Comparison; readonly left: Operand; readonly right: Operand }
  | { readonly op: 'is-null'; readonly left: Operand }
  | { readonly op: 'in'; readonly left: Operand; readonly list: readonly Operand[] }
  | { readonly op: 'like' | 'ilike'; readonly left: Operand; readonly pattern: string };

const COMPARISONS = Object.entries<Comparison>({
  '=': 'eq',
  '==': 'eq',
  '<>': 'ne',
  '!=': 'ne',
  '<': 'lt',
  '<=': 'le',
  '>': 'gt',
  '>=': 'ge',
});
const RESERVED = ['and', 'or', 'not', 'in', 'is', 'between', 'like', 'ilike', 'select', 'case'];
const MOVING = ['current_date', 'current_timestamp', 'localtimestamp', 'interval'];
/** Casts that leave a literal's text to be read as the column's type. */
const TYPES =
  /^(date|time|timestamp(tz)?|uuid|text|varchar|bytea|bool(ean)?|numeric|decimal|(small|big)?int|int(eger|[248])|real|float[48]?|double)$/;
const MAX_DEPTH = 200;

const not = (operand: Syntax): Syntax => ({ op: 'not', operand });
const TRUE_LITERAL: Literal = { kind: 'boolean', text: 'true' };

function typeName(tokens: Tokens): string {
  const name = tokens.peek().text.toLowerCase();
  if (tokens.peek().kind !== 'word' || !TYPES.test(name)) throw tokens.refusal('a type such as date or timestamp');
  tokens.next();
  if (name === 'double') tokens.accept('precision');
  if (!tokens.accept('with', 'time', 'zone')) tokens.accept('without', 'time', 'zone');
  return name;
}

function cast(operand: Operand, type: string): Operand {
  if (operand.kind === 'column') {
    if (type === 'date') return { ...operand, asDate: true };
    throw new Refusal(`The filter casts the column ${operand.names.join('.')} to ${type}. Compare it as it is.`);
  }
  if (type.includes('int') && /[.e]/i.test(operand.text))
    throw new Refusal(`The filter casts ${operand.text} to ${type}. Write the whole number that you mean.`);
  return type === 'date' ? { ...operand, text: operand.text.replace(/[T ]\d\d?:\S*/, '') } : operand;
}

function literal(tokens: Tokens): Operand | undefined {
  const { kind, text } = tokens.peek();
  const word = kind === 'word' ? text.toLowerCase() : '';
  if (kind === 'string' || kind === 'number') return { kind, text: tokens.next().text };
  if (tokens.sees('-') || tokens.sees('+')) {
    if (tokens.peek(1).kind !== 'number') throw tokens.refusal('a number');
    return { kind: 'number', text: tokens.next().text + tokens.next().text };
  }
  if (['true', 'false', 'null'].includes(word) && tokens.next())
    return { kind: word === 'null' ? 'null' : 'boolean', text: word };
  const beforeString = tokens.peek(1).kind === 'string';
  if (word === 'x' && beforeString && tokens.next()) return { kind: 'bytes', text: tokens.next().text };
  if (!TYPES.test(word) || !(beforeString || /^with(out)?$/i.test(tokens.peek(1).text))) return undefined;
  const type = typeName(tokens);
  if (tokens.peek().kind !== 'string') throw tokens.refusal('a value in single quotes');
  return cast({ kind: 'string', text: tokens.next().text }, type);
}

function call(tokens: Tokens): Operand | undefined {
  const isCast = tokens.accept('cast', '(');
  if (!isCast && !tokens.accept('date', '(')) return undefined;
  const inner = operand(tokens);
  if (isCast) tokens.expect('as');
  const result = cast(inner, isCast ? typeName(tokens) : 'date');
  tokens.expect(')');
  return result;
}

function column(tokens: Tokens): Operand {
  const isCall = tokens.peek().kind === 'word' && tokens.peek(1).kind === 'symbol' && tokens.peek(1).text === '(';
  if (RESERVED.some((word) => tokens.sees(word)) || !['word', 'name'].includes(tokens.peek().kind))
    throw tokens.refusal('a column or a value');
  if (isCall || MOVING.some((word) => tokens.sees(word)))
    throw new Refusal(
      `The filter uses ${tokens.peek().text}, which is not supported. Compare columns with fixed values.`,
    );
  return { kind: 'column', names: tokens.dottedName() };
}

function operand(tokens: Tokens): Operand {
  let result = literal(tokens) ?? call(tokens) ?? column(tokens);
  while (tokens.accept('::')) result = cast(result, typeName(tokens));
  return result;
}

const isNull = (left: Operand): Syntax => ({ op: 'is-null', left });

/** What follows IS or IS NOT. */
function isTest(tokens: Tokens, left: Operand): Syntax {
  const equals = (right: Operand): Syntax => ({ op: 'is-true', operand: { op: 'eq', left, right } });
  if (tokens.accept('null') || tokens.accept('unknown')) return isNull(left);
  if (tokens.sees('true') || tokens.sees('false')) return equals(operand(tokens));
  if (tokens.accept('nan')) return { op: 'eq', left, right: { kind: 'string', text: 'NaN' } };
  if (!tokens.accept('distinct', 'from')) throw tokens.refusal('NULL, TRUE, FALSE or DISTINCT FROM');
  const right = operand(tokens);
  return not({ op: 'or', operands: [equals(right), { op: 'and', operands: [isNull(left), isNull(right)] }] });
}

/** BETWEEN, IN and LIKE, which may follow NOT. */
function negatable(tokens: Tokens, left: Operand): Syntax | undefined {
  if (tokens.accept('between')) {
    const low: Syntax = { op: 'ge', left, right: operand(tokens) };
    tokens.expect('and');
    return { op: 'and', operands: [low, { op: 'le', left, right: operand(tokens) }] };
  }
  if (tokens.accept('in')) {
    tokens.expect('(');
    const list = tokens.separated(() => operand(tokens));
    tokens.expect(')');
    return { op: 'in', left, list };
  }
  const op = (['like', 'ilike'] as const).find((word) => tokens.accept(word));
  if (!op) return undefined;
  if (tokens.peek().kind !== 'string') throw tokens.refusal('a pattern in single quotes');
  return { op, left, pattern: tokens.next().text };
}

function test(tokens: Tokens): Syntax {
  const left = operand(tokens);
  const op = COMPARISONS.find(([symbol]) => tokens.accept(symbol))?.[1];
  if (op) return { op, left, right: operand(tokens) };
  if (tokens.accept('is', 'not')) return not(isTest(tokens, left));
  if (tokens.accept('is')) return isTest(tokens, left);
  const negated = tokens.accept('not');
  const found = negatable(tokens, left);
  if (found) return negated ? not(found) : found;
  if (negated) throw tokens.refusal('BETWEEN, IN or LIKE');
  const ends = tokens.peek().kind === 'end' || ['and', 'or', ')'].some((text) => tokens.sees(text));
  if (!ends) throw tokens.refusal('a comparison such as =, <, IN or IS NULL');
  return { op: 'eq', left, right: TRUE_LITERAL };
}

function factor(tokens: Tokens, depth: number): Syntax {
  if (depth > MAX_DEPTH) throw tokens.refusal('less nesting');
  if (tokens.accept('not')) return not(factor(tokens, depth + 1));
  if (!tokens.accept('(')) return test(tokens);
  const inner = disjunction(tokens, depth + 1);
  tokens.expect(')');
  if (!tokens.accept('is')) return inner;
  const negated = tokens.accept('not');
  const isTrue = tokens.accept('true');
  if (!isTrue && !tokens.accept('false')) throw tokens.refusal('TRUE or FALSE');
  const wanted = isTrue ? inner : not(inner);
  return negated ? not({ op: 'is-true', operand: wanted }) : { op: 'is-true', operand: wanted };
}

function disjunction(tokens: Tokens, depth: number): Syntax {
  const chain = (op: 'and' | 'or', item: () => Syntax): Syntax => {
    const operands = [item()];
    while (tokens.accept(op)) operands.push(item());
    return operands.length === 1 ? operands[0]! : { op, operands };
  };
  return chain('or', () => chain('and', () => factor(tokens, depth)));
}

export function parseSyntax(sql: string): Syntax {
  const tokens = new Tokens(sql, 'the filter');
  const syntax = disjunction(tokens, 0);
  tokens.expectEnd('AND, OR or the end');
  return syntax;
}
