// The server's way from a row's 32-bit hash to its segment: the jump consistent hash of Lamping and Veach. It has no SQL
// function for that, so this file writes one.
import { range } from '../../base/collections.js';

const MULTIPLIER = 2862933555777941757n;
const MOST_SEGMENTS = 4096;
/** A hash takes about ln(segments) jumps. The odds that any 32-bit hash takes this many are below one in 10^9. */
const MOST_JUMPS = 48;

export function segmentOf(hash: number, segments: number): number {
  let state = BigInt(hash >>> 0);
  for (let segment = 0; ;) {
    state = BigInt.asUintN(64, state * MULTIPLIER + 1n);
    const next = Math.floor((segment + 1) * (2 ** 31 / (Number(state >> 33n) + 1)));
    if (next >= segments) return segment;
    segment = next;
  }
}

/** For each of the first `segments` segments, a hash that leads there in a policy of any width that includes it. */
export function hashesLeadingTo(segments: number): number[] {
  const found = new Map<number, number>();
  for (let hash = 0; found.size < segments; hash++) {
    const segment = segmentOf(hash, Math.max(segments, MOST_SEGMENTS));
    if (segment < segments && !found.has(segment)) found.set(segment, hash);
  }
  return range(segments).map((segment) => found.get(segment)!);
}

/** SQL for the top 31 bits of `factor * h + offset` modulo 2^64. With |h| at most 2^31, no bigint overflows. */
function topBits(factor: bigint, offset: bigint): string {
  const low = BigInt.asIntN(32, factor);
  const high = BigInt.asIntN(32, (factor - low) >> 32n);
  const carry = `((h * (${low})::int8 + ${BigInt.asUintN(32, offset)}) >> 32)`;
  return `(((h * (${high})::int8 + ${carry} + ${offset >> 32n}) & 4294967295) >> 1)`;
}

/**
 * PL/pgSQL that computes `segmentOf` for the unsigned hash $1. It runs for every row, and its cost is the number of
 * statements, so the loop is unrolled and each jump finds its state straight from the hash.
 */
export function segmentOfBody(segments: number): string {
  const jumps: string[] = [];
  let factor = 1n;
  // `h` is the hash less 2^31, which the offset makes up for.
  let offset = 1n << 31n;
  let segment = '0::float8';
  for (const jump of range(Math.min(segments, MOST_JUMPS))) {
    factor = BigInt.asUintN(64, factor * MULTIPLIER);
    offset = BigInt.asUintN(64, offset * MULTIPLIER + 1n);
    const next = jump % 2 === 0 ? 'even' : 'odd';
    jumps.push(
      `${next} := floor((${segment} + 1) * (2147483648::float8 / (${topBits(factor, offset)} + 1)));`,
      `IF ${next} >= ${segments} THEN RETURN ${segment}::int; END IF;`,
    );
    segment = next;
  }
  return `DECLARE h int8 := $1 - 2147483648; even float8; odd float8;\nBEGIN\n${jumps.join('\n')}\nEND`;
}
