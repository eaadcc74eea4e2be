import { tmpdir } from 'node:os';
import { Refusal, messageOf } from '../lib/base/errors.js';
import { listDatabases } from '../lib/greengage/cluster/catalog.js';
import { openCluster, type Cluster } from '../lib/greengage/cluster/cluster.js';
import { serverPlatform } from '../lib/greengage/platform.js';

/** A database of this name marks a cluster on which nothing matters. */
export const DATABASE = 'ggflow_disposable';

/** Runs a benchmark on the environment's cluster. `measure` returns whether it met its target. */
export async function benchOnCluster(name: string, measure: (cluster: Cluster) => Promise<boolean>): Promise<void> {
  if (!process.env.GPHOME) return console.log(`${name}: skipped, since it needs a real cluster and GPHOME is not set.`);
  let cluster: Cluster | undefined;
  try {
    cluster = await openCluster(serverPlatform(), { workDir: tmpdir(), tag: 'bench', log: () => undefined });
    if (!(await listDatabases(cluster.session)).some((database) => database.name === DATABASE)) {
      throw new Refusal(`The cluster is not marked as disposable. If nothing on it matters, run: createdb ${DATABASE}`);
    }
    if (!(await measure(cluster))) process.exitCode = 1;
  } catch (error) {
    console.error(messageOf(error));
    process.exitCode = error instanceof Refusal ? 2 : 1;
  } finally {
    await cluster?.close();
  }
}
