import type { Partition, TypedPartitionField, TypedSpec } from '../format/partition.js';
import { canTransform, parseTransform, transformer } from '../format/transforms.js';
import { rangeOf, stepValue } from '../format/value-text.js';
import { compareValues, type Value } from '../format/values.js';
import {
  FALSE,
  TRUE,
  and,
  complement,
  mapTests,
  matches,
  or,
  type Comparison,
  type Predicate,
  type Term,
  type Test,
} from './predicate.js';

type Apply = (value: Value) => Value;

function projectRange(field: TypedPartitionField, term: Term, apply: Apply, op: Comparison, given: Value): Predicate {
  const { sourceType } = field;
  const isUpper = op.startsWith('l');
  const range = rangeOf(sourceType);
  if (!range) return { op: isUpper ? 'le' : 'ge', term, value: apply(given) };
  // `< midnight` must not take in the day that starts then.
  const steps = BigInt(given as bigint) + (op === 'lt' ? -1n : op === 'gt' ? 1n : 0n);
  if (steps < range[0] || steps > range[1]) return FALSE;
  const [value, least] = [stepValue(sourceType, steps), stepValue(sourceType, range[0])];
  // Truncating the least integers wraps around, which puts their partition out of order.
  const wraps = (source: Value): boolean => field.type === sourceType && compareValues(apply(source), source) > 0;
  if (!isUpper) return wraps(value) ? { op: 'not-null', term } : { op: 'ge', term, value: apply(value) };
  const wrapped: Predicate = wraps(least) ? { op: 'eq', term, value: apply(least) } : FALSE;
  return wraps(value) ? wrapped : or({ op: 'le', term, value: apply(value) }, wrapped);
}

function projectTest(test: Test, field: TypedPartitionField): Predicate {
  const transform = parseTransform(field.transform);
  const { name } = transform;
  if (test.op === 'columns' || name === 'void' || !canTransform(field.transform, field.sourceType)) return TRUE;
  const term = { id: field['field-id'], type: field.type };
  if (name === 'identity' || (name === 'day' && field.sourceType === 'date')) return { ...test, term };
  const apply = transformer(field.transform, field.sourceType) as Apply;
  const anyValue: Test = { op: 'not-null', term };
  switch (test.op) {
    case 'is-null':
    case 'not-null':
      return { op: test.op, term };
    case 'eq':
      return { op: 'eq', term, value: apply(test.value) };
    case 'in':
      return { op: 'in', term, values: test.values.map(apply) };
    case 'lt':
    case 'le':
    case 'gt':
    case 'ge':
      return name === 'bucket' ? anyValue : projectRange(field, term, apply, test.op, test.value);
    case 'starts-with':
      return name === 'truncate' ? { op: 'starts-with', term, prefix: apply(test.prefix) as string } : anyValue;
    case 'not-starts-with':
      return name === 'truncate' && apply(test.prefix) === test.prefix ? { ...test, term } : anyValue;
    case 'ne':
    case 'not-in':
    case 'like':
    case 'not-like':
      return anyValue;
  }
}

/** A predicate on partitions that holds wherever some row could match. */
export const projectInclusive = (predicate: Predicate, spec: TypedSpec): Predicate =>
  mapTests(predicate, (test) =>
    and(...spec.fields.filter((field) => field['source-id'] === test.term.id).map((field) => projectTest(test, field))),
  );

/** A predicate on partitions that holds only where every row must match. */
export const projectStrict = (predicate: Predicate, spec: TypedSpec): Predicate =>
  complement(projectInclusive(complement(predicate), spec));

/** Evaluates a projection on one partition of the spec that it was projected through. */
export const matchesPartition = (projected: Predicate, spec: TypedSpec, partition: Partition): boolean =>
  matches(projected, (id) => partition[spec.fields.findIndex((field) => field['field-id'] === id)] ?? null);
