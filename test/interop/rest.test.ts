// Apache Iceberg's own REST server, behind a prefix and OAuth2.
import { once } from 'node:events';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { jdbcCatalog } from '../../lib/iceberg/catalog/jdbc.js';
import { restCatalog } from '../../lib/iceberg/catalog/rest.js';
import { CommitUnknown } from '../../lib/iceberg/format/errors.js';
import { catalogConformance, freshName } from '../support/iceberg/catalog-suite.js';
import { portOf, startRelay } from '../support/iceberg/relay.js';
import { removeFolder, startPostgres, temporaryFolder } from '../support/iceberg/services.js';
import { appendOf, definitionOf } from '../support/iceberg/tables.js';
import { java } from './java.js';

let folder, postgres, server, uri;
beforeAll(async () => {
  [folder, postgres] = await Promise.all([temporaryFolder(), startPostgres()]);
  server = java('RestServer', `jdbc:postgresql://127.0.0.1:${postgres.port}/postgres?user=tester`, folder);
  uri = String(await Promise.race([once(server.stdout, 'data'), server])).trim();
});
afterAll(async () => {
  server.kill('SIGKILL');
  await Promise.all([server.catch(() => undefined), postgres.stop(), removeFolder(folder)]);
});

const rest = (properties = { credential: 'tester:secret' }, at = uri) =>
  restCatalog('rest', at, { warehouse: `file://${folder}`, 'rest-page-size': '2', ...properties });
const jdbc = () => jdbcCatalog('jdbc', `${postgres.url()}?catalog=java`, { warehouse: `file://${folder}` });

describe('REST', () => catalogConformance(rest));

describe("JDBC on the tables that Java's catalog made", () => catalogConformance(jdbc));

test('a bearer token is enough, and a wrong one is refused', async () => {
  await expect((await rest({ token: 'client-credentials-token:sub=tester' })).listTables(['none'])).resolves.toEqual(
    [],
  );
  await expect(rest({ token: 'wrong' })).rejects.toThrow('Check its token or credential');
});

test.each([1, 2])('Java and ggflow commit in turn to one table of version %i', async (formatVersion) => {
  const name = freshName();
  await jdbc().createTable(name, definitionOf('id long, at date', { formatVersion, partitionBy: 'month(at)' }));
  for (const catalog of [await rest(), jdbc(), await rest(), jdbc()])
    await catalog.commit(name, ...(await appendOf(await catalog.loadTable(name), [])));
  expect((await (await rest()).loadTable(name)).metadata['snapshot-log']).toHaveLength(4);
});

test('a commit whose reply is lost is unknown, and has landed once', async () => {
  const relay = await startRelay(portOf(uri));
  const [catalog, name] = [await rest(undefined, `http://127.0.0.1:${relay.port}`), freshName()];
  const change = await appendOf(await catalog.createTable(name, definitionOf('id long')), []);
  relay.loseReplyTo = /add-snapshot/;
  await expect(catalog.commit(name, ...change).finally(relay.stop)).rejects.toThrow(CommitUnknown);
  expect((await (await rest()).loadTable(name)).metadata.snapshots).toHaveLength(1);
});
