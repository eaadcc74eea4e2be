// The REST client against scripted replies: what a real server cannot be made to do on demand.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterEach, describe, expect, test } from '@jest/globals';
import aws4 from 'aws4';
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

const basic = (pair) => `Basic ${Buffer.from(pair).toString('base64')}`;

test.each(['auth', 'rest.auth'])('a user and password under %s go with every request', async (prefix) => {
  const login = { type: 'basic', 'basic.username': 'etl', 'basic.password': 'hün:ter2' };
  const properties = Object.fromEntries(Object.entries(login).map(([key, value]) => [`${prefix}.${key}`, value]));
  const quoting = ({ headers }) => [403, { error: { message: `no: ${headers.authorization}, hün:ter2` } }];
  const { catalog, requests } = await serve(quoting, properties);
  await expect(catalog.loadTable(NAME)).rejects.toThrow(
    'could not load a.b c.t/1 (HTTP 403: no: Basic [hidden], [hidden]). ggflow called it as the user etl.',
  );
  expect(requests.map(({ headers }) => headers.authorization)).toEqual(Array(2).fill(basic('etl:hün:ter2')));
});

test.each([
  [{}, 1],
  [{ 'auth.oauth2.refresh_margin': '60' }, 2],
])("PyIceberg's oauth2 block with %j signs in by a header, and keeps the token for its life", async (more, signIns) => {
  const properties = {
    'auth.type': 'oauth2',
    'auth.oauth2.client_id': 'etl',
    'auth.oauth2.client_secret': 'hunter2',
    'auth.oauth2.scope': 'a b',
    'auth.oauth2.expires_in': '60',
    get 'auth.oauth2.token_url'() {
      return `http://127.0.0.1:${server.address().port}/idp`;
    },
  };
  const answer = ({ line, headers }) =>
    line === 'POST /idp' ? [200, { access_token: 'granted' }] : [403, { error: { message: headers.authorization } }];
  const { catalog, requests } = await serve(answer, Object.assign(properties, more));
  await expect(catalog.loadTable(NAME)).rejects.toThrow('Bearer [hidden]). ggflow called it as the OAuth2 client etl.');
  expect(requests[0]).toMatchObject({
    headers: { authorization: basic('etl:hunter2') },
    body: 'grant_type=client_credentials&scope=a+b',
  });
  expect(requests.filter(({ line }) => line === 'POST /idp')).toHaveLength(signIns);
  expect(requests.at(-1).headers.authorization).toBe('Bearer granted');
});

describe('SigV4, as checked by aws4, which shares no code with the AWS SDK', () => {
  const KEYS = { accessKeyId: 'AKIDETL', secretAccessKey: 'se/cr+et', sessionToken: 'ses/sion+token=' };
  const keysAs = (prefix) => ({
    [`${prefix}.access-key-id`]: KEYS.accessKeyId,
    [`${prefix}.secret-access-key`]: KEYS.secretAccessKey,
    [`${prefix}.session-token`]: KEYS.sessionToken,
  });
  const PYICEBERG = { 'rest.sigv4-enabled': 'True', 'client.region': 'eu-north-1', ...keysAs('client') };
  const JAVA = { 'rest.auth.type': 'sigv4', 'rest.signing-region': 'eu-north-1', ...keysAs('rest') };

  /** Signs the request again, from what arrived. */
  function expectSigned({ line, headers, body }, service) {
    const [method, path] = line.split(' ');
    const names = /SignedHeaders=([^,]+)/.exec(headers.authorization)[1].split(';');
    expect(names).toEqual(expect.arrayContaining(['host', 'x-amz-date', 'x-amz-security-token']));
    expect(headers['x-amz-content-sha256']).toBe(createHash('sha256').update(body).digest('hex'));
    const signed = Object.fromEntries(names.map((name) => [name, headers[name]]));
    const request = { method, path, body, service, region: 'eu-north-1', headers: signed, doNotModifyHeaders: true };
    const signer = Object.assign(new aws4.RequestSigner(request, KEYS), { datetime: headers['x-amz-date'] });
    expect(headers.authorization).toBe(signer.authHeader());
  }

  test.each([
    ["PyIceberg's keys", 'execute-api', PYICEBERG],
    ["Java's keys", 's3tables', { ...JAVA, 'rest.signing-name': 's3tables', 'header.X-Note': 'two  spaces' }],
  ])('every kind of request is signed under %s', async (_name, service, keys) => {
    const warehouse = 'arn:aws:s3tables:eu-north-1:1:bucket/lake';
    const name = { namespace: ['größe', "a b+(c)*'"], name: 't/1~%' };
    const answer = ({ line }) => {
      if (!line.includes('pageToken')) return [200, TABLE];
      return [200, { 'next-page-token': line.endsWith('pageToken=') ? 'x y+/=*' : null }];
    };
    const config = { overrides: { prefix: encodeURIComponent(warehouse) } };
    const { catalog, requests } = await serve(answer, { ...keys, warehouse }, config);
    await catalog.listNamespaces(name.namespace);
    await catalog.createTable(name, definitionOf('id int'));
    await catalog.loadTable(name);
    await catalog.commit(name, [], [{ action: 'set-properties', updates: { note: 'é😀' } }]);
    await catalog.dropTable(name);
    expect(requests).toHaveLength(7);
    for (const request of requests) expectSigned(request, service);
    expect(requests[2].line).toContain('pageToken=x%20y%2B');
  });

  test.each([
    ['Bearer mine', { token: 'mine' }],
    [
      basic('a:b'),
      {
        'rest.auth.sigv4.delegate-auth-type': 'basic',
        'rest.auth.basic.username': 'a',
        'rest.auth.basic.password': 'b',
      },
    ],
  ])('the login %s makes way for the signature, and is signed too', async (header, login) => {
    const { requests } = await serve(() => [], { ...JAVA, ...login });
    expect(requests[0].headers['original-authorization']).toBe(header);
    expect(requests[0].headers.authorization).toContain('original-authorization');
    expectSigned(requests[0], 'execute-api');
  });

  test('a refusal names the key, and leaves out the tokens that AWS quotes', async () => {
    const quoting = ({ headers }) => [
      403,
      { message: `It should have been ${headers['original-authorization']} ${headers['x-amz-security-token']}` },
    ];
    const { catalog } = await serve(quoting, { ...PYICEBERG, token: 'mine', 'rest.signing-name': 'glue' });
    await expect(catalog.loadTable(NAME)).rejects.toThrow(
      'It should have been Bearer [hidden] [hidden]). ggflow called it as the bearer of its token and ' +
        'the access key AKIDETL, signing for glue in eu-north-1.',
    );
  });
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
