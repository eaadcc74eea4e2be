import pMap from 'p-map';
import type { Location, Segment } from '../../topology/model/topology.js';
import { editCatalog, probeTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { keepUncopiedFolders } from '../cluster/directories.js';
import { isServerRunning, stopServerIfCurrent } from '../cluster/servers.js';
import { HOSTS_AT_ONCE } from '../cluster/survey.js';
import { recoverMirrors, type RecoveryOptions } from './gprecoverseg.js';
import { awaitSync } from './replication.js';

/** Changes where the catalog looks for a mirror. Only a mirror that is marked down can never be promoted meanwhile. */
export async function repointMirror(cluster: Cluster, dbid: number, to: Location): Promise<void> {
  const changed = await editCatalog(cluster, (session) =>
    session.execute(
      `UPDATE gp_segment_configuration SET hostname = $2, address = $3, port = $4, datadir = $5
        WHERE dbid = $1 AND role = 'm' AND status = 'd' AND mode = 'n'`,
      [dbid, to.host, to.address, to.port, to.datadir],
    ),
  );
  if (changed !== 1)
    throw new Error(`dbid ${dbid} is no longer a mirror that is marked down, so it was not repointed.`);
}

/** Brings mirrors into sync where they are, by a full copy only if nothing less will do. Returns the faults by content. */
export async function repairMirrors(
  cluster: Cluster,
  all: readonly Segment[],
  options: RecoveryOptions,
): Promise<Map<number, string>> {
  const contentsOf = (list: readonly Segment[]): number[] => list.map(({ content }) => content);
  const dead = all.filter(({ address }) => cluster.hosts.isDead?.(address));
  const mirrors = all.filter((mirror) => !dead.includes(mirror));
  const running = await Promise.all(mirrors.map((mirror) => isServerRunning(cluster.hosts, mirror).catch(() => false)));
  let faults = await awaitSync(cluster, contentsOf(mirrors.filter((_, index) => running[index])));
  let broken = mirrors.filter(({ content }, index) => !running[index] || faults.has(content));
  for (const copy of ['incremental', 'full'] as const) {
    if (broken.length === 0) break;
    cluster.log('INFO', `Recovering the mirrors of content ${contentsOf(broken).join(', ')} in place (${copy})`);
    // The utility's own way to stop one can kill its neighbour.
    const down = (await probeTopology(cluster)).filter(
      ({ dbid, status }) => status === 'd' && broken.some((mirror) => mirror.dbid === dbid),
    );
    await pMap(down, (mirror) => stopServerIfCurrent(cluster, mirror).catch(() => undefined), {
      concurrency: HOSTS_AT_ONCE,
    });
    if (copy === 'full') for (const mirror of broken) await keepUncopiedFolders(cluster, mirror);
    const report = await recoverMirrors(
      cluster,
      broken.map((from) => ({ from })),
      copy,
      options,
    );
    faults = new Map(
      [...(await awaitSync(cluster, contentsOf(broken)))].map(([content, fault]) => [content, `${fault} ${report}`]),
    );
    broken = broken.filter(({ content }) => faults.has(content));
  }
  for (const { content, host } of dead)
    faults.set(content, `The mirror of content ${content} is on ${host}, which is dead.`);
  return faults;
}
