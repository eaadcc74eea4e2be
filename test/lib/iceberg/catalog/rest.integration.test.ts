// The REST client against scripted replies: what a real server cannot be made to do on demand.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterEach, expect, test } from '@jest/globals';
import { Refusal } from '../../../../lib/base/errors.js';
import { restCatalog } from '../../../../lib/iceberg/catalog/rest.js';
import { CommitConflict, CommitUnknown } from '../../../../lib/iceberg/format/errors.js';
import { serializeMetadata } from '../../../../lib/iceberg/format/metadata-json.js';
import { newTableMetadata } from '../../../../lib/iceberg/format/updates.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

const NAME = { namespace: ['a', 'b c'], name: 't/1' };
const TABLE = `{"metadata-location": "m", "metadata": ${serializeMetadata(newTableMetadata(definitionOf('id int'), '/t'))}}`;

let server;
afterEach(() => (server.closeAllConnections(), server.close()));

/** `answer` gives a status and a body, or nothing to hang. */
async function serve(answer, properties = {}, config = {}) {
  const requests = [];
  server = createServer(async (request, response) => {
    const seen = { line: `${request.method} ${request.url}`, headers: request.headers, body: await text(request) };
    requests.push(seen);
    const [status, body] = (seen.line.startsWith('GET /v1/config') ? [200, config] : answer(seen, response)) ?? [];
    if (status) response.writeHead(status).end(typeof body === 'string' ? body : JSON.stringify(body));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { requests, catalog: await restCatalog('rest', `http://127.0.0.1:${server.address().port}/`, properties) };
}

test("the server's prefix, the bearer token and extra headers go with every request", async () => {
  const properties = { token: 'secret', warehouse: 'my lake', 'header.X-Tenant': '7' };
  const { catalog, requests } = await serve(() => [200, TABLE], properties, { overrides: { prefix: 'ws/42' } });
  await catalog.loadTable(NAME);
  expect(requests.map(({ line }) => line)).toEqual([
    'GET /v1/config?warehouse=my%20lake',
    'GET /v1/ws/42/namespaces/a%1Fb%20c/tables/t%2F1',
  ]);
  for (const { headers } of requests)
    expect(headers).toMatchObject({ authorization: 'Bearer secret', 'x-tenant': '7' });
});

test("the server's configuration may move the catalog and add headers", async () => {
  const config = {
    defaults: { 'header.X-Tenant': '7' },
    get overrides() {
      return { uri: `http://127.0.0.1:${server.address().port}/moved` };
    },
  };
  const { catalog, requests } = await serve(() => [200, TABLE], {}, config);
  await catalog.loadTable(NAME);
  expect(requests[1]).toMatchObject({ line: expect.stringContaining('GET /moved/v1/'), headers: { 'x-tenant': '7' } });
});

test("a commit is sent with the table's own token, and with the catalog's if that is turned down", async () => {
  const table = TABLE.replace('{', '{"config": {"token": "narrow"},');
  const answer = ({ headers }) => (headers.authorization === 'Bearer narrow' ? [419, {}] : [200, table]);
  const { catalog, requests } = await serve(answer, { token: 'wide' });
  await catalog.loadTable(NAME);
  await catalog.commit(NAME, [], []);
  expect(requests.slice(2).map(({ headers }) => headers.authorization)).toEqual(['Bearer narrow', 'Bearer wide']);
});

test('a table whose scans only the server may plan is refused', async () => {
  const { catalog } = await serve(() => [200, TABLE.replace('{', '{"config": {"scan-planning-mode": "server"},')]);
  await expect(catalog.loadTable(NAME)).rejects.toThrow('wants to plan the scans');
});

test('an OAuth2 token is fetched, and fetched again when it is turned down', async () => {
  let issued = 0;
  const { catalog, requests } = await serve(
    ({ line, headers }) => {
      if (line === 'POST /v1/oauth/tokens') return [200, { access_token: `t${++issued}`, expires_in: 3600 }];
      return headers.authorization === 'Bearer t2' ? [200, TABLE] : [401, {}];
    },
    { credential: 'id:se:cret', scope: 'all' },
  );
  await catalog.commit(NAME, [], []);
  await catalog.loadTable(NAME);
  expect(issued).toBe(2);
  expect(requests[0].body).toBe('grant_type=client_credentials&client_id=id&client_secret=se%3Acret&scope=all');
});

test('a wrong credential is refused without being shown', async () => {
  const error = await serve(() => [401, { error: 'invalid_client' }], { credential: 'id:hunter2' }).catch(
    (each) => each,
  );
  expect(error).toBeInstanceOf(Refusal);
  expect(error.message).toMatch(/invalid_client/);
  expect(error.message).not.toMatch(/hunter2/);
});

test('lists follow their pages', async () => {
  const pages = {
    '': { namespaces: [['a']], 'next-page-token': 'x y' },
    'x+y': { namespaces: [], 'next-page-token': 'z' },
    z: { namespaces: [['b']], 'next-page-token': null },
  };
  const { catalog } = await serve(({ line }) => [200, pages[line.split('pageToken=')[1]]]);
  expect(await catalog.listNamespaces()).toEqual([['a'], ['b']]);
});

test('a read outlasts a moment of overload', async () => {
  let calls = 0;
  const { catalog } = await serve(() => (++calls < 3 ? [503, ''] : [200, TABLE]));
  expect((await catalog.loadTable(NAME)).metadataLocation).toBe('m');
});

test.each([
  ['409', () => [409, {}], CommitConflict],
  ['403', () => [403, {}], Refusal],
  ['500', () => [500, {}], CommitUnknown],
  ['503', () => [503, '<html>'], CommitUnknown],
  ['a 200 that is cut short', () => [200, TABLE.slice(0, 50)], CommitUnknown],
  ['a dropped connection', (_, response) => void response.destroy(), CommitUnknown],
  ['silence', () => undefined, CommitUnknown],
])('a commit that meets %s is sent once', async (name, answer, kind) => {
  const { catalog, requests } = await serve(answer, name === 'silence' ? { 'rest.timeout-ms': '2000' } : {});
  const requirement = { type: 'assert-ref-snapshot-id', ref: 'main', 'snapshot-id': 6936299145864004987n };
  await expect(catalog.commit(NAME, [requirement], [])).rejects.toThrow(kind);
  expect(requests.slice(1).map(({ body }) => body)).toEqual([
    expect.stringContaining('"snapshot-id":6936299145864004987}'),
  ]);
});
