// The exclusive table lock under which Java's HiveCatalog commits.
//
// Many metastores never expire a lock, so ours carry a lease in their agent's name. One whose heartbeat is older than
// its lease is released by the guard that its holder left behind, or else by the next ggflow that waits for it.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { CommitUnknown } from '../../format/errors.js';
import { ignoringFault, isFault, ownerOf, withMetastore, type Call, type Metastore } from './connection.js';
import { asList, asNumber, asStruct, asText, i32, list, struct, text, type ThriftValue } from './thrift.js';

/** Plain JSON. */
export interface LockRequest {
  readonly metastore: Metastore;
  readonly database: string;
  readonly table: string;
  readonly leaseMs: number;
  readonly waitMs: number;
}

export interface Lock {
  /** Runs the step only if the lock is ours with time to spare. Throws CommitUnknown if it was lost by the end. */
  around<Result>(call: Call, step: () => Promise<Result>): Promise<Result>;
}

interface Listed {
  readonly id: ThriftValue;
  readonly agent: string;
  /** By the metastore's clock. */
  readonly heartbeatMs: number;
  readonly holder: string;
}

const EXCLUSIVE = 3;
const TABLE_LEVEL = 2;
const ACQUIRED = 1;
const WAITING = 2;
const GUARD = fileURLToPath(new URL('lock-guard.js', import.meta.url));

const leaseOf = (agent: string): number => Number(/^ggflow-(\d+)ms-/.exec(agent)?.[1] ?? Infinity);

async function locksOn(call: Call, { database, table }: LockRequest): Promise<Listed[]> {
  const shown = await call('show_locks', { 1: struct({ 1: text(database), 2: text(table) }) });
  return asList(asStruct(shown)[1])
    .map(asStruct)
    .map((lock) => ({
      id: lock[1]!,
      agent: asText(lock[13]),
      heartbeatMs: asNumber(lock[8]),
      holder: `${asText(lock[10])}@${asText(lock[11])}`,
    }));
}

const unlock = (call: Call, id: ThriftValue): Promise<unknown> =>
  call('unlock', { 1: struct({ 1: id }) }).catch(ignoringFault('NoSuchLock'));

const heartbeat = (call: Call, id: ThriftValue): Promise<unknown> => call('heartbeat', { 1: struct({ 1: id }) });

/** By name, as the reply that held the lock's id may never have arrived. */
export const releaseLocksOf = (request: LockRequest, agent: string): Promise<void> =>
  withMetastore(request.metastore, async (call) => {
    for (const lock of await locksOn(call, request)) if (lock.agent === agent) await unlock(call, lock.id);
  });

/** A shell that waits on a pipe, and starts the guard only if the pipe closes with nothing said. */
function postGuard(request: LockRequest, agent: string): (isNeeded: boolean) => void {
  const args = ['-c', 'read -r released || exec "$@"', 'sh', process.execPath, GUARD, JSON.stringify(request), agent];
  const shell = spawn('/bin/sh', args, { detached: true, stdio: ['pipe', 'ignore', 'ignore'] });
  for (const emitter of [shell, shell.stdin]) emitter.on('error', () => undefined);
  shell.unref();
  return (isNeeded) => void shell.stdin.end(isNeeded ? '' : '\n');
}

/** Releases the locks whose lease has run out, and returns the first of the others that is not ours. */
async function releaseExpired(call: Call, request: LockRequest, agent: string): Promise<Listed | undefined> {
  const locks = await locksOn(call, request);
  // Each check of our own lock is a heartbeat, which tells the metastore's time.
  const now = locks.find((lock) => lock.agent === agent)?.heartbeatMs ?? 0;
  const expired = locks.filter((lock) => now - lock.heartbeatMs > leaseOf(lock.agent));
  for (const lock of expired) await unlock(call, lock.id);
  const others = locks.filter((lock) => lock.agent !== agent && !expired.includes(lock));
  return others.sort((left, right) => asNumber(left.id) - asNumber(right.id))[0];
}

async function acquire(call: Call, request: LockRequest, agent: string): Promise<ThriftValue> {
  const { metastore, database, table, leaseMs, waitMs } = request;
  const component = struct({ 1: i32(EXCLUSIVE), 2: i32(TABLE_LEVEL), 3: text(database), 4: text(table) });
  const owner = await ownerOf(metastore);
  const wanted = { 1: list('struct', [component]), 3: text(owner), 4: text(hostname()), 5: text(agent) };
  const deadline = Date.now() + waitMs;
  // Listing locks is costly for the metastore, and most waits are short.
  let nextLook = Date.now() + leaseMs / 4;
  let reply = asStruct(await call('lock', { 1: struct(wanted) }));
  const id = reply[1]!;
  for (let pauseMs = 50; asNumber(reply[2]) === WAITING; pauseMs = Math.min(pauseMs * 1.5, 1000, leaseMs / 4)) {
    if (Date.now() > Math.min(nextLook, deadline)) {
      const first = await releaseExpired(call, request, agent);
      nextLook = Date.now() + leaseMs / 4;
      if (Date.now() > deadline)
        throw new Error(
          `${database}.${table} stayed locked in the Hive Metastore for ${waitMs / 1000} s` +
            (first
              ? `, by ${first.holder} (lock ${asNumber(first.id)}). If that writer is dead, release it there.`
              : '.'),
        );
    }
    await sleep(pauseMs);
    reply = asStruct(await call('check_lock', { 1: struct({ 1: id }) }));
  }
  if (asNumber(reply[2]) !== ACQUIRED) throw new Error(`The Hive Metastore would not lock ${database}.${table}.`);
  return id;
}

function lockOf({ metastore, database, table, leaseMs }: LockRequest, id: ThriftValue): Lock {
  const lost = `The Hive Metastore's lock on ${database}.${table} ran out`;
  return {
    async around(call, step) {
      const asked = Date.now();
      const isHeld = await heartbeat(call, id).then(() => true, ignoringFault('NoSuchLock'));
      if (!isHeld || Date.now() - asked > leaseMs / 2) throw new Error(`${lost} before the commit was sent.`);
      const result = await step();
      // Whoever took the lock over may have read the table before this change, and be about to replace it.
      await withMetastore(metastore, (fresh) => heartbeat(fresh, id)).catch((error: unknown) => {
        if (isFault(error, 'NoSuchLock')) throw new CommitUnknown(`${lost} during the commit, which may not stand.`);
      });
      return result;
    },
  };
}

export async function withLock<Result>(request: LockRequest, work: (lock: Lock) => Promise<Result>): Promise<Result> {
  const { metastore, leaseMs } = request;
  const agent = `ggflow-${leaseMs}ms-${randomUUID()}`;
  const dismissGuard = postGuard(request, agent);
  let id: ThriftValue | undefined;
  let isInDoubt = false;
  const beat = (): void => {
    if (id) withMetastore(metastore, (call) => heartbeat(call, id!)).catch(() => undefined);
  };
  const beating = setInterval(beat, leaseMs / 4);
  try {
    id = await withMetastore(metastore, (call) => acquire(call, request, agent));
    return await work(lockOf(request, id));
  } catch (error) {
    // The metastore may still be applying the change, so the next writer has to wait out the lease.
    isInDoubt = error instanceof CommitUnknown;
    throw error;
  } finally {
    clearInterval(beating);
    const release = (): Promise<unknown> =>
      id ? withMetastore(metastore, (call) => unlock(call, id!)) : releaseLocksOf(request, agent);
    const isReleased = !isInDoubt && (await Promise.allSettled([release()]))[0].status === 'fulfilled';
    dismissGuard(!isReleased);
  }
}
