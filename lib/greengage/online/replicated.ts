// A replicated table is written on all the segments that it spans, and read on any. No class can part the two, so rules A
// and B of protocol.ts are kept by holding up its writers. Readers go on.
//
// A shrink moves no rows. But an older plan may read a departing segment's copy, which later writes no longer reach. So a
// *guard* holds up the writers from before the declaration until the older plans have ended. It is one statement that runs
// in the server, and so outlives the worker. If it cannot wait them out, it takes the declaration back.
//
// An expand copies the table to the new segments, where nobody looks yet. It does so in utility mode, since a statement sees
// such a commit if it reaches the segment afterwards, however old its snapshot. So a writer that has queued meanwhile is right.
// Before it declares, the expand waits for the snapshots that predate the last write, and for those that the new segments
// had before the copy. If the worker dies, nothing has been declared.
import { pipeline } from 'node:stream/promises';
import { from as copyFrom, to as copyTo } from 'pg-copy-streams';
import { pollUntil } from '../../base/poll.js';
import { whileWaiting } from '../../base/progress.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { inTransaction, queryValue, withSession, type Session } from '../../postgres/session.js';
import { readTopology } from '../cluster/catalog.js';
import { lockHolders, lockTimeout } from '../resize/blockers.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { ADVISORY_CLASS } from '../resize/locks.js';
import { GUARD, checkBarrier, describeBlockers, raiseBarrier, takeCensus } from './barriers.js';
import { CATALOG_EDITS, arrayOf, setPolicies } from './catalog-edits.js';
import { sessionBeforeReaders } from './giving-way.js';
import { TableChanged, TablesBusy, type Barrier, type OnlineJob } from './job.js';
import { lockOutWriters, requireUnchanged } from './locks.js';
import type { Member } from './members.js';
import { asPlainTables } from './plain-tables.js';
import { SCHEMA, ensureObjects, plpgsql } from './schema.js';

/** How long to stay for a guard that will be done at once. */
const GUARD_START_MS = 500;
const LOOK_EVERY_MS = 200;

/** An expand that holds up nobody still holds up the worker. It stays for so many lock timeouts. */
const TIMEOUTS_WITHOUT_WRITERS = 12;

/** It gives up once a writer has waited for `patience` on a transaction that is not at work on the statement that it had. */
const AWAIT_OLDER_PLANS = plpgsql({
  name: 'await_older_plans',
  parameters: 'relations oid[], patience interval, undo text',
  returns: 'void',
  body: `DECLARE since timestamptz := clock_timestamp(); last_good timestamptz := since; older text[]; is_stalled boolean;
    BEGIN
      LOOP
        PERFORM pg_stat_clear_snapshot();
        WITH locks AS (SELECT *, ${IS_RELATION_LOCK} AND relation = ANY (relations) AS is_ours FROM pg_locks WHERE gp_segment_id = -1)
        SELECT array_agg(virtualtransaction),
               bool_or(state <> 'active' OR query_start > since OR pid IN (SELECT pid FROM locks WHERE NOT granted))
               AND EXISTS (SELECT 1 FROM locks WHERE is_ours AND NOT granted)
          INTO older, is_stalled FROM locks JOIN pg_stat_activity USING (pid)
         WHERE is_ours AND granted AND pid <> pg_backend_pid() AND (older IS NULL OR virtualtransaction = ANY (older));
        IF older IS NULL THEN RETURN; END IF;
        IF NOT is_stalled THEN last_good := clock_timestamp(); END IF;
        EXIT WHEN clock_timestamp() > last_good + patience;
        PERFORM pg_sleep(${LOOK_EVERY_MS / 1000});
      END LOOP;
      EXECUTE undo;
    END`,
});

const withWidth = (members: readonly Member[], width: number): Member[] => members.map((one) => ({ ...one, width }));

const readersOf = (coordinator: Session, oids: readonly number[]): Promise<string> =>
  lockHolders(coordinator, `${IS_RELATION_LOCK} AND l.relation = ANY ($1::oid[]) AND l.mode = 'AccessShareLock'`, [
    oids,
  ]);

/** Those of the tables that a guard is holding, and for whom it waits. */
export async function guardedTables({ coordinator }: OnlineJob, oids: readonly number[]): Promise<Map<number, string>> {
  const locks = await coordinator.query<{ oid: number }>(
    `SELECT DISTINCT relation AS oid FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE application_name = '${GUARD}' AND granted AND ${IS_RELATION_LOCK} AND relation = ANY ($1::oid[])`,
    [oids],
  );
  const guarded = new Map<number, string>();
  for (const { oid } of locks) guarded.set(oid, `${await readersOf(coordinator, [oid])}, with a plan for the old size`);
  return guarded;
}

/** Declares the tables narrower, and leaves them to a guard. */
export async function narrowReplicated(job: OnlineJob, members: readonly Member[]): Promise<void> {
  const { session, coordinator, signal } = job;
  const oids = members.map(({ oid }) => oid);
  await ensureObjects(session, [...CATALOG_EDITS, AWAIT_OLDER_PLANS]);
  await withSession(job.connect(), async (guard) => {
    await guard.execute(
      `SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'client_connection_check_interval';
       BEGIN; SET LOCAL session_replication_role = replica`,
    );
    const pid = await lockOutWriters(job, guard, { leaves: members });
    await guard.execute(`SET application_name = '${GUARD}'; SET LOCAL lock_timeout = 0`);
    const turn = `SELECT pg_advisory_xact_lock(${ADVISORY_CLASS + 2}, ${pid})`;
    // An edit that changes nothing keeps the commit point away, for as long as the guard may still undo.
    const hold = `SELECT ${SCHEMA}.edit_catalog('gp_distribution_policy', '*', 'DELETE FROM %s WHERE false', false)`;
    const undo = setPolicies(members, 'for good');
    const wait = `SELECT ${SCHEMA}.await_older_plans(${arrayOf(oids)}, '${job.lockTimeoutMs} ms', $undo$${undo}$undo$)`;
    let hasEnded = false;
    let guarding!: Promise<unknown>;
    await inTransaction(session, async () => {
      const restoreEventTriggers = await silenceEventTriggers(session);
      await session.execute(`${turn}; ${setPolicies(withWidth(members, job.segmentCount), 'for good')}`);
      await restoreEventTriggers();
      guarding = guard.execute(`${hold}; ${turn}; ${wait}; COMMIT`).finally(() => {
        hasEnded = true;
      });
      guarding.catch(() => undefined);
      const isQueued = (): Promise<boolean> =>
        queryValue(coordinator, `SELECT count(*) > 0 FROM pg_locks WHERE pid = ${pid} AND locktype = 'advisory'`);
      await pollUntil(async () => hasEnded || (await isQueued()), { signal, intervalMs: 50 });
      if (hasEnded) await guarding;
      await requireUnchanged(job, pid, { leaves: members });
    });
    if (await pollUntil(() => hasEnded, { timeoutMs: GUARD_START_MS })) await guarding;
  });
}

/** Other settings could change a value on its way through text. */
const EXACT_TEXT = `SET extra_float_digits = 3; SET xmloption = content; SET lc_monetary = 'C'`;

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
  await inTransaction(segment, async () => {
    await segment.execute(lockTimeout(job.lockTimeoutMs));
    await asPlainTables(segment, [member], replaceRows, 'on this segment');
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
  await ensureObjects(session, CATALOG_EDITS);
  // A lock that is taken in utility mode stays on the coordinator, and so is not in the way of the copies.
  await inTransaction(coordinator, async () => {
    const pid = await lockOutWriters(job, coordinator, { leaves: members });
    const before = await takeCensus(coordinator);
    const onNewSegments = await copyToNewSegments(job, members);
    const after = (await takeCensus(coordinator)).transactions.filter((open) => onNewSegments.has(open.session));
    const census = { ...before, transactions: [...before.transactions, ...after] };
    const oids = members.map(({ oid }) => oid);
    await awaitBarrier(job, pid, oids, raiseBarrier('copies', ['snapshots'], new Set(), census));
    await inTransaction(session, async () => {
      const restoreEventTriggers = await silenceEventTriggers(session);
      await session.execute(setPolicies(withWidth(members, job.segmentCount), 'for good'));
      await restoreEventTriggers();
      await requireUnchanged(job, pid, { leaves: members });
    });
  });
}
