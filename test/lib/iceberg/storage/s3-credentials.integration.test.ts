// Whose credentials S3 is called with, against MinIO and its STS.
import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { S3 } from '@aws-sdk/client-s3';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { restCatalog } from '../../../../lib/iceberg/catalog/rest.js';
import { openStorage } from '../../../../lib/iceberg/storage/open.js';
import { freshName } from '../../../support/iceberg/catalog-suite.js';
import { removeFolder, startS3, temporaryFolder } from '../../../support/iceberg/services.js';
import { definitionOf } from '../../../support/iceberg/tables.js';
import { startVendingCatalog } from '../../../support/iceberg/vending.js';

const ROWS = Buffer.from('rows');
const LARGE = randomBytes(41 * 2 ** 20);
let folder, s3, lake, gate, admin, keys;

beforeAll(async () => {
  [folder, s3] = await Promise.all([
    temporaryFolder(),
    startS3({ MINIO_KMS_SECRET_KEY: `lake-key:${randomBytes(32).toString('base64')}` }),
  ]);
  lake = await startVendingCatalog(s3);
  gate = lake.gate;
  keys = { accessKeyId: s3.properties['s3.access-key-id'], secretAccessKey: s3.properties['s3.secret-access-key'] };
  admin = new S3({ endpoint: gate.url, region: 'us-east-1', forcePathStyle: true, credentials: keys });
  await writeFile(join(folder, 'large'), LARGE);
  const profile = `aws_access_key_id=${keys.accessKeyId}\naws_secret_access_key=${keys.secretAccessKey}`;
  await writeFile(join(folder, 'credentials'), `[etl]\n${profile}\n`);
  await writeFile(join(folder, 'config'), '[profile etl]\nregion=eu-north-1\n');
  Object.assign(process.env, {
    AWS_SHARED_CREDENTIALS_FILE: join(folder, 'credentials'),
    AWS_CONFIG_FILE: join(folder, 'config'),
    AWS_ENDPOINT_URL_STS: gate.url,
    AWS_ACCESS_KEY_ID: 'machine',
    AWS_SECRET_ACCESS_KEY: 'unknown-to-minio',
    AWS_REGION: '',
    AWS_DEFAULT_REGION: '',
  });
});
afterAll(async () => {
  lake?.stop();
  await Promise.all([removeFolder(folder), s3?.stop()]);
});

describe('vended credentials', () => {
  async function loaded(script, properties = {}) {
    const name = freshName();
    await lake.tables.createTable(name, definitionOf('id int'));
    lake.reset(script);
    const catalog = await restCatalog('lake', lake.url, properties);
    const { storage, metadata } = await catalog.loadTable(name);
    return { catalog, name, storage, root: metadata.location };
  }
  const expired = () => gate.requests.filter(({ isExpired }) => isExpired);

  test.each([
    ['storage-credentials', {}, /\?snapshots=refs$/],
    ['config', {}, /\?snapshots=refs$/],
    ['endpoint', {}, /\/credentials$/],
    ['endpoint', { 'client.refresh-credentials-enabled': 'false' }, /\?snapshots=refs$/],
  ])('in %s with %j are renewed before they end, once for all who wait', async (shape, properties, route) => {
    const { storage, root } = await loaded({ shape, lifetimeMs: 1000 }, properties);
    lake.script.lifetimeMs = 600_000;
    await sleep(1100);
    await Promise.all(range(8).map((at) => storage.write(`${root}/${at}`, ROWS)));
    expect(await storage.read(`${root}/7`)).toEqual(ROWS);
    expect(expired()).toEqual([]);
    expect(lake.calls.slice(1)).toEqual([expect.stringMatching(route)]);
  });

  test('that end unannounced are renewed for every kind of request', async () => {
    const { storage, root } = await loaded({ announces: false });
    const afterExpiry = (step) => (gate.expireAll(), step());
    await afterExpiry(() => storage.write(`${root}/a/b`, ROWS));
    expect(await afterExpiry(() => storage.createIfAbsent(`${root}/c`, ROWS))).toBe(true);
    expect(await afterExpiry(() => storage.size(`${root}/a/b`))).toBe(4);
    expect(await afterExpiry(() => storage.read(`${root}/c`))).toEqual(ROWS);
    expect(await afterExpiry(() => storage.listFolders(`${root}/`))).toEqual(['a', 'metadata']);
    await afterExpiry(() => storage.remove([`${root}/c`]));
    expect(await storage.size(`${root}/c`)).toBeUndefined();
    expect([expired().length, lake.calls.length]).toEqual([6, 7]);
  });

  test('that end between the parts of an upload do not spoil it', async () => {
    const { storage, root } = await loaded({ announces: false, shape: 'endpoint' });
    gate.onRequest = ({ line }) => /partNumber=1&/.test(line) && gate.expireAll();
    await storage.upload(`${root}/large`, join(folder, 'large'));
    expect(expired()).not.toEqual([]);
    expect(gate.requests.filter(({ line }) => /\?uploads/.test(line))).toHaveLength(1);
    expect((await storage.read(`${root}/large`)).equals(LARGE)).toBe(true);
  });

  test("are chosen by the longest prefix of each file, and other files get the catalog's own keys", async () => {
    const prefixesOf = (location) => [location, `${location}/data/`, `${s3.root}/elsewhere/`];
    // MinIO lets the shortest into the metadata alone.
    const scopeOf = (prefix) => (prefix.endsWith('/') ? prefix : `${prefix}/metadata/`);
    const { storage, root } = await loaded({ prefixesOf, scopeOf }, { ...s3.properties, 's3.endpoint': gate.url });
    const places = [`${root}/metadata/a`, `${root.replace('s3:', 's3a:')}/data/a`, `${s3.root}/elsewhere/a`];
    for (const place of [...places, `${s3.root}/other/a`]) await storage.write(place, ROWS);
    const tokens = gate.requests.map(({ headers }) => headers['x-amz-security-token']);
    expect([new Set(tokens).size, tokens[3], lake.calls.length]).toEqual([4, undefined, 1]);
  });

  test('stand alone beside a configured role, and stay with a table through a commit', async () => {
    const { catalog, name, root } = await loaded({}, { 's3.role-arn': 'arn:minio:iam:::role/unused' });
    const { storage } = await catalog.commit(name, [], []);
    await storage.write(`${root}/a`, ROWS);
    expect(gate.requests.map(({ headers }) => gate.ends.has(headers['x-amz-security-token']))).toEqual([true]);
  });

  test('serve to their end while the catalog refuses new ones, and then the error says who was refused', async () => {
    const { storage, root } = await loaded({ lifetimeMs: 5000 }, { token: 'hunter2' });
    lake.script.failure = 403;
    await sleep(2600);
    await storage.write(`${root}/a`, ROWS);
    expect(lake.calls).toHaveLength(2);
    await sleep(2400);
    await expect(storage.read(`${root}/a`)).rejects.toThrow(
      /^Cannot read .* could not be renewed.*HTTP 403.*as the bearer of its token/,
    );
    lake.reset();
    expect(await storage.read(`${root}/a`)).toEqual(ROWS);
  });

  test("that the catalog takes back are not replaced by this machine's identity", async () => {
    const { storage, root } = await loaded({});
    lake.script.prefixesOf = () => [];
    gate.expireAll();
    for (const step of [() => storage.size(`${root}/a`), () => storage.write(`${root}/a`, ROWS)])
      await expect(step()).rejects.toThrow('no longer hands out credentials');
    expect(gate.requests).toHaveLength(1);
  });

  test('that do not allow a write are named, after one renewal', async () => {
    const { storage, root } = await loaded({ scopeOf: (prefix) => `${prefix}/metadata/` });
    await expect(storage.write(`${root}/a`, ROWS)).rejects.toThrow(
      /^Cannot write .* denied \(AccessDenied\) to the access key \w{20}, vended by the catalog lake for \w+\.t\./,
    );
    expect(gate.requests).toHaveLength(2);
  });
});

describe("PyIceberg's keys", () => {
  const open = (properties) => (lake.reset(), openStorage({ 's3.endpoint': gate.url, ...properties }));
  const client = () => ({ 'client.access-key-id': keys.accessKeyId, 'client.secret-access-key': keys.secretAccessKey });
  const signers = () => gate.requests.map(({ headers }) => /Credential=([^,]+)/.exec(headers.authorization)?.[1]);
  const ROLE = 'arn:minio:iam:::role/etl';

  test('client.* serve where s3.* are not set', async () => {
    await open({ ...client(), 'client.region': 'eu-west-3' }).write(`${s3.root}/a`, ROWS);
    expect(signers()).toEqual([expect.stringMatching(/^ggflow\/\d+\/eu-west-3\/s3/)]);
    const both = open({ ...client(), 's3.access-key-id': 'other', 's3.secret-access-key': 'hunter2' });
    await expect(both.read(`${s3.root}/a`)).rejects.toThrow('denied (InvalidAccessKeyId) to the access key other.');
  });

  test("with none, the error names the key that this machine's environment gave", () =>
    expect(open({}).read(`${s3.root}/a`)).rejects.toThrow("machine's AWS identity, whose access key is machine."));

  test.each(['s3', 'client'])('%s.profile-name gives the keys and the region, or else an error', async (prefix) => {
    await open({ [`${prefix}.profile-name`]: 'etl' }).write(`${s3.root}/a`, ROWS);
    expect(signers()).toEqual([expect.stringMatching(/^ggflow\/\d+\/eu-north-1\/s3/)]);
    const missing = open({ [`${prefix}.profile-name`]: 'none' });
    await expect(missing.read(`${s3.root}/a`)).rejects.toThrow('no credentials for the AWS profile none');
    expect(gate.requests).toEqual([]);
  });

  test('s3.role-arn is assumed once for many tables', async () => {
    const properties = { 's3.endpoint': gate.url, ...client(), 's3.role-arn': ROLE };
    await open(properties).write(`${s3.root}/a`, ROWS);
    expect(await openStorage(properties).read(`${s3.root}/a`)).toEqual(ROWS);
    const assumed = expect.stringMatching(/^\w{20}\/.*\/s3\//);
    expect(signers()).toEqual([expect.stringMatching(/^ggflow\/.*\/sts\//), assumed, assumed]);
  });

  test('a role is assumed again when its credentials have ended', async () => {
    const storage = open({ ...client(), 's3.role-arn': ROLE, 's3.role-session-name': 'nightly' });
    lake.script.lifetimeMs = 1500;
    process.env.AWS_ENDPOINT_URL_STS = lake.stsUrl;
    await storage.write(`${s3.root}/a`, ROWS);
    lake.script.lifetimeMs = 600_000;
    await sleep(1500);
    expect(await storage.read(`${s3.root}/a`).finally(() => (process.env.AWS_ENDPOINT_URL_STS = gate.url))).toEqual(
      ROWS,
    );
    expect(lake.calls.at(-1)).toContain('RoleSessionName=nightly');
    const tokens = gate.requests.map(({ headers }) => headers['x-amz-security-token']);
    expect(tokens.at(-1)).not.toBe(tokens[0]);
  });

  test('a role that may not be assumed is named, with who tried', () =>
    expect(open({ 'client.role-arn': ROLE }).read(`${s3.root}/a`)).rejects.toThrow(
      `no credentials for the role ${ROLE}, assumed by this machine's AWS identity`,
    ));

  test('s3.anonymous signs nothing', async () => {
    await open(s3.properties).write(`${s3.root}/public/a`, ROWS);
    const Resource = 'arn:aws:s3:::warehouse/public/*';
    const Statement = [{ Effect: 'Allow', Principal: '*', Action: 's3:GetObject', Resource }];
    await admin.putBucketPolicy({ Bucket: 'warehouse', Policy: JSON.stringify({ Version: '2012-10-17', Statement }) });
    const storage = open({ ...client(), 's3.anonymous': 'True' });
    expect(await storage.read(`${s3.root}/public/a`)).toEqual(ROWS);
    await expect(storage.write(`${s3.root}/public/a`, ROWS)).rejects.toThrow('to an anonymous user');
    expect(signers()).toEqual([undefined, undefined]);
  });

  test.each([
    [{ 's3.sse.type': 's3' }, 'AES256', undefined],
    [{ 's3.sse.type': 'kms', 's3.sse.key': 'lake-key' }, 'aws:kms', 'arn:aws:kms:lake-key'],
    [{ 's3.server-side-encryption': 'aws:kms', 's3.sse-kms-key-id': 'lake-key' }, 'aws:kms', 'arn:aws:kms:lake-key'],
  ])('with %j, every kind of write is encrypted', async (properties, algorithm, key) => {
    const [storage, root] = [open({ ...client(), ...properties }), freshName().namespace[0]];
    await storage.write(`${s3.root}/${root}/a`, ROWS);
    await storage.createIfAbsent(`${s3.root}/${root}/b`, ROWS);
    await storage.upload(`${s3.root}/${root}/c`, join(folder, 'large'));
    for (const name of ['a', 'b', 'c']) {
      const head = await admin.headObject({ Bucket: 'warehouse', Key: `${root}/${name}` });
      expect([head.ServerSideEncryption, head.SSEKMSKeyId]).toEqual([algorithm, key]);
    }
    expect(await storage.read(`${s3.root}/${root}/a`)).toEqual(ROWS);
  });

  // MinIO takes such a key only over TLS, so it turns these requests down.
  test('a key of our own goes with reads and writes', async () => {
    const key = randomBytes(32).toString('base64');
    const [storage, place] = [open({ ...client(), 's3.sse.type': 'custom', 's3.sse.key': key }), `${s3.root}/own`];
    await expect(storage.write(place, ROWS)).rejects.toThrow('secure connection');
    await Promise.allSettled([storage.read(place), storage.size(place), storage.upload(place, join(folder, 'large'))]);
    const sent = gate.requests.map(({ headers }) => headers['x-amz-server-side-encryption-customer-key']);
    expect(sent).toEqual([key, key, key, key]);
  });
});
