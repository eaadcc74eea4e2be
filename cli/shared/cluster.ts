import { tmpdir } from 'node:os';
import { openCluster, type Cluster } from '../../lib/greengage/cluster/cluster.js';
import { requireEveryContent } from '../../lib/greengage/preflight/lost-contents.js';
import { currentPlatform } from '../../workers/home.js';

/** For commands that only look. */
export async function lookAtCluster<Result>(look: (cluster: Cluster) => Promise<Result>): Promise<Result> {
  await requireEveryContent(currentPlatform());
  const cluster = await openCluster(currentPlatform(), { log: () => undefined, workDir: tmpdir(), tag: 'reader' });
  return look(cluster).finally(() => cluster.close());
}
