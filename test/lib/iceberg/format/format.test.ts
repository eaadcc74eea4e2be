import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { parseJson, stringifyJson } from '../../../../lib/iceberg/format/json.js';
import { decodeManifestList, encodeManifestList } from '../../../../lib/iceberg/format/manifest-list.js';
import { decodeManifest, encodeManifest } from '../../../../lib/iceberg/format/manifest.js';
import { parseMetadata, serializeMetadata } from '../../../../lib/iceberg/format/metadata-json.js';
import { currentSchema, currentSpec, snapshotOfRef } from '../../../../lib/iceberg/format/metadata.js';
import { partitionPath } from '../../../../lib/iceberg/format/partition.js';
import { bucketHash, transformer } from '../../../../lib/iceberg/format/transforms.js';
import { applyUpdates, newTableMetadata } from '../../../../lib/iceberg/format/updates.js';
import { formatValue, parseValue } from '../../../../lib/iceberg/format/value-text.js';
import { compareValues, deserializeValue, serializeValue } from '../../../../lib/iceberg/format/values.js';
import { TYPES } from '../../../support/iceberg/arbitraries.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

// The spec's appendix B.
test.each([
  ['int', '34', 2017239379],
  ['long', '34', 2017239379],
  ['decimal(4,2)', '14.20', -500754589],
  ['date', '2017-11-16', -653330422],
  ['time', '22:31:08', -662762989],
  ['timestamp', '2017-11-16T22:31:08.000001', -1207196810],
  ['timestamptz', '2017-11-16T14:31:08-08:00', -2047944441],
  ['timestamp_ns', '2017-11-16T22:31:08.000001001', -1207196810],
  ['string', 'iceberg', 1210000089],
  ['uuid', 'f79c3e09-677c-4bbd-a479-3f349cb785e7', 1488055340],
  ['fixed[4]', '00010203', -188683207],
])('the %s %s hashes to %i', (type, text, hash) => expect(bucketHash(type, parseValue(type, text))).toBe(hash));

test.each([
  ...['hour', 'day', 'month', 'year'].map((unit) => [unit, 'timestamp', '1969-12-31 23:59:59', -1]),
  ['day', 'timestamptz', '2024-01-01 01:30+05:30', 19722],
  ['month', 'date', '0044-03-15 BC', (-43 - 1970) * 12 + 2],
  ['bucket[16]', 'decimal(5,2)', '-1.28', 13],
  ['truncate[10]', 'int', '-1', -10],
  ['truncate[10]', 'long', '-12', -20n],
  ['truncate[50]', 'decimal(4,2)', '10.65', 1050n],
  ['truncate[2]', 'string', '😀é😀', '😀é'],
  ['void', 'int', '1', null],
])('%s of the %s %s is %s', (transform, type, text, expected) =>
  expect(transformer(transform, type)(parseValue(type, text))).toBe(expected),
);

test.each(Object.entries(TYPES))('values of %s survive their bytes and their text', (type, { values }) => {
  for (const value of values.map((text) => parseValue(type, text))) {
    expect(value).toBeDefined();
    expect(deserializeValue(type, serializeValue(type, value))).toEqual(value);
    expect(parseValue(type, formatValue(type, value))).toEqual(value);
  }
});

test('strings are ordered as their UTF-8 bytes', () => {
  const strings = [...TYPES.string.values, '😁', '\ud7ff', '\ue000'];
  expect(strings.toSorted(compareValues)).toEqual(
    strings.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b))),
  );
});

test('partition paths are for people, and escaped', () => {
  const definition = definitionOf('"da#a" string, a timestamp, b timestamp, n int', {
    partitionBy: '"da#a",month(a),hour(b),n',
  });
  expect(partitionPath(currentSpec(newTableMetadata(definition, '/t')), ['x y/', -1, -1, null])).toBe(
    'da%23a=x+y%2F/a_month=1969-12/b_hour=1969-12-31-23/n=null',
  );
});

describe('table metadata', () => {
  const ID = 6936299145864004987n;
  const oldest = {
    'format-version': 1,
    location: '/t',
    'last-updated-ms': 1,
    'last-column-id': 1,
    schema: { type: 'struct', fields: [{ id: 1, name: 'a', required: false, type: 'int' }] },
    'partition-spec': [{ name: 'a', transform: 'identity', 'source-id': 1 }],
  };
  const snapshots = [{ 'snapshot-id': ID, 'timestamp-ms': 1, manifests: [], 'x-note': 1 }];
  const bytesOf = (changes) => Buffer.from(stringifyJson({ ...oldest, ...changes }));
  const parse = (changes) => parseMetadata(bytesOf(changes), 'm.json');

  test.each([-1, null, undefined])('a current-snapshot-id of %s is an empty table', (id) =>
    expect(snapshotOfRef(parse({ 'current-snapshot-id': id }))).toBeUndefined(),
  );

  test('the oldest layout reads, gzipped too, with partition ids by position', () => {
    const metadata = parseMetadata(gzipSync(bytesOf({ 'current-snapshot-id': ID, snapshots })), 'm.json');
    expect([snapshotOfRef(metadata)['snapshot-id'], currentSpec(metadata).fields[0]['field-id']]).toEqual([ID, 1000]);
  });

  test('a commit keeps 64-bit ids and the keys that it does not know', () => {
    const statistics = [{ 'snapshot-id': ID, 'statistics-path': 's' }];
    const base = parse({ 'current-snapshot-id': ID, snapshots, statistics });
    const next = applyUpdates(base, [{ action: 'set-properties', updates: { a: 'b' } }], 'v1.json');
    const json = parseJson(String(serializeMetadata(next)));
    expect(json).toMatchObject({
      ...oldest,
      'last-updated-ms': expect.any(Number),
      'current-snapshot-id': ID,
      snapshots,
      statistics,
    });
    expect(json['metadata-log']).toEqual([{ 'metadata-file': 'v1.json', 'timestamp-ms': 1 }]);
  });

  test.each([
    [bytesOf({ 'format-version': 4 }), 'm.json has Iceberg format version 4'],
    [bytesOf({ location: undefined }), 'm.json is not valid Iceberg table metadata: location'],
    [bytesOf({}).subarray(0, 60), 'm.json is not valid Iceberg table metadata'],
    [Buffer.from('[]'), 'it has no format-version'],
  ])('bad metadata is refused by name (%#)', (bytes, message) =>
    expect(() => parseMetadata(bytes, 'm.json')).toThrow(message),
  );
});

test.each([1, 2])('a manifest of version %i keeps its entries, and new ones inherit their numbers', (version) => {
  const metadata = newTableMetadata(definitionOf('"1 a" long', { partitionBy: '"1 a"' }), '/t');
  const layout = { version, schema: currentSchema(metadata), spec: currentSpec(metadata) };
  const file = {
    ...{
      content: 'data',
      path: 'f',
      format: 'PARQUET',
      specId: 0,
      partition: [2n ** 63n - 1n],
      recordCount: 2,
      sizeInBytes: 2 ** 40,
    },
    ...{ nullCounts: new Map([[1, 0]]), lowerBounds: new Map([[1, Buffer.of(1)]]), splitOffsets: [4] },
  };
  const snapshot = { 'snapshot-id': 6936299145864004987n, 'sequence-number': version > 1 ? 7 : 0 };
  const entries = [
    { status: 'added', snapshotId: version > 1 ? undefined : snapshot['snapshot-id'], file },
    { status: 'existing', snapshotId: 5n, sequenceNumber: version > 1 ? 3 : 0, file },
  ];
  const { bytes, manifest } = encodeManifest('m', layout, entries);
  const [listed] = decodeManifestList(encodeManifestList(version, snapshot, [manifest]), 'list');
  expect(listed).toMatchObject({ addedFiles: 1, existingRows: 2, minSequenceNumber: entries[1].sequenceNumber });
  expect([...decodeManifest(bytes, listed, layout.spec)]).toMatchObject([
    { status: 'added', snapshotId: snapshot['snapshot-id'], sequenceNumber: snapshot['sequence-number'], file },
    entries[1],
  ]);
});
