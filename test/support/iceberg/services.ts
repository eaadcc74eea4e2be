// Real servers on loopback, each in a temporary folder that goes when it stops.
import { once } from 'node:events';
import { chown, mkdtemp, rm } from 'node:fs/promises';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { openSession } from '../../../lib/postgres/session.js';
import { startMinio, stopMinio } from '../../../sandbox/minio.js';
import { findPostgres, reachableBy } from '../../../sandbox/postgres.js';

export const temporaryFolder = () => mkdtemp(join(tmpdir(), 'ggflow-iceberg-'));
export const removeFolder = (folder) => rm(folder, { recursive: true, force: true });

export async function freePort() {
  const listener = createServer().listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const { port } = listener.address();
  await once(listener.close(), 'close');
  return port;
}

export async function startPostgres() {
  const [folder, port] = [await temporaryFolder(), await freePort()];
  const owner = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : undefined;
  if (owner) await chown(folder, owner.uid, owner.gid);
  const bin = await reachableBy({ folder, owner }, await findPostgres());
  // A cluster's owner has its older libpq on this path.
  const env = { LD_LIBRARY_PATH: undefined };
  const run = (program, ...args) =>
    execa(join(bin, program), ['-D', join(folder, 'data'), ...args], { ...owner, env, cwd: '/' });
  await run('initdb', '-U', 'tester', '-A', 'trust', '-E', 'UTF8', '--locale', 'C', '--no-sync');
  const settings = `-p ${port} -h 127.0.0.1 -k '' -c fsync=off -c timezone=UTC`;
  await run('pg_ctl', 'start', '-w', '-l', join(folder, 'log'), '-o', settings);
  return {
    port,
    folder,
    owner,
    bin,
    url: (database = 'postgres') => `postgresql://tester@127.0.0.1:${port}/${database}`,
    connect: (database = 'postgres') => openSession({ host: '127.0.0.1', port, user: 'tester', database }),
    stop: () => run('pg_ctl', 'stop', '-m', 'immediate').then(() => removeFolder(folder)),
  };
}

export async function startS3(settings) {
  const folder = await temporaryFolder();
  const { endpoint, bucket, accessKeyId, secretAccessKey } = await startMinio(folder, settings);
  return {
    root: `s3://${bucket}`,
    properties: {
      's3.endpoint': endpoint,
      's3.region': 'us-east-1',
      's3.access-key-id': accessKeyId,
      's3.secret-access-key': secretAccessKey,
    },
    stop: () => stopMinio(folder).then(() => removeFolder(folder)),
  };
}
