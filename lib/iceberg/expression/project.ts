// Turns a filter on rows into one on the partitions that may hold them.
import type { Partition, TypedPartitionField, TypedSpec } from '../format/partition.js';
import { canTransform, parseTransform, transformer } from '../format/transforms.js';
import { rangeOf, stepValue } from '../format/value-text.js';
import { compareValues, type Value } from '../format/values.js';
import { mightMatch } from './bounds.js';
import { overflowsOf, partitionsHolding } from './misfiling.js';
import {
  FALSE,
  TRUE,
  and,
  mapTests,
  matches,
  or,
  type Comparison,
  type Predicate,
  type Term,
  type Test,
} from './predicate.js';

const termOf = (field: TypedPartitionField): Term => ({ id: field['field-id'], type: field.type });

function projectRange(field: TypedPartitionField, op: Comparison, given: Value): Predicate {
  const range = rangeOf(field.sourceType);
  let last = given;
  if (range) {
    // `< midnight` must not take in the day that starts then.
    let steps = BigInt(given as bigint);
    if (op === 'lt') steps--;
    if (op === 'gt') steps++;
    if (steps < range[0] || steps > range[1]) return FALSE;
    last = stepValue(field.sourceType, steps);
  }
  const partitions = partitionsHolding(field)(last)!.sort(compareValues);
  const term = termOf(field);
  return op.startsWith('l') ? { op: 'le', term, value: partitions.at(-1)! } : { op: 'ge', term, value: partitions[0]! };
}

function projectValues(field: TypedPartitionField, values: readonly Value[]): Predicate {
  const partitions = values.map(partitionsHolding(field));
  const term = termOf(field);
  if (partitions.includes(undefined)) return { op: 'not-null', term };
  return { op: 'in', term, values: [...new Set((partitions as Value[][]).flat())] };
}

function projectThroughTransform(test: Exclude<Test, { op: 'columns' }>, field: TypedPartitionField): Predicate {
  const { name } = parseTransform(field.transform);
  const term = termOf(field);
  const anyValue: Test = { op: 'not-null', term };
  const truncated = (prefix: string) => transformer(field.transform, field.sourceType)(prefix) as string;
  switch (test.op) {
    case 'is-null':
    case 'not-null':
      return { op: test.op, term };
    case 'eq':
      return projectValues(field, [test.value]);
    case 'in':
      return projectValues(field, test.values);
    case 'lt':
    case 'le':
    case 'gt':
    case 'ge':
      return name === 'bucket' ? anyValue : projectRange(field, test.op, test.value);
    case 'starts-with':
      return name === 'truncate' ? { op: 'starts-with', term, prefix: truncated(test.prefix) } : anyValue;
    case 'not-starts-with':
      return name === 'truncate' && truncated(test.prefix) === test.prefix ? { ...test, term } : anyValue;
    case 'ne':
    case 'not-in':
    case 'like':
    case 'not-like':
      return anyValue;
  }
}

function projectTest(test: Test, field: TypedPartitionField): Predicate {
  const { name } = parseTransform(field.transform);
  if (test.op === 'columns' || name === 'void' || !canTransform(field.transform, field.sourceType)) return TRUE;
  const term = termOf(field);
  if (name === 'identity' || (name === 'day' && field.sourceType === 'date')) return { ...test, term };
  const wrapped = overflowsOf(field)
    .filter(({ values }) => mightMatch(test, () => ({ nulls: false, nans: false, others: true, ...values })))
    .map(({ least, greatest }) => and({ op: 'ge', term, value: least }, { op: 'le', term, value: greatest }));
  return or(projectThroughTransform(test, field), ...wrapped);
}

/** A predicate on partitions that holds wherever some row could match. */
export const projectInclusive = (predicate: Predicate, spec: TypedSpec): Predicate =>
  mapTests(predicate, (test) =>
    and(...spec.fields.filter((field) => field['source-id'] === test.term.id).map((field) => projectTest(test, field))),
  );

/** Evaluates a projection on one partition of the spec that it was projected through. */
export const matchesPartition = (projected: Predicate, spec: TypedSpec, partition: Partition): boolean =>
  matches(projected, (id) => partition[spec.fields.findIndex((field) => field['field-id'] === id)] ?? null);
