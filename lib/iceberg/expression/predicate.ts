import type { Type } from '../format/types.js';
import { compareValues, type Value } from '../format/values.js';

/** A column, a field within struct columns, or a partition field. */
export interface Term {
  readonly id: number;
  /** Primitive, except in a null test. */
  readonly type: Type;
}

export type Comparison = 'eq' | 'ne' | 'lt' | 'le' | 'gt' | 'ge';

/** A test of one term's value, which null never passes. */
export type ValueTest = { readonly term: Term } & (
  | { readonly op: Comparison; readonly value: Value }
  | { readonly op: 'in' | 'not-in'; readonly values: readonly Value[] }
  | { readonly op: 'starts-with' | 'not-starts-with'; readonly prefix: string }
  /** In the pattern, a backslash escapes the next character. */
  | { readonly op: 'like' | 'not-like'; readonly pattern: string; readonly ignoreCase: boolean }
);

export type Test =
  | ValueTest
  | { readonly op: 'is-null'; readonly term: Term }
  | { readonly op: 'not-null'; readonly term: Term }
  | { readonly op: 'columns'; readonly term: Term; readonly comparison: Comparison; readonly other: Term };

export interface Junction {
  readonly op: 'and' | 'or';
  readonly operands: readonly Predicate[];
}

/**
 * A filter bound to field ids. It has no NOT, so SQL's unknown can be taken as false throughout.
 * Values compare as in `compareValues`.
 */
export type Predicate = Test | Junction;

export const TRUE: Predicate = { op: 'and', operands: [] };
export const FALSE: Predicate = { op: 'or', operands: [] };

export const isJunction = (predicate: Predicate): predicate is Junction => 'operands' in predicate;

export function junction(op: Junction['op'], given: readonly Predicate[]): Predicate {
  const [neutral, deciding] = op === 'and' ? [TRUE, FALSE] : [FALSE, TRUE];
  if (given.includes(deciding)) return deciding;
  const operands = given.flatMap((each) => (isJunction(each) && each.op === op ? each.operands : [each]));
  return operands.length > 1 ? { op, operands } : (operands[0] ?? neutral);
}

export const and = (...operands: Predicate[]): Predicate => junction('and', operands);
export const or = (...operands: Predicate[]): Predicate => junction('or', operands);

export function mapTests(predicate: Predicate, replace: (test: Test) => Predicate): Predicate {
  if (!isJunction(predicate)) return replace(predicate);
  const operands = predicate.operands.map((operand) => mapTests(operand, replace));
  return junction(predicate.op, operands);
}

/** Combines the verdicts on a predicate's tests. */
export function evaluate(predicate: Predicate, passes: (test: Test) => boolean): boolean {
  if (!isJunction(predicate)) return passes(predicate);
  return predicate.operands[predicate.op === 'and' ? 'every' : 'some']((operand) => evaluate(operand, passes));
}

export function termsOf(predicate: Predicate): Term[] {
  if (isJunction(predicate)) return predicate.operands.flatMap(termsOf);
  return predicate.op === 'columns' ? [predicate.term, predicate.other] : [predicate.term];
}

const OPPOSITES = {
  eq: 'ne',
  ne: 'eq',
  lt: 'ge',
  ge: 'lt',
  le: 'gt',
  gt: 'le',
  in: 'not-in',
  'not-in': 'in',
  'starts-with': 'not-starts-with',
  'not-starts-with': 'starts-with',
  like: 'not-like',
  'not-like': 'like',
  'is-null': 'not-null',
  'not-null': 'is-null',
} as const;

export const oppositeComparison = (comparison: Comparison): Comparison => OPPOSITES[comparison];

/** SQL's NOT: a null value passes neither a comparison nor its opposite. */
export const opposite = (test: Test): Test =>
  test.op === 'columns'
    ? { ...test, comparison: OPPOSITES[test.comparison] }
    : ({ ...test, op: OPPOSITES[test.op] } as Test);

/** Matches exactly the rows that the predicate does not, those with nulls included. */
export function complement(predicate: Predicate): Predicate {
  if (isJunction(predicate)) return junction(predicate.op === 'and' ? 'or' : 'and', predicate.operands.map(complement));
  if (predicate.op === 'is-null' || predicate.op === 'not-null') return opposite(predicate);
  return or(opposite(predicate), ...termsOf(predicate).map((term): Test => ({ op: 'is-null', term })));
}

export function holds(comparison: Comparison, left: Value, right: Value): boolean {
  const order = compareValues(left, right);
  if (order === 0) return comparison === 'eq' || comparison === 'le' || comparison === 'ge';
  return comparison === 'ne' || comparison.startsWith(order < 0 ? 'l' : 'g');
}

/** The parts of a LIKE pattern: a wildcard, or one character to be matched as it is. */
export const likeParts = (pattern: string): { wildcard: boolean; text: string }[] =>
  Array.from(pattern.matchAll(/\\(.)|./gsu), ([text, escaped]) => ({
    wildcard: text === '%' || text === '_',
    text: escaped ?? text,
  }));

function isLike(value: string, pattern: string): boolean {
  const characters = [...value];
  // Which lengths of the value the pattern so far can match. A regular expression could backtrack for ever.
  let reached = [true, ...characters.map(() => false)];
  for (const { wildcard, text } of likeParts(pattern)) {
    const before = reached;
    const first = reached.indexOf(true);
    if (wildcard && text === '%') reached = before.map((_, at) => first >= 0 && at >= first);
    else reached = before.map((_, at) => at > 0 && before[at - 1]! && (wildcard || characters[at - 1] === text));
  }
  return reached.at(-1)!;
}

export function passes(test: ValueTest, value: Value): boolean {
  if ('value' in test) return holds(test.op, value, test.value);
  if ('values' in test) return test.values.some((each) => holds('eq', value, each)) === (test.op === 'in');
  const text = value as string;
  if ('prefix' in test) return text.startsWith(test.prefix) === (test.op === 'starts-with');
  // A character at a time, as DuckDB does it when it filters the rows: a whole word's last sigma would differ.
  const fold = (cased: string): string =>
    test.ignoreCase ? [...cased].map((each) => [...each.toLowerCase()][0]).join('') : cased;
  return isLike(fold(text), fold(test.pattern)) === (test.op === 'like');
}

/** Evaluates a predicate on one row or partition. */
export const matches = (predicate: Predicate, valueOf: (id: number) => Value | null): boolean =>
  evaluate(predicate, (test) => {
    const value = valueOf(test.term.id);
    if (value === null || test.op === 'is-null') return value === null && test.op === 'is-null';
    if (test.op === 'not-null') return true;
    if (test.op !== 'columns') return passes(test, value);
    const other = valueOf(test.other.id);
    return other !== null && holds(test.comparison, value, other);
  });
