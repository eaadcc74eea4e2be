// The expand of a replicated table copies it to the new segments, where nobody looks yet. It does so in utility mode, since a
// statement sees such a commit if it reaches the segment afterwards, however old its snapshot. So a writer that has queued
// meanwhile is right. Before it declares, the expand waits for the snapshots that predate the last write, and for those that
// the new segments had before the copy. If the worker dies before then, nothing has changed.
import { pipeline } from 'node:stream/promises';
import { from as copyFrom, to as copyTo } from 'pg-copy-streams';
import { pollUntil } from '../../base/poll.js';
import { whileWaiting } from '../../base/progress.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { inTransaction, withSession, type Session } from '../../postgres/session.js';
import { readTopology } from '../cluster/catalog.js';
import { lockTimeout } from '../resize/blockers.js';
import { asPlainTables, type FlagEditor } from '../resize/plain-tables.js';
import { checksumOf, requireSame } from '../resize/verification.js';
import { checkBarrier, describeBlockers, raiseBarrier, takeCensus } from './barriers.js';
import { CATALOG_EDITS } from './catalog-edits.js';
import { sessionBeforeReaders } from './giving-way.js';
import { TableChanged, TablesBusy, type Barrier, type OnlineJob } from './job.js';
import { lockOutWriters } from './locks.js';
import type { Member } from './members.js';
import { LOOK_EVERY_MS, declareUnderLock } from './replicated.js';
import { ensureObjects } from './schema.js';

/** An expand that holds up nobody still holds up the worker. It stays for so many lock timeouts. */
const TIMEOUTS_WITHOUT_WRITERS = 12;

/** Other settings could change a value on its way through text. */
const EXACT_TEXT = `SET extra_float_digits = 3; SET xmloption = content; SET lc_monetary = 'C'; SET TimeZone = UTC; SET bytea_output = hex`;

/** An earlier shrink may have left a copy there. TRUNCATE would wait for every report that names the table. */
async function copyToSegment(job: OnlineJob, source: Session, segment: Session, member: Member): Promise<void> {
  const columns = member.columns.flatMap(({ name, isGenerated }) => (isGenerated ? [] : [name])).join(', ');
  async function replaceRows(): Promise<void> {
    await segment.execute(`DELETE FROM ONLY ${member.name}; SET LOCAL search_path TO DEFAULT`);
    await pipeline(
      source.client.query(copyTo(`COPY (SELECT ${columns} FROM ONLY ${member.name}) TO STDOUT`)),
      segment.client.query(copyFrom(`COPY ${member.name} ${columns && `(${columns})`} FROM STDIN`)),
    );
    await segment.execute('SET LOCAL search_path = pg_catalog');
    const reached = await segment.query<{ oid: number }>(
      `SELECT DISTINCT relation AS oid FROM pg_locks JOIN gp_distribution_policy ON localoid = relation
        WHERE pid = pg_backend_pid() AND ${IS_RELATION_LOCK}`,
    );
    if (reached.some(({ oid }) => oid !== member.oid)) throw new TableChanged('a name led to another table');
  }
  const editFlags: FlagEditor = (_columns, update) =>
    segment.execute(`SET LOCAL allow_system_table_mods = on; ${update.replace('%s', 'pg_catalog.pg_class')}`);
  await inTransaction(segment, async () => {
    await segment.execute(lockTimeout(job.lockTimeoutMs));
    await asPlainTables(editFlags, [member], replaceRows);
    if (!job.verify) return;
    const original = await inTransaction(source, () => checksumOf(source, `ONLY ${member.name}`));
    requireSame(job, member, original, await checksumOf(segment, `ONLY ${member.name}`));
    job.tally?.(member.oid, { rowsVerified: original.rows });
  });
}

/** Returns the sessions that have a snapshot on one of those segments, which may predate the copy. */
async function copyToNewSegments(job: OnlineJob, members: readonly Member[]): Promise<Set<number>> {
  const sessions = new Set<number>();
  const topology = await readTopology(job.coordinator);
  for (const primary of topology.filter(({ role, content }) => role === 'p' && content < job.segmentCount)) {
    const lacking = members.filter(({ holdsRows, width }) => holdsRows && width <= primary.content);
    if (lacking.length === 0) continue;
    // A COPY that fails half way leaves its session unusable.
    await withSession(job.connect(), (source) =>
      withSession(job.connect(primary), async (segment) => {
        for (const each of [source, segment]) await each.execute(EXACT_TEXT);
        for (const member of lacking) {
          await whileWaiting(`a copy of ${member.name}`, copyToSegment(job, source, segment, member));
        }
        const holders = await segment.query<{ id: number }>(
          'SELECT sess_id AS id FROM pg_stat_activity WHERE backend_xmin IS NOT NULL',
        );
        for (const { id } of holders) sessions.add(id);
      }),
    );
  }
  return sessions;
}

/** Gives way if the barrier's transactions are idle for long, or wait for a lock, which may be ours. */
async function awaitBarrier(job: OnlineJob, pid: number, oids: readonly number[], raised: Barrier): Promise<void> {
  const { coordinator, lockTimeoutMs, signal } = job;
  let lastGood = Date.now();
  let barrier = raised;
  async function hasPassed(): Promise<boolean> {
    const { blockers, barrier: next } = checkBarrier(barrier, await takeCensus(coordinator));
    barrier = next;
    job.onWait?.(describeBlockers(barrier, blockers));
    const queued = await coordinator.query<{ oid: number }>(
      `SELECT relation AS oid FROM pg_locks WHERE NOT granted AND ${IS_RELATION_LOCK} AND relation = ANY ($1::oid[])`,
      [oids],
    );
    const wanted = queued.map(({ oid }) => oid);
    const stalled = blockers.filter(({ waitsForLock, isIdle }) => waitsForLock || isIdle);
    if (stalled.length === 0) lastGood = Date.now();
    if (Date.now() - lastGood > lockTimeoutMs * (wanted.length > 0 ? 1 : TIMEOUTS_WITHOUT_WRITERS)) {
      throw new TablesBusy(describeBlockers(barrier, stalled), wanted.length > 0 ? wanted : oids);
    }
    const obstructed = await sessionBeforeReaders(coordinator, pid);
    if (obstructed) throw new TablesBusy(obstructed, wanted);
    return blockers.length === 0;
  }
  await pollUntil(hasPassed, { signal, intervalMs: LOOK_EVERY_MS, waitingFor: 'older snapshots to end' });
}

export async function widenReplicated(job: OnlineJob, members: readonly Member[]): Promise<void> {
  const { session, coordinator } = job;
  let lockedAt = 0;
  async function lockAndCopy(onLocked: () => void) {
    // A lock that is taken in utility mode stays on the coordinator, and so is not in the way of the copies.
    const pid = await lockOutWriters(job, coordinator, { leaves: members });
    onLocked();
    lockedAt = performance.now();
    const before = await takeCensus(coordinator);
    const onNewSegments = await copyToNewSegments(job, members);
    const after = (await takeCensus(coordinator)).transactions.filter((open) => onNewSegments.has(open.session));
    return { pid, census: { ...before, transactions: [...before.transactions, ...after] } };
  }
  await ensureObjects(session, CATALOG_EDITS);
  await inTransaction(coordinator, async () => {
    const oids = members.map(({ oid }) => oid);
    const { pid, census } = await job.gate(
      oids.map((oid) => ({ oid, share: 1 })),
      lockAndCopy,
    );
    await awaitBarrier(job, pid, oids, raiseBarrier('copies', ['snapshots'], new Set(), census));
    const { held } = await declareUnderLock(job, members, { session: coordinator, pid, afterwards: '' });
    await held;
  });
  for (const { oid } of members) job.tally?.(oid, { lockSeconds: (performance.now() - lockedAt) / 1000 });
}
