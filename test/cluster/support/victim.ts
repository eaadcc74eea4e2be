// Runs one piece of work in a process of its own, and is killed at a chosen statement. See kills.ts.
import { setTimeout as sleep } from 'node:timers/promises';
import { openCluster } from '../../../lib/greengage/cluster/cluster.js';
import { serverPlatform } from '../../../lib/greengage/platform.js';
import { removeSegments } from '../../../lib/greengage/resize/segment-removal.js';
import { queryValue, type Session } from '../../../lib/postgres/session.js';
import type { Kill } from './kills.js';

const kill: Kill = JSON.parse(process.argv[2]);
const real = await openCluster(serverPlatform(), { workDir: import.meta.dirname, tag: 'victim', log: () => undefined });
let struck = false;
let holder: number;

async function strike(pid: number) {
  struck = true;
  if (kill.delayMs !== undefined) await sleep(kill.delayMs);
  process.stdout.write('struck');
  if (kill.target === 'process') process.kill(process.pid, 'SIGKILL');
  const signal = kill.target === 'statement' ? 'pg_cancel_backend' : 'pg_terminate_backend';
  await real.session.execute(`SELECT ${signal}($1)`, [kill.target === 'lock holder' ? holder : pid]);
}

async function watch(opening: Promise<Session>): Promise<Session> {
  const session = await opening;
  const pid = await queryValue<number>(session, 'SELECT pg_backend_pid()');
  const watched = (method) => async (sql, values) => {
    if (sql === 'SELECT gp_expand_lock_catalog()') holder = pid;
    if (struck || !new RegExp(kill.at).test(sql) || (kill.underLock && !holder)) return session[method](sql, values);
    if (kill.delayMs === undefined) return strike(pid).then(() => session[method](sql, values));
    return (await Promise.all([session[method](sql, values), strike(pid)]))[0];
  };
  return { ...session, query: watched('query'), execute: watched('execute') };
}

const cluster = { ...real, session: await watch(real.connect()), connect: (name) => watch(real.connect(name)) };
const options = { lockTimeoutMs: 10_000, analyze: false };
try {
  if (kill.table) {
    const { database, oid, resize } = kill.table;
    await cluster.tables.resize(cluster, await cluster.connect(database), oid, resize, options);
  } else {
    await removeSegments(cluster, kill.removeDownTo, options);
  }
} finally {
  await real.close();
}
