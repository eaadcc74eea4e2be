// A program. It sees that no session learns of a new number of segments while it has caches for the old (see session-caches.ts).
//
// It closes the gate before the change, and flushes each session that comes to it. It removes the gate once every session that
// was open at the change has been flushed, and can no longer fill its caches for the old size.
//
// It prints a line once the gate is closed. It leaves when it is dismissed with nothing changed. If its input just ends, the worker
// has died, and a gpexpand may still be at work.
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { queryValue, type Session } from '../../../postgres/session.js';
import { IS_CATALOG_LOCKED } from '../blockers.js';
import { NOW } from '../older-transactions.js';
import { connect } from './connect.js';
import { closeGate } from './gate.js';
import { watchOpenSessions, type OpenSessions } from './open-sessions.js';

const LOOK_EVERY_MS = 20;
/** How long a gpexpand that has just been started may take to lock the catalog. */
const GPEXPAND_START_MS = 120_000;

const readSize = (watcher: Session): Promise<number> =>
  queryValue(watcher, 'SELECT max(content) FROM gp_segment_configuration');

/** Returns false if no change will come. One comes only under the catalog lock. */
async function awaitChange(watcher: Session): Promise<boolean> {
  let leaveAt = Infinity;
  const requests = createInterface(process.stdin);
  requests.on('line', () => {
    leaveAt = 0;
  });
  requests.on('close', () => {
    leaveAt = Math.min(leaveAt, Date.now() + GPEXPAND_START_MS);
  });
  const size = await readSize(watcher);
  console.log('watching');
  for (; ; await sleep(LOOK_EVERY_MS)) {
    const mayLeave = leaveAt < Date.now();
    const isLocked = leaveAt < Infinity && (await queryValue<boolean>(watcher, `SELECT ${IS_CATALOG_LOCKED}`));
    if ((await readSize(watcher)) !== size) return true;
    if (isLocked) leaveAt = 0;
    else if (mayLeave) return false;
  }
}

async function seeToChange(sessions: OpenSessions): Promise<void> {
  const watcher = await connect();
  if (!(await awaitChange(watcher))) return;
  await watcher.execute('SELECT gp_expand_bump_version()');
  const since = await queryValue<string>(watcher, NOW);
  await watcher.close();
  await sessions.follow(since);
}

const lookout = await connect();
const gate = await closeGate(lookout);
const sessions = await watchOpenSessions(lookout);
const done = new AbortController();
await Promise.all([
  gate.keep((pids) => sessions.flushIfNeeded(pids), done.signal),
  seeToChange(sessions).then(() => done.abort()),
]);
process.exit();
