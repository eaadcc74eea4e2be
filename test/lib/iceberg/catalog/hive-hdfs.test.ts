import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { serversOf } from '../../../../lib/iceberg/catalog/hive/connection.js';
import { changedEntry, newEntry, parametersOf } from '../../../../lib/iceberg/catalog/hive/table-entry.js';
import * as thrift from '../../../../lib/iceberg/catalog/hive/thrift.js';
import { securityOf } from '../../../../lib/iceberg/catalog/hive/transport.js';
import { newTableMetadata } from '../../../../lib/iceberg/format/updates.js';
import { serversFor, withHdfsAt } from '../../../../lib/iceberg/storage/hdfs-settings.js';
import { hdfsLogin } from '../../../../lib/iceberg/storage/kerberos-settings.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

test('a Thrift message is decoded only once it is whole, and keeps fields of any kind', () => {
  const text = fc.string({ unit: 'grapheme' });
  const { fields } = fc.letrec((tie) => ({
    fields: fc.dictionary(fc.integer({ min: 1, max: 300 }).map(String), tie('value'), {
      maxKeys: 3,
      noNullPrototype: true,
    }),
    value: fc.oneof(
      { maxDepth: 3 },
      fc.integer().map(thrift.i32),
      text.map(thrift.text),
      fc.dictionary(text, text, { maxKeys: 2 }).map(thrift.textMap),
      fc.array(tie('fields'), { maxLength: 2 }).map((items) => thrift.list('struct', items.map(thrift.struct))),
    ),
  }));
  fc.assert(
    fc.property(fields, fc.nat(), (sent, cut) => {
      const bytes = thrift.encodeCall('get_table', sent);
      expect(thrift.decodeAnswer(bytes.subarray(0, cut % bytes.length))).toBeUndefined();
      expect(thrift.decodeAnswer(bytes).fields).toEqual(sent);
    }),
    { seed: 8 },
  );
});

test("a metastore entry has Hive's types, keeps what it does not know, and cannot be repointed by a property", () => {
  const properties = { metadata_location: 'elsewhere', 'gc.enabled': 'false' };
  const columns = 'id long, tags map<uuid, list<struct<at: timestamptz, price: decimal(9,2)>>>';
  const next = newTableMetadata(definitionOf(columns, { properties }), 'hdfs://lake/t');
  const stored = { ...newEntry('db', 't', next, 'me'), 99: thrift.text('newer') };
  const entry = changedEntry(stored, { next, location: 'here', longestParameter: 100 });
  const types = thrift.asList(thrift.asStruct(entry[7])[1]).map((column) => thrift.asText(thrift.asStruct(column)[2]));
  expect(types).toEqual(['bigint', 'map<string,array<struct<at:timestamp,price:decimal(9,2)>>>']);
  expect(thrift.asText(entry[99])).toBe('newer');
  expect(parametersOf(entry)).toMatchObject({ metadata_location: 'here', 'external.table.purge': 'false' });
  expect(parametersOf(entry)['current-schema']).toBeUndefined();
});

test('metastores are listed as in hive.metastore.uris', () => {
  expect(serversOf('thrift://a:1, thrift://[::1]')).toEqual([
    { host: 'a', port: 1 },
    { host: '::1', port: 9083 },
  ]);
  expect(() => serversOf('thrift://a,b:9083')).toThrow('"b:9083" is not');
});

test.each([
  ['hdfs://node:8020/t', {}, ['http://node:9870']],
  ['swebhdfs://node/t', {}, ['https://node:9871']],
  ['webhdfs://node:14000/t', { 'hdfs.url': 'http://other' }, ['http://node:14000']],
  ['hdfs:/t', { 'hdfs.url': 'http://a:1/, https://b/gateway/webhdfs/v1' }, ['http://a:1', 'https://b/gateway']],
  ['hdfs://old:8020/t', { 'hdfs.url': 'http://a:1', 'hdfs.old.url': 'http://b:2' }, ['http://b:2']],
  ['hdfs://lake/t', withHdfsAt('webhdfs://node:14000/t', {}), ['http://node:14000']],
])('%s with %j is served by %j', (location, properties, servers) =>
  expect(serversFor(location, properties)).toEqual(servers.map((server) => `${server}/webhdfs/v1`)),
);

test.each([
  [{}, false, false],
  [{ 'kerberos.keytab': '/etl.keytab' }, true, true],
  [{ 'hive.kerberos-authentication': 'True' }, true, true],
  [{ 'hadoop.rpc.protection': 'privacy' }, true, true],
  [{ 'hdfs.kerberos_ticket': '/cache' }, false, true],
  [{ 'kerberos.keytab': '/etl.keytab', 'hive.metastore.sasl.enabled': 'false' }, false, true],
  [{ 'kerberos.keytab': '/etl.keytab', 'hdfs.kerberos-authentication': 'false' }, true, false],
])('with %j, Kerberos for the metastore is %s, and for HDFS %s', (properties, forHive, forHdfs) =>
  expect([Boolean(securityOf(properties).kerberos), Boolean(hdfsLogin(properties))]).toEqual([forHive, forHdfs]),
);

test('a misspelt switch or level of protection is refused, and not taken for less', () => {
  expect(() => securityOf({ 'hadoop.rpc.protection': 'privcy' })).toThrow('must list some of');
  expect(() => securityOf({ 'hive.metastore.use.SSL': 'ture' })).toThrow('must be true or false');
});

test('an HDFS location with no server, or a malformed address, is refused', () => {
  expect(() => serversFor('hdfs:///t', {})).toThrow('names no name node');
  expect(() => serversFor('hdfs://lake/t', { 'hdfs.url': 'node:9870' })).toThrow('malformed');
});
