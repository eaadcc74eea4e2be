import { isFloating } from '../format/types.js';
import type { Value } from '../format/values.js';
import { evaluate, holds, passes, type Predicate, type Term, type ValueTest } from './predicate.js';

/** What a column may hold in some set of rows. Whatever is unknown is taken to be possible. */
export interface Extent {
  readonly nulls: boolean;
  readonly nans: boolean;
  /** Whether it may hold anything but null and NaN. */
  readonly others: boolean;
  readonly lower?: Value;
  readonly upper?: Value;
}

export const ANYTHING: Extent = { nulls: true, nans: true, others: true };

function rangeMightPass(test: ValueTest, { lower, upper }: Extent): boolean {
  if (lower !== undefined && upper !== undefined && holds('eq', lower, upper)) return passes(test, lower);
  const reaches = (bound: Value | undefined): boolean => bound === undefined || passes(test, bound);
  const covers = (value: Value): boolean =>
    !Number.isNaN(value) &&
    (lower === undefined || holds('le', lower, value)) &&
    (upper === undefined || holds('ge', upper, value));
  switch (test.op) {
    case 'lt':
    case 'le':
      return reaches(lower);
    case 'gt':
    case 'ge':
      return reaches(upper);
    case 'eq':
      return covers(test.value);
    case 'in':
      return test.values.some(covers);
    case 'starts-with':
      return covers(test.prefix) || reaches(lower);
    case 'not-starts-with':
      return reaches(lower) || reaches(upper);
    case 'ne':
    case 'not-in':
    case 'like':
    case 'not-like':
      return true;
  }
}

/** False only if no row within these extents can match. */
export const mightMatch = (predicate: Predicate, extentOf: (term: Term) => Extent): boolean =>
  evaluate(predicate, (test) => {
    const extent = extentOf(test.term);
    if (test.op === 'is-null') return extent.nulls;
    if (test.op === 'not-null' || test.op === 'columns') return extent.others || extent.nans;
    if (extent.nans && isFloating(test.term.type) && passes(test, NaN)) return true;
    return extent.others && rangeMightPass(test, extent);
  });
