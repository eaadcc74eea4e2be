import { mkdir, mkdtemp, readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { tailOf } from '../../base/log.js';
import { pollUntil } from '../../base/poll.js';
import { ownOptions } from '../../postgres/own-settings.js';
import type { Cluster } from './cluster.js';
import { serverEnvironment } from './hosts.js';

export interface UtilityCall {
  /** Names the folder that keeps the call's input, log and exit status. */
  readonly key: string;
  /** A program in GPHOME/bin. */
  readonly program: string;
  readonly args: readonly string[];
  /** Files by name, which the program finds in `scratchFolder`. */
  readonly files?: Readonly<Record<string, string>>;
  readonly stdin?: string;
  /** For its sessions' application_name. */
  readonly application?: string;
  /** Python to run before the program. */
  readonly prelude?: string;
}

export interface UtilityResult {
  /** Absent if it was killed. Zero proves nothing: check the catalog. */
  readonly exitCode?: number;
  /** How it ended, where its log is, and the log's last lines. */
  readonly report: string;
}

/**
 * Where utilities run. They paste this path unquoted into shell commands, SQL and their status files, so it is one that
 * they handle already, in the folder that no copy of the coordinator takes along.
 */
export const scratchFolder = ({ coordinatorDir, dialect }: Cluster): string =>
  join(coordinatorDir, dialect.logFolder, 'ggflow');

/**
 * Python loads this before a utility. Their own connection options hide PGOPTIONS, which would leave them at the mercy
 * of each database's defaults. To change those defaults instead would change them for other people's sessions too.
 */
const siteCustomize = ({ dialect }: Cluster, prelude = ''): string => `import os
amended = lambda options: os.environ.get('PGOPTIONS', '') + ' ' + (options or '')${dialect.amendUtilityOptions}
${prelude}
`;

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
  await mkdir(join(folder, 'files'));
  for (const [name, text] of Object.entries({
    ...call.files,
    'sitecustomize.py': siteCustomize(cluster, call.prelude),
  })) {
    await writeFile(join(folder, 'files', name), text);
  }
  await writeFile(join(folder, 'stdin'), call.stdin ?? '');
  const script = `exec >log 2>&1
    [ "$(cat "$1")" -le "$2" ] || { echo 'A newer attempt has taken over.'; exit; }
    scratch=$3
    shift 3
    ${serverEnvironment(cluster.gphome)}
    mkdir -p "$scratch" && cp files/* "$scratch" || exit
    (cd "$scratch" && PYTHONPATH=$scratch\${PYTHONPATH:+:$PYTHONPATH} exec "$@") <stdin &
    echo $! >pid; wait $!; echo $? >status`;
  const command = [join(cluster.gphome, 'bin', call.program), ...call.args];
  cluster.log('DEBUG', `Running ${command.join(' ')} in ${folder}`);
  // With -o, servers that the utility starts do not inherit the lock.
  const args = ['-o', lockFile(cluster), 'bash', '-c', script, 'job', fenceFile(cluster), String(cluster.fence)];
  const child = execa('flock', [...args, scratchFolder(cluster), ...command], {
    cwd: folder,
    detached: true,
    stdio: 'ignore',
    reject: false,
    env: {
      MASTER_DATA_DIRECTORY: cluster.coordinatorDir,
      COORDINATOR_DATA_DIRECTORY: cluster.coordinatorDir,
      PGDATABASE: 'postgres',
      PGOPTIONS: `${process.env.PGOPTIONS ?? ''} ${ownOptions(cluster.dialect.ownSettings)}`,
      PGAPPNAME: call.application,
      PYTHONDONTWRITEBYTECODE: '1',
    },
  });
  child.unref();
  let ended = false;
  void child.then(() => {
    ended = true;
  });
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
