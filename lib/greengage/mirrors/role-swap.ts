import { StalePlan } from '../../base/errors.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { dataSegments } from '../../topology/model/topology.js';
import { listOf } from '../../topology/model/names.js';
import type { Swap } from '../../topology/model/plan.js';
import { editCatalog, probeTopology, readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { restorePreferredRoles, type RecoveryOptions } from './gprecoverseg.js';
import { repairMirrors } from './mirror-repair.js';
import { awaitCopy, requireSync } from './replication.js';
import { awaitUtility } from '../cluster/utility.js';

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

/** Swaps the roles of these pairs and of no other, from whatever state an earlier attempt left. */
export async function swapRoles(
  cluster: Cluster,
  swaps: readonly Swap[],
  options: RecoveryOptions,
): Promise<Map<number, string>> {
  await awaitUtility(cluster);
  const topology = await probeTopology(cluster);
  const pairs = actingPairs(topology);
  const contents = new Set(swaps.map(({ content }) => content));
  const waiting = swaps.filter(({ content, promote }) => pairs.get(content)?.primary.dbid !== promote);
  let report = '';
  if (waiting.length > 0) {
    const strays = dataSegments(topology).filter(
      ({ content, role, preferredRole }) => !contents.has(content) && role === 'p' && preferredRole !== 'p',
    );
    if (strays.length > 0) {
      throw new StalePlan(
        `Content ${listOf(strays.map(({ content }) => content))} has failed over, and would be swapped too. Run gprecoverseg, then gprecoverseg -r.`,
      );
    }
    // gprecoverseg skips a pair that is not in sync, and still exits 0.
    await requireSync(
      cluster,
      waiting.map(({ content }) => content),
    );
    await preferAsPrimaries(
      cluster,
      swaps.map(({ promote }) => promote),
    );
    const demoted = waiting.map(({ content }) => pairs.get(content)!.primary);
    report = await restorePreferredRoles(cluster, demoted, options);
  }
  const faults = await settleSwaps(cluster, swaps, options);
  return new Map([...faults].map(([content, fault]) => [content, `${fault} ${report}`.trim()]));
}
