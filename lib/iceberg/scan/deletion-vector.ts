import { crc32 } from 'node:zlib';
import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import type { Storage } from '../storage/storage.js';

const MAGIC = 0xd1d33964;
// The portable Roaring format: github.com/RoaringBitmap/RoaringFormatSpec.
const COOKIE_WITHOUT_RUNS = 12346;
const COOKIE_WITH_RUNS = 12347;
const FEWEST_WITH_OFFSETS = 4;
const LARGEST_ARRAY = 4096;
const BITSET_BYTES = 8192;

/** Visits the members of the 32-bit bitmap at `start`, and returns where it ends. */
function readRoaring(bytes: Buffer, start: number, visit: (member: number) => void): number {
  const cookie = bytes.readUInt16LE(start);
  if (cookie !== COOKIE_WITH_RUNS && cookie !== COOKIE_WITHOUT_RUNS) throw new RangeError('unknown cookie');
  const hasRuns = cookie === COOKIE_WITH_RUNS;
  const count = hasRuns ? bytes.readUInt16LE(start + 2) + 1 : bytes.readUInt32LE(start + 4);
  const headers = start + (hasRuns ? 4 + Math.ceil(count / 8) : 8);
  const isSet = (from: number, bit: number): boolean => Boolean(bytes.readUInt8(from + (bit >> 3)) & (1 << (bit & 7)));
  let at = headers + count * (!hasRuns || count >= FEWEST_WITH_OFFSETS ? 8 : 4);
  const next = (): number => bytes.readUInt16LE((at += 2) - 2);
  for (let container = 0; container < count; container++) {
    const base = bytes.readUInt16LE(headers + 4 * container) * 2 ** 16;
    const members = bytes.readUInt16LE(headers + 4 * container + 2) + 1;
    if (hasRuns && isSet(start + 4, container)) {
      for (let runs = next(); runs > 0; runs--) {
        const first = next();
        const more = next();
        for (let member = first; member <= first + more; member++) visit(base + member);
      }
    } else if (members <= LARGEST_ARRAY) {
      for (let left = members; left > 0; left--) visit(base + next());
    } else {
      for (let bit = 0; bit < 2 ** 16; bit++) if (isSet(at, bit)) visit(base + bit);
      at += BITSET_BYTES;
    }
  }
  return at;
}

/** Visits the positions in a `deletion-vector-v1` blob of a Puffin file. */
export async function readDeletionVector(
  storage: Storage,
  file: DataFile,
  visit: (position: number) => void,
): Promise<void> {
  const { path, contentOffset: offset, contentSize: length, recordCount } = file;
  const corrupt = (how: string) => new BrokenFile(path, `has a corrupt deletion vector at byte ${offset}: ${how}`);
  if (offset === undefined || length === undefined || length < 20) throw corrupt('its manifest does not locate it');
  const blob = await storage.read(path, { offset, length });
  const body = blob.subarray(4, -4);
  if (blob.readUInt32BE() !== body.length || body.readUInt32BE() !== MAGIC) throw corrupt('it does not start as one');
  if (crc32(body) !== blob.readUInt32BE(length - 4)) throw corrupt('its checksum does not match');
  let found = 0;
  try {
    for (let bitmaps = body.readBigUInt64LE(4), at = 12; bitmaps > 0; bitmaps--) {
      const high = body.readUInt32LE(at) * 2 ** 32;
      at = readRoaring(body, at + 4, (low) => {
        found++;
        visit(high + low);
      });
    }
  } catch {
    throw corrupt('its bitmap is malformed');
  }
  if (found !== recordCount) throw corrupt(`it has ${found} positions, and its manifest says ${recordCount}`);
}
