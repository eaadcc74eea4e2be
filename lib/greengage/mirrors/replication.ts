import { StalePlan } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { escapeLiteral, queryValue, withSession, type Session } from '../../postgres/session.js';
import { actingPairs, isInSync, type ActingPair } from '../../topology/model/acting-pairs.js';
import { formatLocation, type Location, type Segment } from '../../topology/model/topology.js';
import { probeTopology, readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { awaitStopped, isServerRunning, replayPosition, signalMirrorToStop, startServer } from '../cluster/servers.js';

const MARK_DOWN_TIMEOUT_MS = 90_000;
const STALL_TIMEOUT_MS = 300_000;

export type MirroredPair = Required<ActingPair>;

export const onPrimary = <Result>(cluster: Cluster, primary: Location, work: (session: Session) => Promise<Result>) =>
  withSession(cluster.connectSegment(primary), work);

async function alterGracePeriod(cluster: Cluster, session: Session, value: string | undefined): Promise<void> {
  const setting = value === undefined ? 'DEFAULT' : escapeLiteral(value);
  await session.execute(`ALTER SYSTEM SET ${cluster.dialect.gracePeriodSetting} = ${setting}`);
  await session.execute('SELECT pg_reload_conf()');
}

/** The grace period that ALTER SYSTEM has set on a primary, if any. */
async function alteredGracePeriod(cluster: Cluster, session: Session): Promise<string | undefined> {
  const text = await queryValue<string>(session, `SELECT pg_read_file('postgresql.auto.conf')`);
  return text
    .split('\n')
    .find((line) => line.startsWith(`${cluster.dialect.gracePeriodSetting} =`))
    ?.split("'")[1];
}

/** Undoes what an interrupted takeMirrorDown left. A base backup would copy it. */
export const restoreGracePeriod = (cluster: Cluster, primary: Location): Promise<void> =>
  onPrimary(cluster, primary, async (session) => {
    if ((await alteredGracePeriod(cluster, session)) === '0') await alterGracePeriod(cluster, session, undefined);
  });

/**
 * Stops a mirror and has FTS mark it down at once. Clients' commits stall between the two,
 * which with the usual grace period lasts most of a minute.
 */
export async function takeMirrorDown(cluster: Cluster, { primary, mirror }: MirroredPair): Promise<void> {
  // The probes get their own session, because a stalled commit would hold up any that is shared.
  await withSession(cluster.connect(), async (session) => {
    const row = async (): Promise<Segment | undefined> =>
      (await readTopology(session)).find(({ dbid }) => dbid === mirror.dbid);
    const isDecided = async (): Promise<boolean> => {
      await session.execute('SELECT gp_request_fts_probe_scan()');
      const now = await row();
      return now?.status === 'd' || now?.role === 'p';
    };
    await onPrimary(cluster, primary, async (server) => {
      const original = await alteredGracePeriod(cluster, server);
      await alterGracePeriod(cluster, server, '0');
      try {
        await cluster.guard();
        await signalMirrorToStop(cluster.hosts, mirror);
        await pollUntil(isDecided, { timeoutMs: MARK_DOWN_TIMEOUT_MS, intervalMs: 100 });
      } finally {
        await alterGracePeriod(cluster, server, original).catch(() => undefined);
      }
    });
    await awaitStopped(cluster.hosts, mirror);
    const now = await row();
    if (now?.role === 'm' && now.status === 'd') return;
    // The primary failed just as its mirror stopped, which makes this the only live copy.
    await startServer(cluster, mirror);
    throw new StalePlan(
      `The primary of content ${mirror.content} failed while its mirror was stopping, so the mirror was started again.`,
    );
  });
}

/** Waits for as long as the mirrors of these contents make progress. Returns why each of the others cannot sync. */
export async function awaitSync(cluster: Cluster, contents: readonly number[]): Promise<Map<number, string>> {
  const faults = new Map<number, string>();
  const lastMoved = new Map<number, { position: string; at: number }>();
  const faultOf = async ({ primary, mirror }: MirroredPair): Promise<string | undefined> => {
    if (!(await isServerRunning(cluster.hosts, primary)))
      return `its primary at ${formatLocation(primary)} is not running`;
    const position = await replayPosition(cluster.hosts, mirror);
    if (!position) return `its mirror at ${formatLocation(mirror)} is not running`;
    const last = lastMoved.get(mirror.dbid);
    if (last?.position !== position) lastMoved.set(mirror.dbid, { position, at: Date.now() });
    const stalled = mirror.status === 'd' && last?.position === position && Date.now() - last.at > STALL_TIMEOUT_MS;
    return stalled
      ? `its mirror at ${formatLocation(mirror)} neither replays WAL nor connects; see its log`
      : undefined;
  };
  let lastLook = Date.now();
  const isSettled = async (): Promise<boolean> => {
    const pairs = actingPairs(await probeTopology(cluster));
    const behind = contents
      .filter((content) => !faults.has(content))
      .map((content) => pairs.get(content)!)
      .filter((pair) => !isInSync(pair));
    // Asking the hosts is slower than a probe, and most mirrors are in sync within a few of those.
    if (Date.now() - lastLook < 3000) return behind.length === 0;
    for (const pair of behind) {
      const fault = await faultOf(pair as MirroredPair).catch((error: Error) => error.message);
      if (fault) faults.set(pair.primary.content, `Content ${pair.primary.content} cannot synchronise: ${fault}.`);
    }
    lastLook = Date.now();
    return behind.every(({ primary }) => faults.has(primary.content));
  };
  await pollUntil(isSettled, { signal: cluster.signal, intervalMs: 400, waitingFor: 'mirrors to synchronise' });
  return faults;
}

export async function requireSync(cluster: Cluster, contents: readonly number[]): Promise<void> {
  const [fault] = (await awaitSync(cluster, contents)).values();
  if (fault) throw new Error(fault);
}

/** Bytes of WAL that the mirror has yet to replay, and so would have to before it could be promoted. */
export function replayLag(cluster: Cluster, primary: Location): Promise<number> {
  const lag = cluster.dialect.wal.replayLag;
  const sql = `SELECT coalesce(max(${lag})::float8, 'Infinity') FROM pg_stat_replication WHERE application_name = 'gp_walreceiver'`;
  return onPrimary(cluster, primary, (session) => queryValue<number>(session, sql));
}

/**
 * Waits until nothing is copying into a directory any more. A killed pg_basebackup leaves its WAL child behind,
 * and until that is ended gprecoverseg skips the content and exits 0.
 */
export async function awaitCopy(cluster: Cluster, primary: Location, target: Location): Promise<void> {
  const isCopying = async (): Promise<boolean> => {
    const [path, ...commands] = (
      await cluster.hosts.run(target.address, 'echo "$ROOT$1"; ps -ww -u "$UID" -o args=', [target.datadir])
    ).split('\n');
    const namesTarget = (command: string): boolean =>
      command
        .split(path!)
        .slice(1)
        .some((rest) => !/^[\w./-]/.test(rest));
    return commands.some(
      (command) => /pg_basebackup|gpsegrecovery|pg_rewind|pg_ctl/.test(command) && namesTarget(command),
    );
  };
  const endOrphans = (session: Session): Promise<number> =>
    session.execute(
      `SELECT pg_terminate_backend(pid) FROM pg_stat_replication child
        WHERE application_name = 'pg_basebackup' AND state = 'streaming' AND NOT EXISTS (
              SELECT 1 FROM pg_stat_replication parent
               WHERE application_name = 'pg_basebackup' AND state <> 'streaming' AND parent.client_addr = child.client_addr)`,
    );
  // Two quiet looks in a row, since one can fall between two programs of the same recovery.
  let quiet = 0;
  const isOver = async (): Promise<boolean> => {
    quiet = (await isCopying()) ? 0 : quiet + 1;
    if (quiet === 0) await onPrimary(cluster, primary, endOrphans);
    return quiet > 1;
  };
  await pollUntil(isOver, { signal: cluster.signal, waitingFor: 'a base backup to end' });
}
