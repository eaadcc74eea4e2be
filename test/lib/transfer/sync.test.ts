import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { partitionTermsOf } from '../../../lib/transfer/sync/partitioning.js';
import { planReading } from '../../../lib/transfer/sync/reading.js';

/** A row is the key of its partition. */
const rows = fc.array(fc.constantFrom('a', 'b', 'c', 'd', 'e'), { maxLength: 3 });
const leaf = fc.record({ before: rows, more: rows, fate: fc.constantFrom('none', 'grown', 'changed', 'dropped') });

test('whatever the leaves share, emptying and refilling partitions gives just the rows of the source', () => {
  const holds = (leaves) => {
    const named = (keys, oid, age) => keys.map((key, at) => ({ key, name: `${oid} ${age} ${at}` }));
    const recorded = leaves.map(({ before }, oid) => ({ oid, partitions: before }));
    const changes = new Map(leaves.flatMap(({ fate }, oid) => (fate === 'dropped' ? [] : [[oid, fate]])));
    const { roles, emptied } = planReading(recorded, changes);
    const source = [];
    const mirror = [];
    for (const [oid, { before, more, fate }] of leaves.entries()) {
      const [old, fresh] = [named(before, oid, 'old'), named(more, oid, 'new')];
      const now = { none: old, grown: [...old, ...fresh], changed: fresh, dropped: [] }[fate];
      const read = { shared: now.filter(({ key }) => emptied.includes(key)), appended: fresh, replaced: now };
      source.push(...now);
      mirror.push(...old.filter(({ key }) => !emptied.includes(key)), ...(read[roles.get(oid)] ?? []));
    }
    expect(mirror.map(({ name }) => name).sort()).toEqual(source.map(({ name }) => name).sort());
  };
  fc.assert(fc.property(fc.array(leaf, { maxLength: 6 }), holds), { seed: 1, numRuns: 2000 });
});

test.each([
  ['date', 'r', ["'2024-01-01'::date '2024-02-01'::date", "'2024-02-01'::date '2024-03-01'::date", ' '], 'month'],
  ['date', 'r', ["FOR VALUES FROM ('2024-01-01') TO ('2024-01-08')"], 'day'],
  ['date', 'r', ["FOR VALUES FROM ('2023-01-01') TO ('2024-01-01')", 'DEFAULT'], 'year'],
  ['timestamptz', 'r', ["FOR VALUES FROM ('2024-01-01 00:00:00+03') TO ('2024-01-01 06:00:00+03')"], 'hour'],
  ['timestamp', 'r', ["FOR VALUES FROM (MINVALUE) TO ('2024-01-01 00:00:00')"], 'month'],
  ['int', 'r', ['(-100) 0', "0 '100'::int8"], 'truncate[100]'],
  ['string', 'l', ["FOR VALUES IN ('a', 'b')"], 'identity'],
  ['string', 'r', ["FOR VALUES FROM ('a') TO ('b')"], undefined],
  ['int', 'h', ['FOR VALUES WITH (modulus 2, remainder 0)'], undefined],
])('a column of %s, divided by %s at %j, gets the transform %s', (type, kind, bounds, transform) => {
  const schema = { type: 'struct', fields: [{ id: 1, name: 'Odd "name"', type }] };
  const terms = partitionTermsOf(
    bounds.map((bound) => ({ level: 0, column: 'Odd "name"', kind, bound })),
    schema,
  );
  expect(terms[0]?.transform).toBe(transform);
});
