import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { compress, decompress } from '../../../lib/base/compression.js';

const CODECS = Object.keys(compress);
const ROOM = 2 ** 18;
const repetitive = fc
  .array(fc.tuple(fc.uint8Array({ maxLength: 40 }), fc.nat(300)), { maxLength: 12 })
  .map((runs) => Buffer.concat(runs.flatMap(([bytes, times]) => Array(times).fill(bytes))));

test.each(CODECS)('%s gives back what it was given', async (codec) => {
  const roundTrip = async (bytes) => {
    expect(decompress[codec](compress[codec](bytes), ROOM).toString('hex')).toBe(bytes.toString('hex'));
  };
  await fc.assert(fc.asyncProperty(repetitive, roundTrip), { seed: 16, numRuns: 40 });
});

test.each(CODECS)('%s fails on a block that is cut short', async (codec) => {
  const block = compress[codec](Buffer.from('the same words again '.repeat(500)));
  expect(() => decompress[codec](block.subarray(0, -2), ROOM)).toThrow();
});

test('an LZ4 block that outgrows its limit is an error', async () => {
  const block = compress.lz4(Buffer.alloc(1000));
  expect(() => decompress.lz4(block, 999)).toThrow();
});

test('zstd reads a frame that does not state its size, however much it grows', () => {
  // A header without a content size, and then one block: 131,072 times the byte 7.
  const frame = Buffer.from('28b52ffd0038' + '030010' + '07', 'hex');
  expect(decompress.zstd(frame).equals(Buffer.alloc(131_072, 7))).toBe(true);
});
