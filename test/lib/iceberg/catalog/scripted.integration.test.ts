// Stores and the metastore against scripted replies: what the real servers of `make test-interop` cannot be made to do.
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { createServer as createTcpServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { afterEach, expect, test } from '@jest/globals';
import { Refusal } from '../../../../lib/base/errors.js';
import { hiveCatalog } from '../../../../lib/iceberg/catalog/hive/catalog.js';
import * as thrift from '../../../../lib/iceberg/catalog/hive/thrift.js';
import { CommitUnknown } from '../../../../lib/iceberg/format/errors.js';
import { openStorage } from '../../../../lib/iceberg/storage/open.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

const servers = [];
afterEach(() => servers.splice(0).forEach((server) => server.close().closeAllConnections?.()));

async function listen(server) {
  servers.push(server.listen(0, '127.0.0.1'));
  await once(server, 'listening');
  return `127.0.0.1:${server.address().port}`;
}

/** `answer` gives a status, a body and headers. */
async function serve(answer) {
  const server = createServer(async (request, response) => {
    const [status, body = '', headers] = answer(request.url, await text(request));
    response.writeHead(status, headers).end(typeof body === 'string' ? body : JSON.stringify(body));
  });
  return `http://${await listen(server)}`;
}

const thrown = (status, exception) => [status, { RemoteException: { exception, message: 'no' } }];

test('a standby name node is passed over, and only the data node is sent the data', async () => {
  const bodies = [];
  const recording = (name, answer) => serve((url, body) => (bodies.push(`${name} ${body}`.trim()), answer(url)));
  const data = await recording('data', () => [201]);
  const standby = await recording('standby', () => thrown(403, 'StandbyException'));
  const active = await recording('active', (url) => (url.includes('CREATE') ? [307, '', { location: data }] : [200]));
  await openStorage({ 'hdfs.url': `${standby},${active}` }).write('hdfs://lake/a', Buffer.from('rows'));
  expect(bodies).toEqual(['standby', 'active', 'data rows', 'active']);
});

test.each([
  ['3.2.1', 1, 1],
  ['3.1.2', 2, 2],
  ['2.10.0', 1, 2],
])('Hadoop %s is given names with + and %% so that it reads them rightly', async (_release, atNameNode, atDataNode) => {
  const files = new Map();
  const decoded = (url, times) => {
    const path = decodeURIComponent(url.split('?')[0]).replace('/webhdfs/v1', '');
    return times === 1 ? path : decodeURIComponent(path.replaceAll('+', ' '));
  };
  const absent = (path) => [404, { RemoteException: { exception: 'FileNotFoundException', message: path } }];
  const data = await serve((url, body) => {
    const path = decoded(url, atDataNode);
    if (url.includes('op=CREATE')) return (files.set(path, body), [201]);
    return files.has(path) ? [200, files.get(path)] : absent(path);
  });
  const nameNode = await serve((url) => {
    const path = decoded(url, url.includes('op=CREATE') ? 1 : atNameNode);
    if (!url.includes('op=CREATE') && !files.has(path)) return absent(path);
    return [307, '', { location: `${data}/webhdfs/v1${encodeURI(path)}?${url.split('?')[1]}` }];
  });
  const [storage, folder] = [openStorage({ 'hdfs.url': nameNode }), await temporaryFolder()];
  await writeFile(`${folder}/rows`, 'rows');
  await storage.upload('hdfs://lake/at=10%3A00+x/f', `${folder}/rows`).finally(() => removeFolder(folder));
  expect([...files.keys()]).toEqual(['/at=10%3A00+x/f']);
  expect(String(await storage.read('hdfs://lake/at=10%3A00+x/f'))).toBe('rows');
});

test('HDFS that asks for Kerberos is refused as such', async () => {
  const url = await serve(() => [401, '<html>', { 'WWW-Authenticate': 'Negotiate' }]);
  const error = await openStorage({ 'hdfs.url': url })
    .read('hdfs://lake/a')
    .catch((each) => each);
  expect(error).toBeInstanceOf(Refusal);
  expect(error.message).toContain('asks for Kerberos');
});

test('a 404 from something other than WebHDFS is not taken for a missing file', async () => {
  const storage = openStorage({ 'hdfs.url': await serve(() => [404, '<html>']) });
  await expect(storage.size('hdfs://lake/a')).rejects.toThrow('not an answer of WebHDFS');
});

test('a Hadoop that cannot list in pages is listed at once', async () => {
  const FileStatus = ['u', 'v1'].map((pathSuffix) => ({ pathSuffix, type: 'FILE', length: 1, modificationTime: 2 }));
  const url = await serve((path) =>
    path.includes('BATCH') ? thrown(400, 'IllegalArgumentException') : [200, { FileStatuses: { FileStatus } }],
  );
  const files = [];
  for await (const file of openStorage({ 'hdfs.url': url }).list('hdfs://lake/v')) files.push(file);
  expect(files).toEqual([{ location: 'hdfs://lake/v1', size: 1, modifiedMs: 2 }]);
});

test("S3's conflict between two conditional writes is tried again", async () => {
  const statuses = [409, 200];
  const endpoint = await serve(() => [
    statuses.shift(),
    '<Error><Code>ConditionalRequestConflict</Code></Error>'.repeat(statuses.length),
  ]);
  const storage = openStorage({ 's3.endpoint': endpoint, 's3.access-key-id': 'a', 's3.secret-access-key': 'b' });
  expect([await storage.createIfAbsent('s3://bucket/a', Buffer.of(1)), statuses]).toEqual([true, []]);
});

/** A metastore from before Hive 2.3, with one database. `methods` give the fields of a result, or nothing to hang up. */
async function serveMetastore(folder, methods) {
  const calls = [];
  let entry;
  const known = {
    set_ugi: () => ({}),
    get_database: () => ({ 0: thrift.struct({ 3: thrift.text(folder) }) }),
    create_table: (args) => ((entry = args[1]), {}),
    get_table: () => (entry ? { 0: entry } : { 2: thrift.struct({}) }),
    get_all_tables: () => ({ 0: thrift.list('text', [thrift.text('t')]) }),
    get_table_objects_by_name: () => ({ 0: thrift.list('struct', [entry]) }),
    lock: () => ({ 0: thrift.struct({ 1: thrift.i32(7), 2: thrift.i32(1) }) }),
    heartbeat: () => ({}),
    unlock: () => ({}),
    ...methods,
  };
  const server = createTcpServer((socket) =>
    socket
      .on('error', () => undefined)
      .on('data', (bytes) => {
        const method = bytes.toString('utf8', 8, 8 + bytes.readInt32BE(4));
        calls.push(method);
        const fields = known[method] ? known[method](thrift.decodeAnswer(bytes).fields) : { 2: thrift.i32(1) };
        if (fields) socket.write(thrift.encodeCall(method, fields).fill(known[method] ? 2 : 3, 3, 4));
        else socket.destroy();
      }),
  );
  return { calls, catalog: hiveCatalog('hive', `thrift://${await listen(server)}`, {}) };
}

const NAME = { namespace: ['db'], name: 't' };

test('an old metastore is read with the calls that it has', async () => {
  const folder = await temporaryFolder();
  const { catalog, calls } = await serveMetastore(folder);
  const { metadataLocation } = await catalog.createTable(NAME, definitionOf('id int'));
  expect(calls.filter((call) => /lock|create/.test(call))).toEqual(['lock', 'create_table', 'unlock']);
  expect((await catalog.loadTable(NAME)).metadataLocation).toBe(metadataLocation);
  expect(await catalog.listTables(['db'])).toEqual([NAME]);
  await removeFolder(folder);
});

test('a change of columns that the metastore forbids is refused with its setting, and unlocks', async () => {
  const folder = await temporaryFolder();
  const complaint = thrift.text('The following columns have types incompatible with the existing columns');
  const { catalog, calls } = await serveMetastore(folder, {
    alter_table_with_environment_context: () => ({ 1: thrift.struct({ 1: complaint }) }),
  });
  await catalog.createTable(NAME, definitionOf('id int'));
  await expect(catalog.commit(NAME, [], [])).rejects.toThrow('disallow.incompatible.col.type.changes=false');
  expect(calls.at(-1)).toBe('unlock');
  await removeFolder(folder);
});

test('a change that the metastore may still be applying keeps its lock and its metadata file', async () => {
  const folder = await temporaryFolder();
  const { catalog, calls } = await serveMetastore(folder, { create_table: () => undefined });
  await expect(catalog.createTable(NAME, definitionOf('id int'))).rejects.toThrow(CommitUnknown);
  expect(calls).not.toContain('unlock');
  const { value } = await openStorage().list(`${folder}/`).next();
  expect(value.location).toMatch(/\.metadata\.json$/);
  await removeFolder(folder);
});
