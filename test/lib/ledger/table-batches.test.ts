import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { sum } from '../../../lib/base/collections.js';
import {
  MOST_TABLES_TOGETHER,
  needsNoLane,
  putBack,
  takeForClerk,
  takeForLane,
} from '../../../lib/ledger/table-batches.js';
import { MOST_BYTES_TOGETHER } from '../../../lib/ledger/table-queue.js';

const table = (oid, facts = {}) => ({
  oid,
  databaseOid: 1,
  bytes: 1,
  rank: 2,
  state: 'pending',
  progress: null,
  ...facts,
});
const oids = (batch) => batch.map(({ oid }) => oid);

const queues = fc
  .array(
    fc.record({
      databaseOid: fc.nat(1),
      bytes: fc.constantFrom(0, 8192, 6e6, 1e12),
      rank: fc.nat(1),
      kind: fc.constantFrom(undefined, undefined, 'partitioned', 'replicated'),
      state: fc.constantFrom('pending', 'busy'),
      progress: fc.constantFrom(null, { moved: [] }),
    }),
    { maxLength: 200, size: 'max' },
  )
  .map((rows) => rows.map((row, oid) => table(oid, row)));

function drain(take) {
  const batches = [];
  for (let batch = take(); batch.length > 0; batch = take()) batches.push(batch);
  return batches;
}

test('every table is taken once, and only small ones of one kind, rank and database move together', () => {
  const property = fc.property(queues, fc.boolean(), (all, mayShare) => {
    const due = [...all];
    const forLanes = drain(() => takeForLane(due, mayShare));
    const forClerk = drain(() => takeForClerk(due));
    expect(oids([...forLanes, ...forClerk].flat()).sort((a, b) => a - b)).toEqual(oids(all));
    expect([forLanes.flat().some(needsNoLane), forClerk.flat().every(needsNoLane)]).toEqual([false, true]);
    for (const batch of [...forLanes, ...forClerk].filter(({ length }) => length > 1)) {
      expect(batch.length).toBeLessThanOrEqual(MOST_TABLES_TOGETHER);
      expect(new Set(batch.map(({ databaseOid }) => databaseOid)).size).toBe(1);
      expect(batch.map(({ kind }) => kind)).not.toContain('partitioned');
    }
    for (const batch of forLanes.filter(({ length }) => length > 1)) {
      expect(mayShare).toBe(true);
      expect(new Set(batch.map(({ kind, rank }) => `${kind} ${rank}`)).size).toBe(1);
      expect(sum(batch.map(({ bytes }) => bytes))).toBeLessThanOrEqual(MOST_BYTES_TOGETHER);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('a partitioned table goes to the clerk first, and then ahead of the others of its rank', () => {
  const large = { bytes: 1e12 };
  const due = [table(1, { rank: 1, ...large }), table(2, large), table(3, { kind: 'partitioned' })];
  const [tree] = takeForClerk(due);
  putBack(due, { ...tree, progress: { moved: [] } });
  expect(drain(() => takeForLane(due, true)).map(oids)).toEqual([[1], [3], [2]]);
});
