// ORC's run-length encodings. Each decoder returns the next value each time that it is called.
import type { ByteStream } from './streams.js';

function runsOf<Item>(nextRun: () => ArrayLike<Item>): () => Item {
  let run: ArrayLike<Item> = [];
  let at = 0;
  return () => {
    if (at === run.length) {
      run = nextRun();
      at = 0;
    }
    return run[at++]!;
  };
}

const SHORTEST_RUN = 3;

export const bytesIn = (stream: ByteStream): (() => number) =>
  runsOf(() => {
    const header = stream.byte();
    return header < 128 ? Buffer.alloc(header + SHORTEST_RUN, stream.byte()) : stream.take(256 - header);
  });

export function booleansIn(stream: ByteStream): () => boolean {
  const nextByte = bytesIn(stream);
  let byte = 0;
  let mask = 0;
  return () => {
    mask >>= 1;
    if (!mask) {
      byte = nextByte();
      mask = 0x80;
    }
    return (byte & mask) !== 0;
  };
}

/** A decimal's 38 digits take 19 bytes. */
const LONGEST_VARINT_BITS = 140n;

export function varint(stream: ByteStream): bigint {
  for (let value = 0n, shift = 0n; shift < LONGEST_VARINT_BITS; shift += 7n) {
    const byte = stream.byte();
    value |= BigInt(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  throw new Error('a number is too long');
}

export const unzigzag = (value: bigint): bigint => (value >> 1n) ^ -(value & 1n);

type Sign = (stored: bigint) => bigint;

// Runs are BigInt64Arrays, in which a sum wraps round as it did for the writer.
function series(length: number, first: bigint, step: bigint): BigInt64Array {
  const run = new BigInt64Array(length).fill(first);
  if (step) for (let at = 1; at < length; at++) run[at] = run[at - 1]! + step;
  return run;
}

function runOfVersion1(stream: ByteStream, sign: Sign): BigInt64Array {
  const header = stream.byte();
  if (header >= 128) return BigInt64Array.from({ length: 256 - header }, () => sign(varint(stream)));
  const step = BigInt((stream.byte() << 24) >> 24);
  return series(header + SHORTEST_RUN, sign(varint(stream)), step);
}

/** The widths in bits that five bits can name. */
const WIDTHS = [...Array.from({ length: 24 }, (_, at) => at + 1), 26, 28, 30, 32, 40, 48, 56, 64];

/** Big-endian numbers of `width` bits, padded at the end to a whole byte. */
function unpack(stream: ByteStream, count: number, width: number): bigint[] {
  const bytes = stream.take(Math.ceil((count * width) / 8));
  let bit = 0;
  function bits(wanted: number): bigint {
    let value = 0;
    for (let left = wanted; left > 0;) {
      const spare = 8 - (bit % 8);
      const taken = Math.min(spare, left);
      value = value * (1 << taken) + ((bytes[bit >> 3]! >> (spare - taken)) & ((1 << taken) - 1));
      bit += taken;
      left -= taken;
    }
    return BigInt(value);
  }
  const values = [];
  for (let left = count; left > 0; left--)
    values.push(width <= 48 ? bits(width) : (bits(width - 32) << 32n) | bits(32));
  return values;
}

function patchedRun(stream: ByteStream, length: number, width: number): BigInt64Array {
  const third = stream.byte();
  const fourth = stream.byte();
  const baseBits = ((third >> 5) + 1) * 8;
  const patchWidth = WIDTHS[third & 31]!;
  // The base's top bit is its sign.
  const stored = unpack(stream, 1, baseBits)[0]!;
  const magnitude = BigInt.asUintN(baseBits - 1, stored);
  const base = stored === magnitude ? magnitude : -magnitude;
  const values = unpack(stream, length, width);
  const entryWidth = WIDTHS.find((each) => each >= (fourth >> 5) + 1 + patchWidth) ?? 64;
  let at = 0;
  for (const entry of unpack(stream, fourth & 31, entryWidth)) {
    at += Number(entry >> BigInt(patchWidth));
    if (at >= length) throw new Error('a run of numbers is corrupt');
    values[at]! |= BigInt.asUintN(patchWidth, entry) << BigInt(width);
  }
  return BigInt64Array.from(values, (value) => base + value);
}

function deltaRun(stream: ByteStream, length: number, width: number, sign: Sign): BigInt64Array {
  const first = sign(varint(stream));
  const step = unzigzag(varint(stream));
  if (!width) return series(length, first, step);
  const run = new BigInt64Array(length);
  run.set([first, first + step]);
  unpack(stream, length - 2, width).forEach((delta, at) => {
    run[at + 2] = run[at + 1]! + (step < 0 ? -delta : delta);
  });
  return run;
}

const SHORT_REPEAT = 0;
const DIRECT = 1;
const PATCHED_BASE = 2;

function runOfVersion2(stream: ByteStream, sign: Sign): BigInt64Array {
  const header = stream.byte();
  const kind = header >> 6;
  const code = (header >> 1) & 31;
  if (kind === SHORT_REPEAT)
    return series((header & 7) + SHORTEST_RUN, sign(unpack(stream, 1, ((header >> 3) + 1) * 8)[0]!), 0n);
  const length = (((header & 1) << 8) | stream.byte()) + 1;
  if (kind === DIRECT) return new BigInt64Array(unpack(stream, length, WIDTHS[code]!).map(sign));
  if (kind === PATCHED_BASE) return patchedRun(stream, length, WIDTHS[code]!);
  return deltaRun(stream, length, code && WIDTHS[code]!, sign);
}

export function integersIn(stream: ByteStream, version: 1 | 2, isSigned: boolean): () => bigint {
  const sign: Sign = isSigned ? unzigzag : (stored) => stored;
  return runsOf(() => (version === 1 ? runOfVersion1 : runOfVersion2)(stream, sign));
}
