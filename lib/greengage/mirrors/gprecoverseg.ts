import { readFile, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { groupBy } from '../../base/collections.js';
import { isAlive } from '../../base/daemon.js';
import { normalDirectory } from '../../topology/model/names.js';
import type { Location } from '../../topology/model/topology.js';
import { MOST_RECEIVING_HOSTS } from '../../topology/run/pacing.js';
import type { Cluster } from '../cluster/cluster.js';
import { runUtility } from '../cluster/utility.js';

export interface RecoveryOptions {
  readonly hbaHostnames: boolean;
}

/** A mirror to rebuild: where it is, or at `to`. */
export interface Recovery {
  readonly from: Location;
  readonly to?: Location;
}

const lockOf = (cluster: Cluster): string => join(cluster.coordinatorDir, 'gprecoverseg.lock');

/** The pid of the gprecoverseg that is at work, whoever started it. */
export async function runningRecovery(cluster: Cluster): Promise<number | undefined> {
  const pid = Number(await readFile(join(lockOf(cluster), 'PID'), 'utf8').catch(() => ''));
  const command = await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '');
  return pid && isAlive(pid) && command.includes('gprecoverseg') ? pid : undefined;
}

/** A killed gprecoverseg leaves its lock, and no other starts until that is gone. Throws if one is at work. */
export async function clearStaleLock(cluster: Cluster): Promise<void> {
  const lock = await stat(lockOf(cluster)).catch(() => undefined);
  if (!lock) return;
  const pid = await runningRecovery(cluster);
  if (pid) throw new Error(`Another gprecoverseg (pid ${pid}) is at work. Let it finish.`);
  cluster.log('INFO', 'Removing the lock of a gprecoverseg that was killed');
  await rm(lockOf(cluster), { recursive: true, force: true });
}

/** The utility splits its input on white space and `|`, and pastes paths into shell commands unquoted. */
export const isSafeForUtilities = (path: string): boolean => /^[\p{L}\p{N}_./+=,:@%-]+$/u.test(path);

/** The utility tidies each path of its input, and then looks for it in the catalog letter for letter. */
export const isFoundByGprecoverseg = (datadir: string): boolean => datadir === normalDirectory(datadir);

const isListable = (datadir: string): boolean => isSafeForUtilities(datadir) && isFoundByGprecoverseg(datadir);

const DEFAULT_HOSTS = 16;
const DEFAULT_PER_HOST = 64;
const MOST_PER_HOST = 128;

/** Past its defaults the utility works in waves, while the mirrors of every later wave are already stopped. */
export function parallelFlags(mirrors: readonly Pick<Location, 'address'>[]): string[] {
  const counts = [...groupBy(mirrors, ({ address }) => address).values()].map(({ length }) => length);
  const busiest = Math.max(0, ...counts);
  return [
    ...(counts.length > DEFAULT_HOSTS ? ['-B', String(Math.min(counts.length, MOST_RECEIVING_HOSTS))] : []),
    ...(busiest > DEFAULT_PER_HOST ? ['-b', String(Math.min(busiest, MOST_PER_HOST))] : []),
  ];
}

function field({ address, port, datadir }: Location): string {
  if (![address, datadir].every(isSafeForUtilities)) {
    throw new Error(
      `gprecoverseg cannot safely be given ${address}:${datadir}. Use a path without spaces or shell characters.`,
    );
  }
  return `${address}|${port}|${datadir}`;
}

/** Returns the utility's report, for use if the catalog then shows that it failed. Stop the mirrors first: see role-swap.ts. */
export async function recoverMirrors(
  cluster: Cluster,
  recoveries: readonly Recovery[],
  copy: 'full' | 'incremental',
  options: RecoveryOptions,
): Promise<string> {
  await clearStaleLock(cluster);
  // Given no list, it recovers every mirror that is down, wherever that lies.
  const isListed = recoveries.some(({ to }) => to) || recoveries.every(({ from }) => isListable(from.datadir));
  const lines = isListed
    ? recoveries.map(({ from, to }) => (to ? `${field(from)} ${field(to)}\n` : `${field(from)}\n`))
    : [];
  const args = [
    ...['-a', '--no-progress'],
    ...(options.hbaHostnames ? ['--hba-hostnames'] : []),
    ...(isListed ? ['-i', 'input'] : []),
    ...(copy === 'full' ? ['-F'] : []),
    ...parallelFlags(recoveries.map(({ from, to }) => to ?? from)),
  ];
  const call = { key: 'recover', program: 'gprecoverseg', args, files: { input: lines.join('') } };
  return (await runUtility(cluster, call)).report;
}
