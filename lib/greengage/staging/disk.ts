import pMap from 'p-map';
import prettyBytes from 'pretty-bytes';
import { groupBy, sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { dataSegments } from '../../topology/model/topology.js';
import { readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { HOSTS_AT_ONCE, inspectPaths } from '../cluster/survey.js';

/** For the write-ahead log, and for everybody else. */
const MARGIN = 1.25;

/** Refuses unless each live primary and mirror has room for its content's `bytes`, counting those that share a disk. */
export async function requireRoom(cluster: Cluster, session: Session, bytes: readonly number[]): Promise<void> {
  const tablespace = await queryValue<number>(
    session,
    'SELECT dattablespace FROM pg_catalog.pg_database WHERE datname = current_database()',
  );
  const copies = dataSegments(await readTopology(cluster.session)).filter(({ status }) => status === 'u');
  const check = async ([address, segments]: [string, typeof copies]): Promise<void> => {
    // The default tablespace has no such link, and then the nearest folder above it is measured.
    const paths = segments.map(({ datadir }) => `${datadir}/pg_tblspc/${tablespace}`);
    const disks = (await inspectPaths(cluster, address, paths)).map((disk, index) => ({
      ...disk,
      needed: MARGIN * (bytes[segments[index]!.content] ?? 0),
    }));
    for (const [mountPoint, shares] of groupBy(disks, (disk) => disk.mountPoint)) {
      const needed = sum(shares.map((share) => share.needed));
      const free = shares[0]!.freeBytes;
      if (needed <= free) continue;
      throw new Refusal(
        `Staging the source needs about ${prettyBytes(needed)} on ${address}:${mountPoint}, which has ${prettyBytes(free)} free. ` +
          'Move it in parts, make room, or pass --skip-disk-check if the estimate is wrong.',
      );
    }
  };
  await pMap(
    groupBy(copies, ({ address }) => address),
    check,
    { concurrency: HOSTS_AT_ONCE },
  );
}
