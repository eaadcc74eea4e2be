// A lake whose credentials run out. MinIO's STS issues them and MinIO checks them, but it gives none for less than
// 15 minutes, so a gate in front of it turns them down sooner. A scripted REST catalog hands them out.
import { once } from 'node:events';
import { createServer, request as httpRequest } from 'node:http';
import { text } from 'node:stream/consumers';
import { fromTemporaryCredentials } from '@aws-sdk/credential-providers';
import { hadoopCatalog } from '../../../lib/iceberg/catalog/hadoop.js';
import { parseJson } from '../../../lib/iceberg/format/json.js';
import { serializeMetadata } from '../../../lib/iceberg/format/metadata-json.js';

async function listen(handle) {
  const server = createServer(handle).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close().closeAllConnections() };
}

/** Passes requests on to MinIO, but answers as AWS does to a session token that is past its time in `ends`. */
async function startGate(s3) {
  const gate = {
    ends: new Map(),
    /** Every request that came, with `isExpired`. */
    requests: [],
    /** A request that was let in waits for this. */
    onRequest: undefined,
  };
  const server = await listen(async (request, response) => {
    const { method, url, headers } = request;
    const isExpired = Date.now() >= gate.ends.get(headers['x-amz-security-token']);
    const seen = { line: `${method} ${url}`, headers, isExpired };
    gate.requests.push(seen);
    if (isExpired) {
      await once(request.resume(), 'end');
      return response.writeHead(400).end('<Error><Code>ExpiredToken</Code><Message>Expired.</Message></Error>');
    }
    await gate.onRequest?.(seen);
    const passed = httpRequest(s3.properties['s3.endpoint'] + url, { method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    request.pipe(passed.on('error', () => response.destroy()));
  });
  const expireAll = () => gate.ends.forEach((_, token) => gate.ends.set(token, 0));
  return Object.assign(gate, server, { expireAll });
}

/** Credentials that MinIO accepts for the files under `prefix` alone. */
function assumeRole({ properties }, prefix) {
  const path = prefix.replace('s3://', '');
  const Statement = [
    { Effect: 'Allow', Action: ['s3:*'], Resource: [`arn:aws:s3:::${path}*`] },
    { Effect: 'Allow', Action: ['s3:ListBucket'], Resource: [`arn:aws:s3:::${path.split('/')[0]}`] },
  ];
  return fromTemporaryCredentials({
    masterCredentials: {
      accessKeyId: properties['s3.access-key-id'],
      secretAccessKey: properties['s3.secret-access-key'],
    },
    clientConfig: { endpoint: properties['s3.endpoint'], region: 'us-east-1' },
    params: {
      RoleArn: 'arn:minio:iam:::role/vended',
      DurationSeconds: 900,
      Policy: JSON.stringify({ Version: '2012-10-17', Statement }),
    },
  })();
}

const USUAL = {
  lifetimeMs: 600_000,
  /** Whether the catalog says when they end. */
  announces: true,
  /** `config`, `storage-credentials`, or `endpoint`, which is `config` with a route that gives new ones. */
  shape: 'storage-credentials',
  /** What is handed out for a table at `location`, and what each is good for. */
  prefixesOf: (location) => [location],
  scopeOf: (prefix) => prefix,
  /** An HTTP status to answer everything with. */
  failure: undefined,
};

/** It loads and commits the tables of `tables`, which is a catalog with MinIO's own keys. Change `script` at will. */
export async function startVendingCatalog(s3) {
  const gate = await startGate(s3);
  const tables = hadoopCatalog('behind', `${s3.root}/vended`, s3.properties);
  const script = { ...USUAL };
  const calls = [];
  const secrets = [];

  async function grantFor(prefix) {
    const { accessKeyId, secretAccessKey, sessionToken } = await assumeRole(s3, script.scopeOf(prefix));
    const end = Date.now() + script.lifetimeMs;
    gate.ends.set(sessionToken, end);
    secrets.push(secretAccessKey, sessionToken);
    const config = {
      's3.access-key-id': accessKeyId,
      's3.secret-access-key': secretAccessKey,
      's3.session-token': sessionToken,
      ...(script.announces && { 's3.session-token-expires-at-ms': String(end) }),
    };
    return { prefix, config };
  }

  async function answer({ method, url }, body) {
    const [, namespace, table, isRenewal] = /namespaces\/(\w+)\/tables\/(\w+)(\/credentials)?/.exec(url) ?? [];
    if (!table) return { defaults: { 's3.endpoint': gate.url } };
    calls.push(`${method} ${url}`);
    if (script.failure) throw new Error('Not now');
    const name = { namespace: [namespace], name: table };
    const change = method === 'POST' && parseJson(body);
    const loaded = await (change ? tables.commit(name, change.requirements, change.updates) : tables.loadTable(name));
    const result = { 'metadata-location': loaded.metadataLocation, metadata: loaded.metadata };
    if (change) return result;
    const grants = await Promise.all(script.prefixesOf(loaded.metadata.location).map(grantFor));
    if (isRenewal) return { 'storage-credentials': grants };
    if (script.shape === 'storage-credentials') return { ...result, 'storage-credentials': grants };
    const route = { 'client.refresh-credentials-endpoint': `v1/namespaces/${namespace}/tables/${table}/credentials` };
    return { ...result, config: { ...grants[0].config, ...(script.shape === 'endpoint' && route) } };
  }

  /** MinIO's STS, but for the end that it names. */
  const sts = await listen(async (request, response) => {
    calls.push(await text(request));
    const { config } = await grantFor(`${s3.root}/`);
    const fields = {
      AccessKeyId: config['s3.access-key-id'],
      SecretAccessKey: config['s3.secret-access-key'],
      SessionToken: config['s3.session-token'],
      Expiration: new Date(Number(config['s3.session-token-expires-at-ms'])).toISOString(),
    };
    const tag = ([name, content]) => `<${name}>${content}</${name}>`;
    const credentials = tag(['Credentials', Object.entries(fields).map(tag).join('')]);
    response.end(tag(['AssumeRoleResponse', tag(['AssumeRoleResult', credentials])]));
  });

  const server = await listen(async (request, response) => {
    try {
      const { metadata, ...rest } = await answer(request, await text(request));
      const json = JSON.stringify(rest);
      response.end(metadata ? `{"metadata": ${serializeMetadata(metadata)}, ${json.slice(1)}` : json);
    } catch ({ message }) {
      response.writeHead(script.failure ?? 500).end(JSON.stringify({ error: { message } }));
    }
  });

  return {
    url: server.url,
    stsUrl: sts.url,
    gate,
    tables,
    calls,
    secrets,
    script,
    reset(changes = {}) {
      Object.assign(script, USUAL, changes);
      gate.onRequest = undefined;
      gate.requests.length = calls.length = 0;
    },
    stop: () => [server, sts, gate].forEach((each) => each.stop()),
  };
}
