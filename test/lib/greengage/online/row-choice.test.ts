import { expect, test } from '@jest/globals';
import { firstSparseSegment } from '../../../../lib/greengage/online/row-choice.js';

test.each([
  ['that are new', [150, 150, 150, 150, 0, 0], 4],
  ['that have taken a few rows', [150, 150, 150, 150, 9, 12], 4],
  ['not if they have their share', [100, 100, 100, 100, 90, 60], undefined],
  ['not one in the middle', [120, 0, 120, 120, 120, 120], undefined],
  ['not in a tiny table', [5, 5, 5, 5, 0, 0], undefined],
])('a random table deals rows to the last segments: %s', (_, rowsBySegment, first) => {
  expect(firstSparseSegment(rowsBySegment)).toBe(first);
});
