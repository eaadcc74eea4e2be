// Pruning: how a filter comes to skip files, although the protocol carries none.
//
// An attached table's rows are split by one column into ranges. Each range is an external table of its own, and the view is
// their UNION ALL, with each under its condition. The server drops the ranges whose condition contradicts a query's filter,
// and asks the gateway for the others. We never see the filter, so we cannot misread it.
//
// The answer is right if every row is sent for just one range, and passes that range's condition on the server. So:
//
// - The ranges leave no value out. The outer ones are open, and one has the nulls. A stale split is only slower.
// - A condition must mean the same here and there. Numbers and times compare alike. Text is ordered by the server's
//   collation, so it is split into lists of values, which need only equality.
// - All ranges of a statement read one snapshot (shared/pins.ts), and every gateway divides it alike (division.ts).
// - A range's key comes from its condition, so a URL never changes its meaning.
import { createHash } from 'node:crypto';
import { range as upTo } from '../../base/collections.js';
import { parseFilter } from '../../iceberg/expression/bind.js';
import type { Predicate } from '../../iceberg/expression/predicate.js';
import { isPrimitive, type Field, type Type } from '../../iceberg/format/types.js';
import { rangeOf } from '../../iceberg/format/value-text.js';
import { escapeLiteral } from '../../postgres/session.js';

/** Plain JSON. Values are as `formatValue` writes them. */
export type Split = {
  readonly fieldId: number;
  /** A person has asked for so few ranges that ORCA can plan over them. */
  readonly keepsOrca?: true;
} & (
  | { /** Rising. Each is the first value of a range. */ readonly cuts: readonly string[] }
  | { readonly lists: readonly (readonly string[])[] }
);

type Condition =
  | { readonly kind: 'between'; readonly from?: string; readonly before?: string }
  | { readonly kind: 'in' | 'not-in'; readonly values: readonly string[] }
  | { readonly kind: 'is-null' };

export type Range = Condition & { readonly key: string };

export const canSplitBy = (type: Type): boolean =>
  type === 'string' || (isPrimitive(type) && type !== 'time' && rangeOf(type) !== undefined);

function conditionsOf(split: Split): Condition[] {
  if ('lists' in split) {
    const listed = split.lists.map((values): Condition => ({ kind: 'in', values }));
    return [...listed, { kind: 'not-in', values: split.lists.flat() }];
  }
  const { cuts } = split;
  return upTo(cuts.length + 1).map((at) => ({ kind: 'between', from: cuts[at - 1], before: cuts[at] }));
}

/** The last has the nulls. */
export const rangesOf = (split: Split): Range[] =>
  [...conditionsOf(split), { kind: 'is-null' } as const].map((condition) => ({
    ...condition,
    key: createHash('sha256')
      .update(JSON.stringify([split.fieldId, condition]))
      .digest('hex')
      .slice(0, 16),
  }));

/** The constants are untyped, so the server gives them the column's type. */
export function conditionSql(range: Range, column: string): string {
  if (range.kind === 'is-null') return `${column} IS NULL`;
  if (range.kind !== 'between')
    return `${column} ${range.kind === 'in' ? 'IN' : 'NOT IN'} (${range.values.map(escapeLiteral).join(', ')})`;
  const { from, before } = range;
  return [from && `${column} >= '${from}'`, before && `${column} < '${before}'`].filter(Boolean).join(' AND ');
}

/** `field` may be wider or narrower than when the cuts were made. */
export function predicateOf(range: Range, field: Field): Predicate {
  const term = { id: field.id, type: field.type };
  if (range.kind === 'is-null') return { op: 'is-null', term };
  if (range.kind !== 'between') return { op: range.kind, term, values: range.values };
  return parseFilter(conditionSql(range, 'k'), { type: 'struct', fields: [{ ...field, name: 'k' }] });
}
