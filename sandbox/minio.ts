import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { daemonLog, daemonPid, startDaemon, stopDaemon, type Daemon } from '../lib/base/daemon.js';
import { Refusal } from '../lib/base/errors.js';
import { tailOf } from '../lib/base/log.js';
import { pollUntil } from '../lib/base/poll.js';
import { programFolders } from '../lib/base/programs.js';
import { portIfFree } from './ports.js';

/** An S3 server on loopback, with one empty bucket and keys of its own. */
export interface Minio {
  readonly endpoint: string;
  readonly bucket: string;
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
}

const REGION = 'us-east-1';
const daemonIn = (folder: string): Daemon => ({ folder, name: 'minio' });

const findMinio = (): string | undefined =>
  programFolders()
    .map((folder) => join(folder, 'minio'))
    .find(existsSync);

/** The standard variables that aim an S3 client at it. */
export const minioEnvironment = (minio: Minio): Record<string, string> => ({
  AWS_ENDPOINT_URL: minio.endpoint,
  AWS_REGION: REGION,
  AWS_ACCESS_KEY_ID: minio.accessKeyId,
  AWS_SECRET_ACCESS_KEY: minio.secretAccessKey,
});

/** Starts one that keeps its objects, log and pid in `folder`. It outlives this process. */
export async function startMinio(folder: string, settings: Record<string, string> = {}): Promise<Minio> {
  const program = findMinio();
  if (!program) throw new Refusal('MinIO is not on PATH. Run "ggflow tools", or pass --no-iceberg to go without it.');
  const address = `127.0.0.1:${(await portIfFree('127.0.0.1', 0))!}`;
  const minio = {
    endpoint: `http://${address}`,
    bucket: 'warehouse',
    accessKeyId: 'ggflow',
    secretAccessKey: randomBytes(16).toString('hex'),
  };
  const daemon = daemonIn(folder);
  const objects = join(folder, 'objects');
  // MinIO takes each folder that it finds for a bucket.
  await mkdir(join(objects, minio.bucket), { recursive: true });
  await startDaemon(daemon, program, ['server', objects, '--address', address, '--quiet'], {
    PATH: process.env.PATH,
    HOME: folder,
    MINIO_ROOT_USER: minio.accessKeyId,
    MINIO_ROOT_PASSWORD: minio.secretAccessKey,
    MINIO_BROWSER: 'off',
    MINIO_UPDATE: 'off',
    // Otherwise it refuses a folder on the disk that holds the operating system.
    MINIO_CI_CD: 'on',
    ...settings,
  });
  const isReady = (): Promise<boolean> =>
    fetch(`${minio.endpoint}/minio/health/cluster`).then(
      ({ ok }) => ok,
      () => false,
    );
  const hasEnded = (): boolean => !daemonPid(daemon);
  const settled = await pollUntil(async () => hasEnded() || isReady(), { timeoutMs: 60_000, intervalMs: 100 });
  if (settled && !hasEnded()) return minio;
  await stopMinio(folder);
  throw new Error(`MinIO did not start: ${tailOf(await readFile(daemonLog(daemon), 'utf8'), 3)}`);
}

export async function stopMinio(folder: string): Promise<void> {
  await stopDaemon(daemonIn(folder));
}
