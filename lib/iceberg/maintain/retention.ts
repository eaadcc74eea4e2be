// Which snapshots, branches and tags have outlived their retention, by the rules of the spec and of Java.
import { MAIN_BRANCH, ancestorsOf, type Snapshot, type SnapshotRef, type TableMetadata } from '../format/metadata.js';
import { numberProperty } from '../write/settings.js';

/** In place of the table's properties. A branch's own retention comes before both. */
export interface Retention {
  readonly maxAgeMs?: number;
  readonly minSnapshots?: number;
}

/** What is in use, and stays whatever its age. */
export interface InUse {
  readonly snapshotIds: readonly string[];
  /** These stay, and all that were committed after them. */
  readonly historyFrom: readonly string[];
  readonly refs: readonly string[];
}

export const NOTHING_IN_USE: InUse = { snapshotIds: [], historyFrom: [], refs: [] };

export interface Expiry {
  readonly snapshots: readonly Snapshot[];
  readonly refs: readonly string[];
  /** How many more would have expired, were they not in use. */
  readonly held: number;
  /** The table's own retention begins here. */
  readonly cutoffMs: number;
}

const FIVE_DAYS_MS = 5 * 86_400_000;

export function planExpiry(metadata: TableMetadata, asked: Retention, inUse: InUse, nowMs: number): Expiry {
  const setting = (name: string, otherwise: number, least: number): number =>
    numberProperty(metadata.properties, `history.expire.${name}`, otherwise, least);
  const maxAgeMs = asked.maxAgeMs ?? setting('max-snapshot-age-ms', FIVE_DAYS_MS, 0);
  const minSnapshots = asked.minSnapshots ?? setting('min-snapshots-to-keep', 1, 1);
  const maxRefAgeMs = setting('max-ref-age-ms', Infinity, 0);
  const isOlder = (snapshot: Snapshot, ms: number | bigint): boolean => nowMs - snapshot['timestamp-ms'] > Number(ms);

  function retainedBy(branch: SnapshotRef, history: readonly Snapshot[]): Snapshot[] {
    const least = Math.max(1, branch['min-snapshots-to-keep'] ?? minSnapshots);
    const end = history.findIndex(
      (each, at) => at >= least && isOlder(each, branch['max-snapshot-age-ms'] ?? maxAgeMs),
    );
    return history.slice(0, end < 0 ? undefined : end);
  }

  const refs: string[] = [];
  const retained = new Set<Snapshot>();
  const referenced = new Set<Snapshot>();
  for (const [name, ref] of Object.entries(metadata.refs)) {
    const ancestors = ancestorsOf(metadata, ref['snapshot-id']);
    const isPastItsAge = !ancestors[0] || isOlder(ancestors[0], ref['max-ref-age-ms'] ?? maxRefAgeMs);
    if (isPastItsAge && name !== MAIN_BRANCH && !inUse.refs.includes(name)) {
      refs.push(name);
      continue;
    }
    const history = ref.type === 'tag' ? ancestors.slice(0, 1) : ancestors;
    for (const snapshot of history) referenced.add(snapshot);
    for (const snapshot of retainedBy(ref, history)) retained.add(snapshot);
  }

  const due = metadata.snapshots.filter((each) =>
    referenced.has(each) ? !retained.has(each) : isOlder(each, maxAgeMs),
  );
  const idOf = (snapshot: Snapshot): string => String(snapshot['snapshot-id']);
  const starts = metadata.snapshots.filter((each) => inUse.historyFrom.includes(idOf(each)));
  const heldFromMs = Math.min(...starts.map((each) => each['timestamp-ms']));
  const held = new Set(inUse.snapshotIds);
  const snapshots = due.filter((each) => !held.has(idOf(each)) && each['timestamp-ms'] < heldFromMs);
  return { snapshots, refs, held: due.length - snapshots.length, cutoffMs: nowMs - maxAgeMs };
}
