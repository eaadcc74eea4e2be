// A JDBC catalog whose tables are on the cluster's own coordinator.
import { afterAll, beforeAll } from '@jest/globals';
import { jdbcCatalog } from '../../lib/iceberg/catalog/jdbc.js';
import { openSession, withSession } from '../../lib/postgres/session.js';
import { catalogConformance } from '../support/iceberg/catalog-suite.js';
import { removeFolder, temporaryFolder } from '../support/iceberg/services.js';
import { requireDisposable } from './support/disposable.js';

const DATABASE = 'ggflow_catalog';
const onCoordinator = (work) => withSession(openSession({ database: 'postgres' }), work);
let folder, url;

beforeAll(async () => {
  await requireDisposable();
  folder = await temporaryFolder();
  await onCoordinator(async (session) => {
    await session.execute(`DROP DATABASE IF EXISTS ${DATABASE}`);
    await session.execute(`CREATE DATABASE ${DATABASE}`);
    url = `postgresql://${session.client.user}@127.0.0.1:${session.client.port}/${DATABASE}`;
  });
});
afterAll(async () => {
  await onCoordinator(async (session) => {
    await session.execute('SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1', [DATABASE]);
    await session.execute(`DROP DATABASE ${DATABASE}`);
  });
  await removeFolder(folder);
});

catalogConformance(() => jdbcCatalog('jdbc', url, { warehouse: `file://${folder}` }));
