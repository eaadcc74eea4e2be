// A program. It waits for the number of segments to change, and then flushes open sessions' caches (see session-caches.ts):
//
// 1. It closes the gate, has the sessions told of the change, flushes them, and opens the gate.
// 2. A transaction from before the change can fill its session's caches again, so it follows each of those to its end.
//
// It prints a line once it is watching, and one once it has closed the gate on request. It leaves when it is dismissed with
// nothing changed. If its input just ends, the worker has died, and a gpexpand may still be at work.
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { openLightSession } from '../../../postgres/own-settings.js';
import { queryValue, withSession, type Session } from '../../../postgres/session.js';
import { noneIfDropped } from '../../cluster/catalog.js';
import { dialectOf } from '../../cluster/dialect.js';
import { GUARD, IS_CATALOG_LOCKED } from '../blockers.js';
import { NOW } from '../older-transactions.js';
import { invalidatingSql } from '../session-caches.js';
import { closeGate, type Gate } from './gate.js';
import { followOlderTransactions } from './older-sessions.js';

const LOOK_EVERY_MS = 10;
/** How long a gpexpand that has just been started may take to lock the catalog. */
const GPEXPAND_START_MS = 120_000;

const dialect = dialectOf(
  await withSession(openLightSession({ database: 'postgres' }), (session) => queryValue(session, 'SELECT version()')),
);

/** Utility mode, since the gate stops every other session. A flush need not survive a crash. */
async function connect(database = 'postgres'): Promise<Session> {
  const session = await openLightSession({ database, application_name: GUARD, options: dialect.utilityMode });
  await session.execute('SET synchronous_commit = off');
  return session;
}

const watcher = await connect();
const gatekeeper = await connect();
const sessions = new Map<string, Session>();
let gate: Gate | undefined;

async function connectToDatabasesInUse(): Promise<void> {
  const inUse = await watcher.query<{ name: string }>(
    `SELECT pg_stat_clear_snapshot();
     SELECT datname AS name FROM pg_database WHERE datallowconn AND oid IN (SELECT datid FROM pg_stat_activity)`,
  );
  for (const { name } of inUse.filter((database) => !sessions.has(database.name))) {
    await connect(name).then((session) => sessions.set(name, session), noneIfDropped);
  }
}

/** Leaves the watcher in the transaction that has read the segments, as the gate needs. */
async function look(): Promise<{ size: number; isLocked: boolean }> {
  const [seen] = await watcher.query<{ size: number; isLocked: boolean }>(
    `${gate ? '' : 'COMMIT; BEGIN;'}
     SELECT max(content) AS size, ${IS_CATALOG_LOCKED} AS "isLocked" FROM gp_segment_configuration`,
  );
  return seen!;
}

/** Returns false if no change will come. One comes only under the catalog lock. */
async function awaitChange(): Promise<boolean> {
  let leaveAt = Infinity;
  let isGateWanted = false;
  const requests = createInterface(process.stdin);
  requests.on('line', (line) => {
    if (line === 'gate') isGateWanted = true;
    else leaveAt = 0;
  });
  requests.on('close', () => {
    leaveAt = Math.min(leaveAt, Date.now() + GPEXPAND_START_MS);
  });
  await watcher.execute('BEGIN');
  const { size } = await look();
  console.log('watching');
  for (; ; await sleep(LOOK_EVERY_MS)) {
    const mayLeave = leaveAt < Date.now();
    const closesGate = isGateWanted && !gate;
    const now = await look();
    if (now.size !== size) return true;
    if (mayLeave && !now.isLocked) return false;
    if (!now.isLocked) continue;
    if (leaveAt < Infinity) leaveAt = 0;
    await connectToDatabasesInUse();
    if (!closesGate) continue;
    gate = await closeGate(gatekeeper, watcher);
    console.log('closed');
  }
}

/** Returns the server's time just after every session was told. */
async function announceChange(): Promise<string> {
  gate ??= await closeGate(gatekeeper, watcher);
  await watcher.execute('SELECT gp_expand_bump_version()');
  const since = await queryValue<string>(watcher, NOW);
  await connectToDatabasesInUse();
  await Promise.all([...sessions.values()].map((session) => session.execute(invalidatingSql(dialect))));
  await gate.open();
  return since;
}

const since = (await awaitChange()) && (await announceChange());
await Promise.all([watcher.close(), gatekeeper.close()]);
const follow = (session: Session): Promise<unknown> =>
  withSession(Promise.resolve(session), async () => since && followOlderTransactions(session, dialect, since));
await Promise.all([...sessions.values()].map((session) => follow(session).catch(console.error)));
process.exit();
