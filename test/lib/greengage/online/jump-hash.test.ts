import { expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { hashesLeadingTo, segmentOf } from '../../../../lib/greengage/online/jump-hash.js';

test.each([1, 4, 100])('each of %i segments has a hash that leads there at any width', (segments) => {
  const hashes = hashesLeadingTo(segments);
  for (const width of [segments, segments + 1, 1000, 4096]) {
    expect(hashes.map((hash) => segmentOf(hash, width))).toEqual(range(segments));
  }
});
