import { join } from 'node:path';
import { withSession } from '../lib/postgres/session.js';
import { minioEnvironment, startMinio, stopMinio } from './minio.js';
import { SUPERUSER, type Sandbox } from './sandbox.js';
import { connectTo } from './servers.js';

const DATABASE = 'iceberg';
/** Any of these would take precedence over the sandbox's keys or endpoint. */
const RIVALS = ['AWS_PROFILE', 'AWS_SESSION_TOKEN', 'AWS_ENDPOINT_URL_S3'];

const minioFolder = ({ folder }: Sandbox): string => join(folder, 'minio');

/** Starts MinIO, makes a database for a JDBC catalog, and returns the variables that reach them. */
export async function startIceberg(sandbox: Sandbox): Promise<Record<string, string>> {
  const { coordinator, addresses } = sandbox;
  await withSession(connectTo(sandbox, coordinator), (session) => session.execute(`CREATE DATABASE ${DATABASE}`));
  const minio = await startMinio(minioFolder(sandbox));
  return {
    GGFLOW_CATALOG: `postgresql://${SUPERUSER}@${addresses[coordinator.address]}:${coordinator.port}/${DATABASE}`,
    GGFLOW_WAREHOUSE: `s3://${minio.bucket}`,
    ...Object.fromEntries(RIVALS.filter((name) => process.env[name]).map((name) => [name, ''])),
    ...minioEnvironment(minio),
  };
}

export const stopIceberg = (sandbox: Sandbox): Promise<void> => stopMinio(minioFolder(sandbox));
