import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { formatTableName, parseTableName } from '../../../../lib/iceberg/catalog/catalog.js';
import { resolveCatalogChoice } from '../../../../lib/iceberg/catalog/choice.js';
import { catalogProperties, openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';

let folder;
beforeAll(async () => {
  folder = await temporaryFolder();
  Object.assign(process.env, { GGFLOW_CONFIG: join(folder, 'config.yaml'), GGFLOW_CATALOG: '', GGFLOW_WAREHOUSE: '' });
});
afterAll(() => removeFolder(folder));

async function configured(text, choice = {}) {
  await writeFile(process.env.GGFLOW_CONFIG, text);
  return catalogProperties(choice);
}

const CONFIG = `catalog:
  lake:
    uri: postgresql://db/iceberg
    password: 00123
    s3:
      endpoint: http://minio:9000
`;

test.each([
  ['plain', CONFIG],
  ['from Windows', `\ufeff${CONFIG.replaceAll('\n', '\r\n')}`],
  ['in UTF-16', Buffer.from(`\ufeff${CONFIG}`, 'utf16le')],
])('the only catalog of a file (%s) is the default, and its values stay text', async (_name, text) => {
  expect(await configured(text, { warehouse: 's3://b' })).toEqual({
    label: 'lake',
    properties: {
      'catalog-name': 'lake',
      uri: 'postgresql://db/iceberg',
      password: '00123',
      's3.endpoint': 'http://minio:9000',
      warehouse: 's3://b',
    },
  });
});

test.each([
  [CONFIG, { catalog: 'pond' }, 'no catalog named "pond"'],
  ['', {}, 'No catalog was named'],
  ['catalog:\n  a:\n    token: hunter2: x\n', {}, 'at line 3: a value holds a colon and a space'],
  ['catalog:\n  a:\n\ttoken: hunter2\n', {}, 'at line 3: it is indented with a tab'],
  ['catalog:\n  a:\n    token: a\n    token: hunter2\n', {}, 'at line 4: this key was given before'],
  ['catalog:\n  a:\n    token: @hunter2\n', {}, 'at line 3: a value starts with a character that YAML reserves'],
  ['catalog:\n  a:\n    token: !hunter2\n', {}, 'at line 3: a value starts with !'],
  ['catalog:\n  a:\n    uri: /a\ns3.anonymous: hunter2\n', {}, 'not support s3.anonymous in the top level'],
  ['catalog:\n  a:\n    token: *hunter2\n', {}, 'at line 3: a value starts with *'],
  ['catalog:\n  a: hunter2\n', {}, 'wrong at catalog.a'],
  ['catalog:\n  a:\n    uri: https://me:hunter2@host\n', {}, 'holds a password'],
])('a bad file or name is refused without showing a secret (%#)', async (text, choice, message) => {
  const error = await configured(text, choice).catch((each) => each);
  expect(error.message).toContain(message);
  expect(error.message).not.toContain('hunter2');
});

test.each([
  'postgresql://me:pw@db/x',
  'postgresql://me:p@w/x@db/x',
  'postgresql://me:12/pw@db/x',
  'postgresql://me@corp:pw@db/x',
  'jdbc:postgresql://db/x?user=me&password=pw',
  'https://host/api?access_token=pw',
  's3://key:pw@bucket/path',
])('%s is refused for its password', (catalog) =>
  expect(resolveCatalogChoice({ catalog })).rejects.toThrow('holds a password'),
);

test.each(['postgresql://me@db:5432/x', 'http://[::1]:8181/api', 'file:///data/a:b@c', 's3://bucket/a:b@c'])(
  '%s holds none',
  async (catalog) => expect(await resolveCatalogChoice({ catalog })).toEqual({ catalog }),
);

test('a relative folder becomes absolute, and an unknown scheme is named', async () => {
  expect((await resolveCatalogChoice({ catalog: './lake' })).catalog).toBe(`file://${process.cwd()}/lake`);
  await expect(openCatalog({ catalog: 'gs://bucket' })).rejects.toThrow('Catalogs at gs:// are not supported');
});

test.each([
  ['hive.HiveCatalog', 'uri: thrift://a:9083,thrift://b'],
  ['jdbc.JdbcCatalog', 'uri: jdbc:postgresql://db/iceberg'],
  ['hadoop.HadoopCatalog', 'warehouse: hdfs://lake/warehouse'],
])('the class %s is one of our catalogs', async (name, place) => {
  await configured(`catalog:\n  lake:\n    catalog-impl: org.apache.iceberg.${name}\n    ${place}\n`);
  expect((await openCatalog({})).label).toBe('lake');
});

test.each([
  ['aws.glue.GlueCatalog', 'The catalog class "org.apache.iceberg.aws.glue.GlueCatalog" is not supported'],
  ['hive.HiveCatalog', 'has the URL of a hadoop catalog'],
])('the class %s is refused beside a warehouse alone', async (name, message) => {
  await configured(`catalog:\n  lake:\n    catalog-impl: org.apache.iceberg.${name}\n    warehouse: s3://lake\n`);
  await expect(openCatalog({})).rejects.toThrow(message);
});

const opened = async (keys, warn) => {
  await configured(`catalog:\n  lake:\n${keys.map((key) => `    ${key}\n`).join('')}`);
  return openCatalog({}, warn);
};

test.each([
  ['client.assume-role.arn: hunter2', 'does not support client.assume-role.arn in the catalog lake'],
  ['client.access-key-id: hunter2', 'no value for client.secret-access-key'],
  ['s3.anonymous: hunter2', 's3.anonymous must be true or false'],
  ['s3: {anonymous: true, role-arn: hunter2}', 'both s3.anonymous and s3.role-arn'],
  ['s3.profile-name: ""', 'no value for s3.profile-name'],
  ['s3: {sse: {type: hunter2}}', 's3.sse.type must be'],
  ['s3: {sse: {type: custom, key: hunter2}}', 's3.sse.key must be a key of 256 bits'],
  ['s3.sse.key: hunter2', 'no type that uses one'],
  ['s3: {sse.type: kms, server-side-encryption: AES256}', 'disagree'],
  ['s3.remote-signing-enabled: true', 's3.remote-signing-enabled'],
  ['s3.acces-key-id: hunter2', 's3.acces-key-id'],
  ['auth: {type: basic, basic: {password: hunter2}}', 'auth.type, auth.basic.password'],
  ['ssl.cabundle: /ca', 'ssl.cabundle'],
  ['rest.sigv4-enabled: true', 'rest.sigv4-enabled'],
  ['hive.kerberos-authentication: true', 'hive.kerberos-authentication'],
  ['kerberos.password: hunter2', 'does not support kerberos.password'],
  ['kerberos.keytab: hunter2.keytab', 'kerberos.keytab needs a path that starts with /'],
  ['kerberos: {keytab: /a, ticket-cache: /b}', 'Both a keytab and a ticket cache'],
  ['kerberos.principal: ""', 'kerberos.principal has no value'],
  ['kerberos.keytab: /a\n    hdfs.user: hunter2', 'hdfs.user cannot change that'],
  ['token: hunter2', 'does not support token'],
  ['s3.access-key-id: hunter2', 'no value for s3.secret-access-key'],
  ['s3.session-token: hunter2', 'no value for s3.access-key-id'],
  ['type: glue', 'The catalog type "glue" is not supported'],
  ['type: rest', 'has the URL of a hadoop catalog'],
])('the key %s is refused by name', async (key, message) => {
  const error = await opened(['warehouse: s3://lake', key]).catch((each) => each);
  expect(error.message).toContain(message);
  expect(error.message).not.toContain('hunter2');
});

test.each([
  ['auth: {type: google}', 'auth.type google, which is not supported'],
  ['auth: {type: custom, impl: hunter2}', 'does not support auth.impl'],
  ['auth: {type: basic, basic: {password: hunter2}}', 'no value for auth.basic.username'],
  ['auth: {basic: {username: me, password: hunter2}}', 'would not sign in with auth.basic.username'],
  ['auth: {type: noop}\n    token: hunter2', 'would not sign in with token'],
  ['auth: {type: oauth2, oauth2: {client_id: me, client_secret: hunter2}}', 'no value for auth.oauth2.token_url'],
  ['rest.signing-name: glue', 'Set rest.sigv4-enabled'],
  ['rest.sigv4-enabled: hunter2', 'must be true or false'],
])('a REST catalog with %s is refused before it is called', async (key, message) => {
  const error = await opened(['uri: http://127.0.0.1:1', key]).catch((each) => each);
  expect(error.message).toContain(message);
  expect(error.message).not.toContain('hunter2');
});

test('other unknown keys are warned of, and a switch that is off asks for nothing', async () => {
  const warnings = [];
  const keys = ['uri: postgresql://db/a?tcpKeepAlive=true', 'type: sql', 'echo: true', 's3.anonymous: false'];
  await opened(keys, (warning) => warnings.push(warning));
  expect(warnings).toEqual([expect.stringContaining('not know echo in'), expect.stringContaining('tcpKeepAlive')]);
});

test('keys may be shared through a YAML merge', async () => {
  const text = 'catalog:\n  a: &a\n    s3.region: north\n  default:\n    <<: *a\n    uri: /b\n';
  expect((await configured(text)).properties).toMatchObject({ 's3.region': 'north', uri: '/b' });
});

test('a bare path is a local warehouse, except to a Hive Metastore', async () => {
  await configured('catalog:\n  lake:\n    uri: thrift://a\n');
  const warehouseOf = async (catalog) => (await resolveCatalogChoice({ catalog, warehouse: '/w' })).warehouse;
  expect(await Promise.all(['lake', 'thrift://a', 'postgresql://db'].map(warehouseOf))).toEqual([
    '/w',
    '/w',
    'file:///w',
  ]);
});

test('a table name has a namespace, and cannot leave the warehouse', () => {
  expect(parseTableName('a.B."c.""d"')).toEqual({ namespace: ['a', 'B'], name: 'c."d' });
  expect(formatTableName(parseTableName('a."c.""d"'))).toBe('a."c.""d"');
  for (const name of ['t', 'a..t', 'a.t.', 'a."t', 'a.".."', 'a.b/c']) expect(() => parseTableName(name)).toThrow(name);
});
