// PXF's filters, which are postfix: `event_id < 1000` is `a0c23s4d1000o1`.
import { Refusal } from '../../base/errors.js';

const OPERATORS = [
  'lt',
  'gt',
  'le',
  'ge',
  'eq',
  'ne',
  'like',
  'is-null',
  'not-null',
  'in',
  'not-in',
  'not-like',
] as const;
const CONNECTIVES = ['and', 'or', 'not'] as const;

export type Operator = (typeof OPERATORS)[number];

/** As the session prints it. A list's `oid` is that of the array type. */
export type Constant = { readonly oid: number } & ({ readonly text: string } | { readonly texts: readonly string[] });

export interface Condition {
  readonly op: Operator;
  /** The column's number from 0, counting dropped ones. */
  readonly column: number;
  readonly constant?: Constant;
  readonly isConstantFirst: boolean;
}

export type PxfFilter =
  | Condition
  | { readonly op: 'and' | 'or'; readonly left: PxfFilter; readonly right: PxfFilter }
  | { readonly op: 'not'; readonly operand: PxfFilter };

/** Longer filters are not used, which bounds the depth of everything that walks one. */
const MOST_CONDITIONS = 1000;

/**
 * Undefined if the filter is of no use. The wrapper leaves out the conditions that it cannot express, but not always
 * their connectives, and what is then left over may mean anything.
 */
export function parsePxfFilter(text: string): PxfFilter | undefined {
  const bytes = Buffer.from(text);
  let at = 0;
  const malformed = (): Refusal => new Refusal(`The request's filter is malformed at byte ${at}.`);
  const accept = (letter: string): boolean => bytes[at] === letter.charCodeAt(0) && ++at > 0;

  function number(letter: string): number {
    const digits = accept(letter) ? /^\d{1,10}/.exec(bytes.toString('latin1', at, at + 10))?.[0] : undefined;
    if (digits === undefined) throw malformed();
    at += digits.length;
    return Number(digits);
  }

  function sized(): string {
    const length = number('s');
    if (!accept('d') || at + length > bytes.length) throw malformed();
    return bytes.toString('utf8', at, (at += length));
  }

  const isNext = (letter: string): boolean => bytes[at] === letter.charCodeAt(0);

  function constant(): Constant | undefined {
    if (isNext('c')) return { oid: number('c'), text: sized() };
    if (!isNext('m')) return undefined;
    const oid = number('m');
    const texts: string[] = [];
    while (isNext('s')) texts.push(sized());
    return { oid, texts };
  }

  function condition(): Condition {
    const first = constant();
    const column = number('a');
    const value = first ?? constant();
    const op = OPERATORS[number('o') - 1];
    if (!op || op.endsWith('null') !== (value === undefined)) throw malformed();
    return { op, column, constant: value, isConstantFirst: first !== undefined };
  }

  const stack: PxfFilter[] = [];
  let size = 0;
  let isWhole = true;
  for (; at < bytes.length; size++) {
    if (!isNext('l')) {
      stack.push(condition());
      continue;
    }
    const op = CONNECTIVES[number('l')];
    if (!op) throw malformed();
    if (stack.length < (op === 'not' ? 1 : 2)) isWhole = false;
    else if (op === 'not') stack.push({ op, operand: stack.pop()! });
    else stack.push({ op, right: stack.pop()!, left: stack.pop()! });
  }
  return isWhole && stack.length === 1 && size < 2 * MOST_CONDITIONS ? stack[0] : undefined;
}

export const countOrs = (filter: PxfFilter): number => {
  if ('operand' in filter) return countOrs(filter.operand);
  return 'left' in filter ? Number(filter.op === 'or') + countOrs(filter.left) + countOrs(filter.right) : 0;
};
