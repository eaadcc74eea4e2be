import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { groupBy, range, sum } from '../../../../lib/base/collections.js';
import { bytesOf, sharesOf } from '../../../../lib/iceberg/scan/fragments.js';
import { runs } from '../../../support/iceberg/arbitraries.js';

const MIB = 2 ** 20;
const taskOf = (groups, knowsOffsets = true) => ({
  file: {
    sizeInBytes: 4 + sum(groups),
    splitOffsets: knowsOffsets ? groups.map((_, at) => 4 + sum(groups.slice(0, at))) : undefined,
  },
  deletes: [],
});

test('every byte of every file goes to one reader, and no share is more than a fragment ahead', () => {
  const task = fc.tuple(
    fc.array(fc.integer({ min: MIB, max: 200 * MIB }), { minLength: 1, maxLength: 6 }),
    fc.boolean(),
  );
  const property = fc.property(fc.array(task), fc.integer({ min: 1, max: 16 }), (shapes, readers) => {
    const tasks = shapes.map((shape) => taskOf(...shape));
    const shares = sharesOf(tasks, readers);
    const fragments = shares.flatMap((share) => share.fragments);
    const byTask = groupBy(fragments, (fragment) => fragment.task);
    for (const each of tasks) {
      const ranges = byTask.get(each).map(({ range }) => range ?? { offset: 0, length: each.file.sizeInBytes });
      const end = ranges
        .sort((a, b) => a.offset - b.offset)
        .reduce((at, { offset, length }) => (at === offset ? at + length : NaN), 0);
      expect(end).toBe(each.file.sizeInBytes);
    }
    const loads = shares.map(({ bytes }) => bytes);
    expect(Math.max(0, ...loads) - Math.min(...loads)).toBeLessThanOrEqual(
      Math.max(0, ...fragments.map(bytesOf)) + 2 * MIB,
    );
  });
  fc.assert(property, runs(200));
});

test('many files stay whole, and one large file is cut on its row groups', () => {
  const many = sharesOf(
    range(64).map(() => taskOf([4 * MIB, 4 * MIB])),
    4,
  );
  expect(many.map(({ fragments }) => fragments.filter(({ range }) => !range).length)).toEqual([16, 16, 16, 16]);
  const large = taskOf(range(8).map(() => 32 * MIB));
  const shares = sharesOf([large], 4);
  expect(shares.map(({ fragments }) => fragments.length)).toEqual([2, 2, 2, 2]);
  for (const { range } of shares.flatMap(({ fragments }) => fragments))
    expect([0, ...large.file.splitOffsets]).toContain(range.offset);
});
