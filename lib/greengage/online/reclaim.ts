// Gives back the space that an expand's DELETE has left on the old segments, with no lock that a reader waits for.
//
// VACUUM rewrites an append-optimised table's files by itself. A heap it can only cut short, and the holes are all over it. So
// after a first VACUUM, the rows of its last pages are deleted and inserted again, which puts them in the holes. In both cases a
// second VACUUM frees the space, once the older snapshots have ended.
import prettyBytes from 'pretty-bytes';
import { sum } from '../../base/collections.js';
import { inTransaction, queryValue } from '../../postgres/session.js';
import { lockTimeout } from '../resize/blockers.js';
import { asPlainTables } from '../resize/plain-tables.js';
import { executeOnUsersPath } from '../resize/search-path.js';
import { outcomeOf, withPatience } from './advance.js';
import { verifying, whole } from '../resize/verification.js';
import { progressOf, takeCensus, waitAtBarrier } from './barriers.js';
import { CATALOG_EDITS, arrayOf, flagsEverywhere, setPolicies } from './catalog-edits.js';
import { givingWay } from './giving-way.js';
import { RESTLESS, type OnlineJob, type OnlineOutcome } from './job.js';
import { withoutWriters } from './locks.js';
import { readTrees, type Member } from './members.js';
import { insertInto } from './move.js';
import { countBySegment } from './row-choice.js';
import { ensureObjects } from './schema.js';

/** Less than this is not worth two VACUUMs. */
export const LEAST_BYTES_TO_RECLAIM = 2 ** 20;
const LEAST_SHARE = 0.1;
/** Rows never fill holes exactly. */
const SLACK = 1.03;

export interface SegmentUse {
  readonly rows: number;
  readonly bytes: number;
}

/** How many bytes each segment would need, if its rows lay as close as they do on the best one. */
export function bytesNeeded(segments: readonly SegmentUse[]): number[] {
  const bytesPerRow = Math.min(...segments.map(({ rows, bytes }) => (rows > 0 ? bytes / rows : Infinity)));
  return segments.map(({ rows, bytes }) => (rows > 0 ? Math.min(bytes, Math.ceil(rows * bytesPerRow * SLACK)) : 0));
}

interface Waste {
  readonly bytes: number;
  /** On each segment. */
  readonly needed: readonly number[];
  /** The segments after so many have none. */
  readonly segments: number;
}

/** Undefined if there is too little to gain. */
async function measureWaste({ session, lockTimeoutMs }: OnlineJob, member: Member): Promise<Waste | undefined> {
  return inTransaction(session, async () => {
    const sizes = await session.query<{ bytes: number }>(
      `${lockTimeout(lockTimeoutMs)};
       SELECT coalesce(pg_relation_size(${member.oid}), 0)::float8 AS bytes FROM gp_dist_random('gp_id') ORDER BY gp_segment_id`,
    );
    const total = sum(sizes.map(({ bytes }) => bytes));
    if (total < LEAST_BYTES_TO_RECLAIM) return undefined;
    const counts = await countBySegment(session, member);
    const needed = bytesNeeded(counts.map((rows, content) => ({ rows, bytes: sizes[content]!.bytes })));
    const bytes = total - sum(needed);
    const segments = needed.findLastIndex((least, content) => least < sizes[content]!.bytes) + 1;
    return bytes > total * LEAST_SHARE ? { bytes, needed, segments } : undefined;
  });
}

async function vacuum({ session, coordinator, lockTimeoutMs }: OnlineJob, { name }: Member): Promise<void> {
  const pid = await queryValue<number>(session, `SET lock_timeout = ${lockTimeoutMs}; SELECT pg_backend_pid()`);
  try {
    await givingWay(coordinator, pid, () => session.execute(`VACUUM ${name}`));
  } finally {
    await session.execute('SET lock_timeout = 0');
  }
}

async function packHeap(job: OnlineJob, oid: number, member: Member, { needed, segments }: Waste): Promise<void> {
  const { session } = job;
  const pageBytes = Number(await queryValue(session, 'SHOW block_size'));
  const ends = needed.map((bytes) => `(${Math.ceil(bytes / pageBytes)},0)`);
  const rows = `ONLY ${member.name} WHERE ctid >= (${arrayOf(ends)}::tid[])[gp_segment_id + 1]`;
  await ensureObjects(session, CATALOG_EDITS);
  const repack = (): Promise<void> =>
    asPlainTables(flagsEverywhere(session), [member], async () => {
      const taken = await session.execute(
        `CREATE TEMP TABLE ggflow_tail AS SELECT * FROM ${rows} DISTRIBUTED RANDOMLY`,
      );
      const deleted = await session.execute(`DELETE FROM ${rows}`);
      const insert = insertInto(job, member, (columns) => `SELECT ${columns} FROM pg_temp.ggflow_tail`);
      // A random table would scatter them over the new segments too, which have their share already.
      const isRandom = member.listed.length === 0;
      if (isRandom) await session.execute(setPolicies([{ ...member, width: segments }], 'for plans'));
      const inserted = await executeOnUsersPath(session, insert);
      if (isRandom) await session.execute(setPolicies([member], 'for plans'));
      if (inserted !== deleted || inserted !== taken) {
        throw new Error(
          `The packing of ${member.name} was undone: ${deleted} rows were taken, and ${inserted} put back.`,
        );
      }
      await session.execute('DROP TABLE pg_temp.ggflow_tail');
    });
  let lockedAt = 0;
  const onCommit = await withoutWriters(job, { leaves: [member] }, () => {
    lockedAt = performance.now();
    return verifying(job, [whole(oid, member.name)], repack);
  });
  onCommit();
  job.tally?.(oid, { lockSeconds: (performance.now() - lockedAt) / 1000 });
}

async function pack(job: OnlineJob, oid: number, member: Member, waste: Waste): Promise<void> {
  if (!member.isAppendOptimized) {
    await vacuum(job, member);
    return packHeap(job, oid, member, waste);
  }
  // Version 6 would drop the old files at once, under a function that has an older snapshot. Any lock puts that off.
  await inTransaction(job.coordinator, async () => {
    await job.coordinator.execute(`${lockTimeout(job.lockTimeoutMs)}; SELECT 1 FROM ONLY ${member.name} LIMIT 0`);
    await vacuum(job, member);
  });
}

async function reclaimTree(job: OnlineJob, oid: number, members: readonly Member[]): Promise<OnlineOutcome> {
  for (const member of members.filter(({ holdsRows, isReplicated }) => holdsRows && !isReplicated)) {
    const { packed = [] } = await progressOf(job, oid);
    const waste = !packed.includes(member.oid) && (await measureWaste(job, member));
    if (!waste) continue;
    if (job.stopsAtMoves) return { state: 'ready' };
    await job.gate([{ oid, leaf: member.oid === oid ? undefined : member.name, share: 0 }], (onLocked) => {
      onLocked();
      return pack(job, oid, member, waste);
    });
    await job.progress.write(oid, { moved: [], packed: [...packed, member.oid] });
  }
  const { packed = [] } = await progressOf(job, oid);
  if (packed.length === 0) return { state: 'done' };
  const holdup = await waitAtBarrier(job, [oid], 'packed', ['snapshots'], await takeCensus(job.coordinator));
  if (holdup) return { state: 'busy', ...holdup };
  if (job.stopsAtMoves) return { state: 'ready' };

  let bytesLeft = 0;
  for (const member of members.filter((each) => packed.includes(each.oid))) {
    await vacuum(job, member);
    bytesLeft += (await measureWaste(job, member))?.bytes ?? 0;
  }
  if (bytesLeft === 0) return { state: 'done' };
  const advice = 'VACUUM frees it at a moment when the table is not in use, and no older transaction is open.';
  return { state: 'done', warning: `${members[0]!.name} still has ${prettyBytes(bytesLeft)} of free space. ${advice}` };
}

/** Call once the table has moved, and again while it is busy. */
export async function reclaimSpace(job: OnlineJob, oid: number): Promise<OnlineOutcome> {
  const tree = (await readTrees(job, [oid])).get(oid);
  if (!tree) return { state: 'dropped' };
  try {
    return await reclaimTree(await withPatience(job, oid), oid, tree.members);
  } catch (error) {
    return (await outcomeOf(job, oid, tree.members, error)) ?? RESTLESS;
  }
}
