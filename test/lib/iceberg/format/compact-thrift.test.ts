import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { decodeThrift, encodeThrift } from '../../../../lib/iceberg/format/compact-thrift.js';

const { struct } = fc.letrec((tie) => {
  const bytes = fc.uint8Array({ maxLength: 200 }).map(Buffer.from);
  const lists = [fc.integer(), bytes].map((item) => fc.array(item, { maxLength: 20, size: 'max' }));
  const value = fc.oneof({ maxDepth: 3 }, fc.boolean(), fc.integer(), bytes, ...lists, tie('struct'));
  return {
    struct: fc.array(fc.tuple(fc.integer({ min: 1, max: 60 }), value), { maxLength: 4 }).map(Object.fromEntries),
  };
});

test('a struct is read back, and fails wherever it is cut', () => {
  fc.assert(
    fc.property(struct, fc.nat(), (given, cut) => {
      const bytes = encodeThrift(given);
      expect(decodeThrift(Buffer.concat([bytes, bytes]))).toEqual({ struct: given, end: bytes.length });
      expect(() => decodeThrift(bytes.subarray(0, cut % bytes.length))).toThrow('cut short');
    }),
    { seed: 20, numRuns: 200 },
  );
});

test('an offset past 32 bits is exact', () => {
  expect(decodeThrift(encodeThrift({ 1: 2n ** 50n + 1n })).struct).toEqual({ 1: 2 ** 50 + 1 });
});
