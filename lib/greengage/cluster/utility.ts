import { mkdir, mkdtemp, readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { tailOf } from '../../base/log.js';
import { pollUntil } from '../../base/poll.js';
import type { Cluster } from './cluster.js';
import { serverEnvironment } from './hosts.js';

export interface UtilityCall {
  /** Names the folder that keeps the call's input, log and exit status. */
  readonly key: string;
  /** A program in GPHOME/bin. */
  readonly program: string;
  readonly args: readonly string[];
  /** Files by name, written to the folder that the program runs in. */
  readonly files?: Readonly<Record<string, string>>;
  readonly stdin?: string;
}

export interface UtilityResult {
  /** Absent if it was killed. Zero proves nothing: check the catalog. */
  readonly exitCode?: number;
  /** How it ended, where its log is, and the log's last lines. */
  readonly report: string;
}

const lockFile = (cluster: Cluster): string => join(cluster.workDir, 'utility.lock');
const fenceFile = (cluster: Cluster): string => join(cluster.workDir, 'fence');
const readOrEmpty = (file: string): Promise<string> => readFile(file, 'utf8').catch(() => '');

/** From now on no earlier attempt can start a utility. Throws if this attempt is itself an earlier one. */
export async function raiseFence(cluster: Cluster): Promise<void> {
  await mkdir(cluster.workDir, { recursive: true, mode: 0o700 });
  const standing = Number(await readOrEmpty(fenceFile(cluster)));
  if (standing > cluster.fence) throw new Error('A newer attempt has taken over.');
  if (standing === cluster.fence) return;
  const draft = `${fenceFile(cluster)}.${cluster.fence}`;
  await writeFile(draft, String(cluster.fence));
  await rename(draft, fenceFile(cluster));
}

/** Stops earlier attempts from starting a utility, and waits for one that they did start. Observe only after this. */
export async function awaitUtility(cluster: Cluster): Promise<void> {
  await raiseFence(cluster);
  const isIdle = async (): Promise<boolean> => {
    const { failed, exitCode, shortMessage } = await execa('flock', ['-n', '-E', '75', lockFile(cluster), 'true'], {
      reject: false,
    });
    if (failed && exitCode !== 75) throw new Error(`Cannot lock ${lockFile(cluster)}: ${shortMessage}`);
    return !failed;
  };
  if (await isIdle()) return;
  cluster.log('INFO', 'Waiting for the utility that an earlier attempt started');
  await pollUntil(isIdle, { signal: cluster.signal, waitingFor: 'the utility that an earlier attempt started' });
}

/**
 * Runs a server utility to its end, one at a time. It has a process group of its own and no pipe to us,
 * so that it outlives a killed worker.
 */
export async function runUtility(cluster: Cluster, call: UtilityCall): Promise<UtilityResult> {
  await cluster.guard();
  await raiseFence(cluster);
  const jobs = join(cluster.workDir, 'jobs');
  await mkdir(jobs, { recursive: true });
  const folder = await mkdtemp(join(jobs, `${call.key}-`));
  for (const [name, text] of Object.entries({ ...call.files, stdin: call.stdin ?? '' })) {
    await writeFile(join(folder, name), text);
  }
  const script = `exec >log 2>&1
    [ "$(cat "$1")" -le "$2" ] || { echo 'A newer attempt has taken over.'; exit; }
    shift 2
    ${serverEnvironment(cluster.gphome)}
    "$@" <stdin & echo $! >pid; wait $!; echo $? >status`;
  const command = [join(cluster.gphome, 'bin', call.program), ...call.args];
  cluster.log('DEBUG', `Running ${command.join(' ')} in ${folder}`);
  // With -o, servers that the utility starts do not inherit the lock.
  const args = ['-o', lockFile(cluster), 'bash', '-c', script, 'job', fenceFile(cluster), String(cluster.fence)];
  const child = execa('flock', [...args, ...command], {
    cwd: folder,
    detached: true,
    stdio: 'ignore',
    reject: false,
    env: {
      MASTER_DATA_DIRECTORY: cluster.coordinatorDir,
      COORDINATOR_DATA_DIRECTORY: cluster.coordinatorDir,
      PGDATABASE: 'postgres',
    },
  });
  child.unref();
  let ended = false;
  void child.then(() => (ended = true));
  await pollUntil(() => ended, {
    signal: cluster.signal,
    intervalMs: 100,
    waitingFor: `${call.program}, whose log is in ${folder}`,
  });

  const status = await readOrEmpty(join(folder, 'status'));
  const exitCode = status ? Number(status) : undefined;
  const log = join(folder, 'log');
  const ending = exitCode === undefined ? 'was killed' : `exited with ${exitCode}`;
  return { exitCode, report: `${call.program} ${ending}. Its log, ${log}, ends:\n${tailOf(await readOrEmpty(log))}` };
}
