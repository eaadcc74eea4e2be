import { Refusal, codeOf } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { openLightSession } from '../../postgres/own-settings.js';
import { queryValue, withSession } from '../../postgres/session.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import type { Segment } from '../../topology/model/topology.js';
import { readTopology } from '../cluster/catalog.js';
import { connectReader, type Platform } from '../cluster/cluster.js';
import { acrossHosts } from '../cluster/survey.js';

/**
 * A primary with no mirror to fail over to stays "up" in the catalog, so only a connection shows that it is gone.
 * Call before `openCluster`: without that content, even SET fails.
 */
export function requireEveryContent(platform: Platform): Promise<void> {
  return withSession(connectReader(), async (session) => {
    const { utilityMode: options } = platform.dialect(await queryValue(session, 'SELECT version()'));
    const unlessAnswering = async (primary: Segment): Promise<Segment[]> => {
      const host = platform.hosts.resolve(primary.address);
      const port = primary.port;
      return withSession(openLightSession({ host, port, options, database: 'postgres' }), () =>
        Promise.resolve([]),
      ).catch((error) => (codeOf(error)?.startsWith('28') ? [] : [primary]));
    };
    const alone = [...actingPairs(await readTopology(session)).values()].filter(({ mirror }) => mirror?.status === 'd');
    const gone = await acrossHosts(alone, ({ primary }) => unlessAnswering(primary));
    if (gone.length === 0) return;
    throw new Refusal(
      `Both copies of content ${listOf(gone.map(({ content }) => content))} are gone: the mirror is down, and the primary does not answer. ` +
        `Start it again on ${listOf([...new Set(gone.map(({ host }) => host))])}, or restore a backup.`,
    );
  });
}
