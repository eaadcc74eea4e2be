// The SQL that finds a row's segment, and the hash functions that send it there.
//
// The server hashes each key column with its class's function. It joins the results by rotating what it has one bit to
// the left before it XORs in the next, and a null adds nothing. The segment is `segmentOf` the whole.
import { SCHEMA } from '../resize/transit-schema.js';
import { hashesLeadingTo } from './jump-hash.js';
import type { Hashing, Placement, Transit } from './protocol.js';

export const segmentFunction = (segments: number): string => `${SCHEMA}.segment_of_${segments}`;

const unsigned = (hash: string): string => `(${hash}::int8 & 4294967295)`;

const segmentOfHash = (hashing: Hashing, segments: number, unsignedHash: string): string =>
  hashing === 'modulo' ? `(${unsignedHash} % ${segments})::int4` : `${segmentFunction(segments)}(${unsignedHash})`;

const rotatedLeft = (hash: string, bits: number): string =>
  bits === 0 ? hash : `(((${hash} << ${bits}) | (${hash} >> ${32 - bits})) & 4294967295)`;

/** How far the server has rotated a column's hash by the end of the key. */
const rotationOf = (position: number, columns: number): number => (columns - 1 - position) % 32;

/** SQL for the segment that a row belongs on. `hashes` is SQL for the hash of each key column. */
export function segmentOfRow(hashing: Hashing, to: Placement, hashes: readonly string[]): string {
  const used = to.column === undefined ? hashes : [hashes[to.column]!];
  const parts = used.map((hash, position) =>
    rotatedLeft(unsigned(`coalesce(${hash}, 0)`), rotationOf(position, used.length)),
  );
  return segmentOfHash(hashing, to.segments, `(${parts.join(' # ')})`);
}

/** What a class knows of the transit. It cannot know the width, which differs in a table that has copied the policy. */
export interface Routes extends Pick<Transit, 'strays'> {
  readonly hashing: Hashing;
  /** `whole` is by the key, over as many segments as the policy spans. */
  readonly writes: Placement | 'whole';
}

export function routesOf(hashing: Hashing, { writes, strays }: Transit, width: number): Routes {
  // The server takes a modulo only of its own legacy functions' results.
  const isWhole = hashing !== 'modulo' && writes.column === undefined && writes.segments === width;
  return { hashing, writes: isWhole ? 'whole' : writes, strays };
}

export function transitOf({ writes, strays }: Routes, width: number): Transit {
  if (writes === 'whole') return { writes: { segments: width }, strays };
  // A backup may have been restored to a cluster that lacks some of those segments.
  return { writes, strays: writes.segments > width ? 'anywhere' : strays };
}

export interface KeyPosition {
  readonly position: number;
  readonly columns: number;
}

/** SQL for a hash that leads to `segment`, which is SQL for one of the first `segments`. */
export function hashLeadingTo(segment: string, segments: number, bitsToRotate = 0): string {
  const results = hashesLeadingTo(segments).map((hash) => (hash >>> bitsToRotate) | (hash << (32 - bitsToRotate)));
  return `('{${results.join(',')}}'::int4[])[${segment} + 1]`;
}

/** SQL for what one column's function must return, given SQL for the hash that the table's own class would. */
export function routedHash({ hashing, writes }: Routes, { position, columns }: KeyPosition, ownHash: string): string {
  if (writes === 'whole') return ownHash;
  if ((writes.column ?? 0) !== position) return '0';
  const segment = segmentOfHash(hashing, writes.segments, unsigned(ownHash));
  return hashLeadingTo(segment, writes.segments, rotationOf(position, columns));
}
