// The sandbox's FTS, a process of its own: it promotes mirrors, marks them down and up, and switches synchronous commit.
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, messageOf } from '../lib/base/errors.js';
import { pollUntil } from '../lib/base/poll.js';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import { MIRROR_SLOT } from '../lib/greengage/cluster/servers.js';
import { queryValue, withSession, type Session } from '../lib/postgres/session.js';
import { actingPairs, type ActingPair } from '../lib/topology/model/acting-pairs.js';
import { GRACE_PERIOD } from './platform.js';
import { descriptionFile, loadSandbox } from './sandbox.js';
import { connectTo } from './servers.js';

const INTERVAL_MS = 5000;
const MIRROR_LINK = `FROM pg_stat_replication WHERE application_name = 'gp_walreceiver'`;
const sandbox = loadSandbox();
const silentSince = new Map<number, number>();

async function setSynchronous(server: Session, on: boolean): Promise<void> {
  const names = on ? 'gp_walreceiver' : '';
  if ((await queryValue(server, 'SHOW synchronous_standby_names')) === names) return;
  await server.execute(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
  await server.execute('SELECT pg_reload_conf()');
}

async function hasCaughtUp(server: Session): Promise<boolean> {
  const written = await queryValue<string>(server, 'SELECT pg_current_wal_flush_lsn()');
  const sql = `SELECT count(*) > 0 ${MIRROR_LINK} AND flush_lsn >= $1`;
  return pollUntil(() => queryValue<boolean>(server, sql, [written]), { timeoutMs: 200 });
}

async function probeLivePrimary(
  catalog: Session,
  server: Session,
  { primary, mirror }: Required<ActingPair>,
): Promise<void> {
  const record = (mode: string, status: string): Promise<number> =>
    catalog.execute(
      `UPDATE gp_segment_configuration SET mode = $2, status = CASE role WHEN 'm' THEN $3 ELSE status END
        WHERE content = $1 AND (mode <> $2 OR role = 'm' AND status <> $3)`,
      [primary.content, mode, status],
    );
  if (await queryValue(server, 'SELECT pg_is_in_recovery()')) {
    await server.execute('SELECT pg_promote()');
    await server.execute(
      `SELECT pg_create_physical_replication_slot($1, true) WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)`,
      [MIRROR_SLOT],
    );
  }
  const [link] = await server.query<{ synchronous: boolean }>(
    `SELECT sync_state = 'sync' AS synchronous ${MIRROR_LINK}`,
  );
  if (link) {
    silentSince.delete(mirror.dbid);
    await setSynchronous(server, true);
    await record(link.synchronous && (mirror.mode === 's' || (await hasCaughtUp(server))) ? 's' : 'n', 'u');
    return;
  }
  if (!silentSince.has(mirror.dbid)) silentSince.set(mirror.dbid, Date.now());
  const graceMs = 1000 * Number(await queryValue(server, `SHOW ${GRACE_PERIOD}`));
  if (mirror.status === 'u' && Date.now() - silentSince.get(mirror.dbid)! < graceMs) return;
  // In this order: commits may go on alone only once the mirror can no longer be promoted.
  await record('n', 'd');
  await setSynchronous(server, false);
}

async function probe(catalog: Session, { primary, mirror }: ActingPair): Promise<void> {
  if (!mirror) return;
  try {
    await withSession(connectTo(sandbox, primary), (server) => probeLivePrimary(catalog, server, { primary, mirror }));
  } catch (error) {
    if (codeOf(error) !== 'ECONNREFUSED' || mirror.mode !== 's') throw error;
    await catalog.execute(
      `UPDATE gp_segment_configuration
          SET mode = 'n', role = CASE role WHEN 'p' THEN 'm' ELSE 'p' END, status = CASE role WHEN 'p' THEN 'd' ELSE 'u' END
        WHERE content = $1`,
      [primary.content],
    );
    await probe(catalog, { primary: mirror, mirror: { ...primary, mode: 'n', status: 'd' } });
  }
}

async function watch(catalog: Session): Promise<never> {
  for (let last = 0; ; await sleep(50)) {
    const [ticket] = await catalog.query<{ asked: string; waiting: boolean }>(
      `SELECT a.last_value AS asked, a.last_value > d.last_value AS waiting FROM sandbox.probes_asked a, sandbox.probes_done d`,
    );
    if (!ticket?.waiting && Date.now() - last < INTERVAL_MS) continue;
    const pairs = [...actingPairs(await readTopology(catalog)).values()];
    const complain = (pair: ActingPair, error: unknown): void =>
      console.error(`content ${pair.primary.content}: ${messageOf(error)}`);
    await Promise.all(pairs.map((pair) => probe(catalog, pair).catch((error) => complain(pair, error))));
    await catalog.execute(`SELECT setval('sandbox.probes_done', $1)`, [ticket?.asked]);
    last = Date.now();
  }
}

while (existsSync(descriptionFile(sandbox.folder))) {
  await withSession(connectTo(sandbox, sandbox.coordinator), watch).catch(() => sleep(500));
}
