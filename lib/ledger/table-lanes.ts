// One lane of the table work: it moves a batch, and writes down how far each table has come.
import { sum } from '../base/collections.js';
import { messageOf } from '../base/errors.js';
import { tailOf } from '../base/log.js';
import type { Throttle } from '../base/throttle.js';
import type { Cluster } from '../greengage/cluster/cluster.js';
import type { MoveGate } from '../greengage/cluster/redistribution.js';
import type { TableTask } from '../greengage/online/job.js';
import { openMover, type Batch, type Mover, type TableOutcome } from '../greengage/online/mover.js';
import type { RunWatch } from './run-watch.js';
import type { QueuedRelation } from './table-queue.js';

const FAILURES_ALLOWED = 3;

/** What the lanes of one activity share. */
export interface LaneContext {
  readonly cluster: Cluster;
  readonly watch: RunWatch;
  readonly throttle: Throttle;
  task(): TableTask;
  save(relations: readonly QueuedRelation[]): Promise<void>;
}

export interface Lane {
  /** Its server process, while it has one. */
  pid(): number | undefined;
  /** The relations are all in one database. */
  work(relations: readonly QueuedRelation[], stopsAtMoves: boolean): Promise<void>;
  close(): Promise<void>;
}

const fullName = ({ database, name }: QueuedRelation): string => `${database}.${name}`;

function batchOf({ watch, throttle, ...context }: LaneContext, relations: readonly QueuedRelation[]): Batch {
  const byOid = (oid: number): QueuedRelation => relations.find((relation) => relation.oid === oid)!;
  const tally: NonNullable<Batch['tally']> = (oid, { lockSeconds = 0, ...counts }) => {
    const relation = byOid(oid);
    relation.lockSeconds = Math.max(relation.lockSeconds ?? 0, lockSeconds);
    for (const key of Object.keys(counts) as (keyof typeof counts)[])
      relation[key] = (relation[key] ?? 0) + counts[key]!;
  };
  const gate: MoveGate = async (parts, move) => {
    const bytes = sum(parts.map(({ oid, share }) => byOid(oid).bytes * share));
    await throttle.take(bytes);
    const began = performance.now();
    const names = parts.map(({ oid, leaf }) => ({ table: fullName(byOid(oid)), leaf }));
    let endMoving: (() => void) | undefined;
    let lockedAt: number | undefined;
    function onLocked(): void {
      lockedAt ??= performance.now();
      endMoving ??= watch.moving(names);
    }
    try {
      const result = await move(onLocked);
      for (const { oid, share } of parts.filter((part) => part.share > 0)) {
        byOid(oid).movedBytes += byOid(oid).bytes * share;
        byOid(oid).seconds += (performance.now() - began) / 1000;
      }
      return result;
    } finally {
      // What has no share either holds a lock for a moment, or is a VACUUM, which holds up no writer.
      for (const { oid } of parts.filter(({ share }) => share > 0 && lockedAt))
        tally(oid, { lockSeconds: (performance.now() - lockedAt!) / 1000 });
      if (endMoving) endMoving();
      else throttle.giveBack(bytes);
    }
  };
  const progress: Batch['progress'] = {
    read: (oid) => Promise.resolve(byOid(oid).progress ?? undefined),
    write(oid, notes) {
      byOid(oid).progress = notes;
      return Promise.resolve();
    },
    async recordKeys(keys) {
      const unrecorded = [...keys].filter(([oid, key]) => byOid(oid).originalKey !== key || !byOid(oid).progress);
      for (const [oid, key] of unrecorded) {
        byOid(oid).originalKey = key;
        byOid(oid).progress ??= { moved: [] };
      }
      await context.save(unrecorded.map(([oid]) => byOid(oid)));
    },
  };
  return { relations, gate, tally, progress, onWait: (holdup) => watch.blocked(fullName(relations[0]!), holdup) };
}

function record({ cluster, watch }: LaneContext, relation: QueuedRelation, outcome: TableOutcome): void {
  const name = fullName(relation);
  if (outcome.state === 'ready') {
    relation.state = 'pending';
    relation.progress ??= { moved: [] };
  } else if (outcome.state === 'busy') {
    cluster.log('DEBUG', `${name} is busy, and will be tried again: ${outcome.blocker}`);
    watch.blocked(name, outcome);
    relation.state = 'busy';
    relation.detail = outcome.blocker;
  } else if (outcome.state === 'failed') {
    cluster.log('WARNING', `${name}: ${messageOf(outcome.error)}`);
    relation.failures++;
    relation.state = relation.failures < FAILURES_ALLOWED ? 'busy' : 'failed';
    relation.detail = tailOf(messageOf(outcome.error), 3, 400);
  } else {
    if (outcome.state === 'done' && outcome.warning) cluster.log('WARNING', outcome.warning);
    cluster.log('DEBUG', outcome.state === 'done' ? `Redistributed ${name}` : `${name} was dropped`);
    relation.state = 'done';
    relation.detail = null;
    relation.progress = null;
  }
}

/** It keeps its sessions for as long as its batches are in the same database. */
export function openLane(context: LaneContext): Lane {
  const { cluster } = context;
  let open: { databaseOid: number; mover: Mover } | undefined;
  async function close(): Promise<void> {
    const closing = open?.mover.close();
    open = undefined;
    await closing;
  }

  async function move(relations: readonly QueuedRelation[], stopsAtMoves: boolean): Promise<Map<number, TableOutcome>> {
    const { databaseOid, database } = relations[0]!;
    if (open?.databaseOid !== databaseOid) {
      await close();
      open = { databaseOid, mover: await openMover(cluster, { oid: databaseOid, name: database }) };
    }
    cluster.signal.throwIfAborted();
    return open.mover.move(context.task(), { ...batchOf(context, relations), stopsAtMoves });
  }

  async function work(relations: readonly QueuedRelation[], stopsAtMoves: boolean): Promise<void> {
    try {
      const outcomes = await move(relations, stopsAtMoves).catch(
        (error: unknown) =>
          new Map(relations.map(({ oid }): [number, TableOutcome] => [oid, { state: 'failed', error }])),
      );
      if ([...outcomes.values()].some(({ state }) => state === 'failed')) {
        await close().catch(() => undefined);
        // A cancel or a lost cluster is no table's fault.
        await cluster.guard();
      }
      for (const relation of relations) record(context, relation, outcomes.get(relation.oid)!);
    } finally {
      await context.save(relations);
    }
  }
  return { pid: () => open?.mover.pid, work, close };
}
