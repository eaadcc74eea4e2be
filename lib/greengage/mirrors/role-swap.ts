// A swap is a failover on purpose: the primary is stopped, the fault detector promotes its mirror, and the old primary is
// recovered as the new mirror.
//
// `gprecoverseg -r` does the same, but is not used. On version 7 it ends each stop by killing the first server whose
// directory starts like the one that it stopped, so stopping gpseg1 can kill gpseg10. That may be a mirror which is about
// to be promoted, and so its content's last copy.
import pMap from 'p-map';
import { groupBy } from '../../base/collections.js';
import { codeOf, messageOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { queryValue } from '../../postgres/session.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import type { Swap } from '../../topology/model/plan.js';
import { formatLocation, type Segment } from '../../topology/model/topology.js';
import { editCatalog, probeTopology, readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { isServerRunning, startServer, stopServerIfCurrent } from '../cluster/servers.js';
import { HOSTS_AT_ONCE } from '../cluster/survey.js';
import { awaitUtility } from '../cluster/utility.js';
import type { RecoveryOptions } from './gprecoverseg.js';
import { repairMirrors } from './mirror-repair.js';
import { awaitCopy, onPrimary, requireSync } from './replication.js';

const FAILOVER_TIMEOUT_MS = 120_000;
const MOST_STARTS = 3;
const NOT_ADMITTED = '28';
/** Below sshd's default MaxStartups. */
const STOPS_AT_ONCE_PER_HOST = 8;

/** Makes these dbids the preferred primaries of their contents. A unique index forces the detour through 't'. */
export async function preferAsPrimaries(cluster: Cluster, dbids: readonly number[]): Promise<void> {
  await editCatalog(cluster, async (session) => {
    await session.execute(
      `UPDATE gp_segment_configuration SET preferred_role = 't' WHERE dbid = ANY ($1) AND preferred_role = 'm'`,
      [dbids],
    );
    await session.execute(
      `UPDATE gp_segment_configuration SET preferred_role = 'm'
        WHERE preferred_role = 'p' AND content IN (SELECT content FROM gp_segment_configuration WHERE preferred_role = 't')`,
    );
    await session.execute(`UPDATE gp_segment_configuration SET preferred_role = 'p' WHERE preferred_role = 't'`);
  });
}

/**
 * Leaves each pair preferring the roles that it has, with its mirror in sync if that can be had.
 * Returns why each swap that is not complete is not, by content.
 */
export async function settleSwaps(
  cluster: Cluster,
  swaps: readonly Swap[],
  options: RecoveryOptions,
): Promise<Map<number, string>> {
  const topology = actingPairs(await probeTopology(cluster));
  const pairs = swaps.map(({ content }) => topology.get(content)!);
  await preferAsPrimaries(
    cluster,
    pairs.map(({ primary }) => primary.dbid),
  );
  for (const { primary, mirror } of pairs)
    if (mirror?.status === 'd') await awaitCopy(cluster, primary, mirror).catch(() => undefined);
  const faults = await repairMirrors(
    cluster,
    pairs.map(({ mirror }) => mirror!),
    options,
  );
  const settled = actingPairs(await readTopology(cluster.session));
  for (const { content, promote } of swaps) {
    if (settled.get(content)?.primary.dbid !== promote && !faults.has(content)) {
      faults.set(content, `Content ${content} has not swapped roles.`);
    }
  }
  return faults;
}

/** A mirror replays all its WAL before it serves, which takes as long as it takes. */
async function awaitServing(cluster: Cluster, promoted: Segment): Promise<void> {
  const isServing = (): Promise<boolean> =>
    onPrimary(cluster, promoted, (session) => queryValue<boolean>(session, 'SELECT NOT pg_is_in_recovery()')).catch(
      (error: unknown) => {
        if (codeOf(error)?.startsWith(NOT_ADMITTED)) throw error;
        return false;
      },
    );
  let starts = 0;
  const isReady = async (): Promise<boolean> => {
    if (await isServing()) return true;
    await probeTopology(cluster);
    if (await isServerRunning(cluster.hosts, promoted)) return false;
    if (++starts > MOST_STARTS)
      throw new Error(`The primary at ${formatLocation(promoted)} keeps stopping. See its log.`);
    await startServer(cluster, promoted);
    return false;
  };
  await pollUntil(isReady, { signal: cluster.signal, intervalMs: 300, waitingFor: 'a mirror to finish its promotion' });
}

/** Stops these primaries, and returns once each content is served again: by its mirror, or failing that by the same primary. */
async function failOver(cluster: Cluster, primaries: readonly Segment[]): Promise<void> {
  const stop = (primary: Segment): Promise<void> =>
    stopServerIfCurrent(cluster, primary).catch((error: unknown) => {
      cluster.log('WARNING', `The primary of content ${primary.content} was not stopped: ${messageOf(error)}`);
    });
  const byHost = groupBy(primaries, ({ host }) => host).values();
  await Promise.all([...byHost].map((group) => pMap(group, stop, { concurrency: STOPS_AT_ONCE_PER_HOST })));

  let acting: Segment[] = [];
  const isDecided = async (): Promise<boolean> => {
    const pairs = actingPairs(await probeTopology(cluster));
    acting = primaries.map(({ content }) => pairs.get(content)!.primary);
    // The fault detector promotes only a mirror that it calls in sync.
    return acting.every(({ dbid, mode }, at) => dbid !== primaries[at]!.dbid || mode !== 's');
  };
  await pollUntil(isDecided, { timeoutMs: FAILOVER_TIMEOUT_MS, intervalMs: 200, waitingFor: 'mirrors to be promoted' });
  await pMap(acting, (primary) => awaitServing(cluster, primary), { concurrency: HOSTS_AT_ONCE });
}

/** Swaps the roles of these pairs and of no other, from whatever state an earlier attempt left. */
export async function swapRoles(
  cluster: Cluster,
  swaps: readonly Swap[],
  options: RecoveryOptions,
): Promise<Map<number, string>> {
  await awaitUtility(cluster);
  const pairs = actingPairs(await probeTopology(cluster));
  const waiting = swaps.filter(({ content, promote }) => pairs.get(content)?.primary.dbid !== promote);
  if (waiting.length > 0) {
    const contents = waiting.map(({ content }) => content);
    await requireSync(cluster, contents);
    await preferAsPrimaries(
      cluster,
      swaps.map(({ promote }) => promote),
    );
    await failOver(
      cluster,
      contents.map((content) => pairs.get(content)!.primary),
    );
  }
  return settleSwaps(cluster, swaps, options);
}
