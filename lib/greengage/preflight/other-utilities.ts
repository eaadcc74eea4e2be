// The programs that must not be at work beside a rebalance.
import { existsSync } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { listOf } from '../../base/phrases.js';
import { queryValue } from '../../postgres/session.js';
import type { Cluster } from '../cluster/cluster.js';
import { runningRecovery } from '../mirrors/gprecoverseg.js';

/** Each keeps NAME.pid in the coordinator's directory. The first is upstream's. */
const WITH_PID_FILES = ['ggrebalance', 'gpexpand', 'gpshrink', 'gpresize'];
const CLOCK_SLACK_SECONDS = 2;

/** A killed utility leaves its file, and a process that is younger than the file has only inherited the number. */
async function livePid(file: string): Promise<number | undefined> {
  const written = await stat(file).catch(() => undefined);
  const pid = written && parseInt(await readFile(file, 'utf8').catch(() => ''), 10);
  if (!pid || pid < 0) return undefined;
  const { stdout, failed } = await execa('ps', ['-o', 'etimes=', '-p', String(pid)], { reject: false });
  return !failed && Number(stdout) + CLOCK_SLACK_SECONDS >= (Date.now() - written.mtimeMs) / 1000 ? pid : undefined;
}

async function backupsAtWork({ session, dialect }: Cluster): Promise<string[]> {
  const programs = await session.query<{ name: string }>(
    `SELECT DISTINCT substring(application_name FROM '^gp[a-z]+') AS name FROM pg_stat_activity WHERE application_name ~ '^gp(backup|restore)'`,
  );
  const contents = (await session.query<{ content: number }>(dialect.wal.contentsInBackup)).map(
    ({ content }) => content,
  );
  return [
    ...programs.map(({ name }) => `${name} is at work. Let it finish.`),
    ...(contents.length > 0 ? [`pg_basebackup is at work on content ${listOf(contents)}. Let it finish.`] : []),
  ];
}

/** `isExpanding`: the unfinished gpexpand is our own. */
export async function otherUtilities(
  cluster: Cluster,
  { isExpanding = false, waitsForBackups = false } = {},
): Promise<string[]> {
  const pids = new Map([['gprecoverseg', await runningRecovery(cluster)]]);
  for (const name of WITH_PID_FILES.filter((other) => !(isExpanding && other === 'gpexpand'))) {
    pids.set(name, await livePid(join(cluster.coordinatorDir, `${name}.pid`)));
  }
  const expanding =
    existsSync(join(cluster.coordinatorDir, 'gpexpand.status')) ||
    (await queryValue<boolean>(cluster.session, `SELECT count(*) > 0 FROM pg_namespace WHERE nspname = 'gpexpand'`));
  return [
    ...[...pids].filter(([, pid]) => pid).map(([name, pid]) => `${name} is at work (pid ${pid}). Let it finish.`),
    ...(expanding && !isExpanding
      ? ['A gpexpand is unfinished. Finish it and run gpexpand -c, or undo it with gpexpand -r.']
      : []),
    ...(waitsForBackups ? [] : await backupsAtWork(cluster)),
  ];
}
