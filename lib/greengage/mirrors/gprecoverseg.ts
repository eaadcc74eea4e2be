import { readFile, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { isAlive } from '../../base/daemon.js';
import { groupBy } from '../../base/collections.js';
import type { Location } from '../../topology/model/topology.js';
import { normalDirectory } from '../../topology/model/names.js';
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

async function run(
  cluster: Cluster,
  key: string,
  args: string[],
  options: RecoveryOptions,
  input = '',
): Promise<string> {
  await clearStaleLock(cluster);
  const flags = ['-a', '--no-progress', ...(options.hbaHostnames ? ['--hba-hostnames'] : [])];
  return (await runUtility(cluster, { key, program: 'gprecoverseg', args: [...flags, ...args], files: { input } }))
    .report;
}

/** The utility splits its input on white space and `|`, and pastes paths into shell commands unquoted. */
export const isSafeForUtilities = (path: string): boolean => /^[\p{L}\p{N}_./+=,:@%-]+$/u.test(path);

/** The utility tidies each path of its input, and then looks for it in the catalog letter for letter. */
export const isFoundByGprecoverseg = (datadir: string): boolean => datadir === normalDirectory(datadir);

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

/** Returns the utility's report, for use if the catalog then shows that it failed. */
export function recoverMirrors(
  cluster: Cluster,
  recoveries: readonly Recovery[],
  copy: 'full' | 'incremental',
  options: RecoveryOptions,
): Promise<string> {
  const lines = recoveries.map(({ from, to }) => (to ? `${field(from)} ${field(to)}\n` : `${field(from)}\n`));
  const flags = [...(copy === 'full' ? ['-F'] : []), ...parallelFlags(recoveries.map(({ from, to }) => to ?? from))];
  return run(cluster, 'recover', ['-i', 'input', ...flags], options, lines.join(''));
}

/** Puts every synchronised pair into its preferred roles, and returns the utility's report. */
export const restorePreferredRoles = (
  cluster: Cluster,
  demoted: readonly Location[],
  options: RecoveryOptions,
): Promise<string> => run(cluster, 'swap', ['-r', ...parallelFlags(demoted)], options);
