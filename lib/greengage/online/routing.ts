// The SQL that finds a row's segment, and the hash functions that send it there.
//
// The server hashes each key column with its class's function. It joins the results by rotating what it has one bit to
// the left before it XORs in the next, and a null adds nothing. The segment is `segmentOf` the whole.
import { hashesLeadingTo } from './jump-hash.js';
import type { Move, Placement, Transit } from './protocol.js';

export const SCHEMA = 'ggflow_transit';

/** The mover's statements are known by a setting that only a superuser can change, and that reaches every segment. */
const MOVER = { setting: 'log_min_duration_statement', value: '2147483647ms' };
export const BECOME_MOVER = `SET LOCAL ${MOVER.setting} = '${MOVER.value}'`;

export const segmentFunction = (segments: number): string => `${SCHEMA}.segment_of_${segments}`;

const unsigned = (hash: string): string => `(${hash}::int8 & 4294967295)`;

const rotatedLeft = (hash: string, bits: number): string =>
  bits === 0 ? hash : `(((${hash} << ${bits}) | (${hash} >> ${32 - bits})) & 4294967295)`;

/** How far the server has rotated a column's hash by the end of the key. */
const rotationOf = (position: number, columns: number): number => (columns - 1 - position) % 32;

/** A condition for the rows that a move takes. `hashes` is SQL for the hash of each key column. */
export function rowsToMove({ to, rows }: Move, hashes: readonly string[]): string {
  if (rows === 'departing') return `gp_segment_id >= ${to.segments}`;
  const used = to.column === undefined ? hashes : [hashes[to.column]!];
  const parts = used.map((hash, position) =>
    rotatedLeft(unsigned(`coalesce(${hash}, 0)`), rotationOf(position, used.length)),
  );
  return `${segmentFunction(to.segments)}(${parts.join(' # ')}) <> gp_segment_id`;
}

/** A placement as an operator class holds it. `whole` is by the key, over as many segments as the policy spans. */
export type Route = Placement | 'whole';

/** What a class knows of the transit. It cannot know the width, which differs in a table that has copied the policy. */
export interface Routes extends Pick<Transit, 'strays'> {
  readonly writes: Route;
  readonly moveTo?: Route;
}

export function routesOf({ writes, moveTo, strays }: Transit, width: number): Routes {
  const routeOf = (placement: Placement): Route =>
    placement.column === undefined && placement.segments === width ? 'whole' : placement;
  return { writes: routeOf(writes), moveTo: moveTo && routeOf(moveTo), strays };
}

export function transitOf({ writes, moveTo, strays }: Routes, width: number): Transit {
  const placementOf = (route: Route): Placement => (route === 'whole' ? { segments: width } : route);
  return { writes: placementOf(writes), moveTo: moveTo && placementOf(moveTo), strays };
}

export interface KeyPosition {
  readonly position: number;
  readonly columns: number;
}

/** SQL for what one column's function must return, given SQL for the hash that the table's own class would. */
function routedHash(route: Route, { position, columns }: KeyPosition, ownHash: string): string {
  if (route === 'whole') return ownHash;
  if ((route.column ?? 0) !== position) return '0';
  const bits = rotationOf(position, columns);
  const results = hashesLeadingTo(route.segments).map((hash) => (hash >>> bits) | (hash << (32 - bits)));
  return `('{${results.join(',')}}'::int4[])[${segmentFunction(route.segments)}(${unsigned(ownHash)}) + 1]`;
}

/** PL/pgSQL for one key column's hash function. */
export function hashFunctionBody({ writes, moveTo }: Routes, at: KeyPosition, ownHash: string): string {
  const written = routedHash(writes, at, ownHash);
  if (!moveTo) return `BEGIN RETURN ${written}; END`;
  return `BEGIN RETURN CASE pg_catalog.current_setting('${MOVER.setting}')
            WHEN '${MOVER.value}' THEN ${routedHash(moveTo, at, ownHash)} ELSE ${written} END; END`;
}
