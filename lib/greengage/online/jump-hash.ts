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

/** Up to here the jumps' outcomes can be listed, in 2^(segments - 1) cases. */
const MOST_SEGMENTS_TO_LIST = 8;

/**
 * SQL for how far each jump stretches, straight from the unsigned hash $1. Its state is `factor * $1 + offset` modulo 2^64,
 * whose upper half is worked out in two parts, so that no bigint overflows.
 */
function stretches(jumps: number): string[] {
  let factor = 1n;
  let offset = 0n;
  return range(jumps).map(() => {
    factor = BigInt.asUintN(64, factor * MULTIPLIER);
    offset = BigInt.asUintN(64, offset * MULTIPLIER + 1n);
    const low = BigInt.asIntN(32, factor);
    const high = BigInt.asIntN(32, (factor - low) >> 32n);
    const carry = `(($1 * (${low})::int8 + ${BigInt.asUintN(32, offset)}) >> 32)`;
    const upperHalf = `$1 * (${high})::int8 + ${carry}${offset >> 32n ? ` + ${offset >> 32n}` : ''}`;
    return `(4294967296::float8 / (((${upperHalf}) & 4294967294) + 2))`;
  });
}

/** One expression, which evaluates each jump once. */
function listedJumps(segments: number, from: number, [stretch, ...later]: readonly string[]): string {
  const landings = range(segments - 1 - from).map((step) => from + 1 + step);
  if (landings.length === 0) return String(from);
  const cases = landings.map((to) => `WHEN ${to} THEN ${listedJumps(segments, to, later)}`);
  return `CASE floor(${from > 0 ? `${from + 1} * ` : ''}${stretch}) ${cases.join(' ')} ELSE ${from} END`;
}

/** PL/pgSQL that computes `segmentOf` for the unsigned hash $1. It runs for every row, and each statement in it is dear. */
export function segmentOfBody(segments: number): string {
  const jumps = stretches(Math.min(segments, MOST_JUMPS));
  if (segments <= MOST_SEGMENTS_TO_LIST) return `BEGIN RETURN ${listedJumps(segments, 0, jumps)}; END`;
  const variable = (jump: number): string => (jump < 0 ? '0::float8' : ['even', 'odd'][jump % 2]!);
  const statements = jumps.flatMap((stretch, jump) => [
    `${variable(jump)} := floor((${variable(jump - 1)} + 1) * ${stretch});`,
    `IF ${variable(jump)} >= ${segments} THEN RETURN ${variable(jump - 1)}::int; END IF;`,
  ]);
  return `DECLARE even float8; odd float8;\nBEGIN\n${statements.join('\n')}\nEND`;
}
