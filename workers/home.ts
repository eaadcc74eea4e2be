import { mkdir, readFile, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Refusal } from '../lib/base/errors.js';
import { ggflowHome } from '../lib/base/programs.js';
import { clusterIdentity, coordinatorEndpoint, type Platform } from '../lib/greengage/cluster/cluster.js';
import { serverPlatform, sqlPlatform } from '../lib/greengage/platform.js';
import { sandboxPlatform } from '../sandbox/platform.js';
import { loadSandbox } from '../sandbox/sandbox.js';

/** Where this machine keeps one cluster's state. */
export interface ClusterHome {
  readonly identity: string;
  readonly folder: string;
}

/** A sandbox keeps its state to itself, and so has a Temporal server of its own. */
const clustersFolder = (): string => join(process.env.GGFLOW_SANDBOX || ggflowHome(), 'clusters');

export const currentPlatform = (): Platform =>
  process.env.GGFLOW_SANDBOX ? sandboxPlatform(loadSandbox()) : serverPlatform();

/** For work that reaches the cluster by SQL alone, and so may run on any machine. */
export const sqlOnlyPlatform = (): Platform => (process.env.GGFLOW_SANDBOX ? currentPlatform() : sqlPlatform());

export async function clusterHome(): Promise<ClusterHome> {
  const identity = await clusterIdentity();
  const folder = join(clustersFolder(), identity);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeFile(join(folder, 'endpoint'), coordinatorEndpoint());
  return { identity, folder };
}

/** Also works while the cluster is down, if just one cluster has been seen at its address. */
export async function lastKnownHome(): Promise<ClusterHome> {
  try {
    return await clusterHome();
  } catch (error) {
    if (error instanceof Refusal) throw error;
    const homes = [];
    for (const identity of await readdir(clustersFolder()).catch(() => [])) {
      const folder = join(clustersFolder(), identity);
      const endpoint = await readFile(join(folder, 'endpoint'), 'utf8').catch(() => '');
      if (endpoint === coordinatorEndpoint()) homes.push({ identity, folder });
    }
    if (homes.length !== 1) throw error;
    return homes[0]!;
  }
}
