import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { openAvro } from '../../../lib/iceberg/format/avro.js';
import { readingSchema } from '../../../lib/iceberg/format/manifest-schemas.js';
import { recordHistory } from '../../support/histories.js';
import { openLake, spreadBy } from '../../support/lake/lake.js';
import { refusal } from '../../support/runs.js';

let lake;
const ROWS = range(30).map((id) => [String(id), String(Math.floor(id / 10)), id % 10 === 9 ? null : `name ${id}.`]);
const MODES = {
  'version 1': { formatVersion: 1 },
  'copy-on-write': { properties: { 'write.delete.mode': 'copy-on-write' } },
  'position deletes': {},
};

const startDelete = (name, where, input) => lake.start('icebergDelete', name, { database: undefined, where, ...input });
const remove = async (...args) => lake.resultOf(await startDelete(...args));

async function filled(label, definition) {
  const name = label.replace(/\W/g, '');
  await lake.create(name, 'lake.people', { partitionBy: 'shelf', ...definition });
  await lake.insert(name, { from: 'lake.people' });
  return name;
}

beforeAll(async () => {
  lake = await openLake();
  await lake.sql(`CREATE TABLE lake.people (id int NOT NULL, shelf int, name text) ${spreadBy('id')}`);
  await lake.sql(
    `INSERT INTO lake.people SELECT i, i / 10, CASE WHEN i % 10 < 9 THEN 'name ' || i || '.' END FROM generate_series(0, 29) i`,
  );
});
afterAll(() => lake.close());

test.each(Object.keys(MODES))(
  'with %s, whole files go unread, other rows by the mode, and each request once',
  async (mode) => {
    const name = await filled(mode, MODES[mode]);
    const where = "shelf = 2 OR (id < 10 AND name <> 'name 0.')";
    expect(await remove(name, 'id = 21')).toMatchObject({ deletedRows: 1 });
    expect(await remove(name, where, { requestId: 'r' })).toMatchObject({
      deletedRows: 17,
      addedFiles: 1,
      repeated: false,
    });
    expect((await lake.files(name)).filter(({ content }) => content !== 'data')).toHaveLength(
      mode === 'position deletes' ? 1 : 0,
    );
    await lake.insert(name, { query: "SELECT 25 AS id, 2 AS shelf, 'back'::text AS name" });
    expect(await remove(name, where, { requestId: 'r' })).toMatchObject({ deletedRows: 17, repeated: true });
    await expect(remove(name, 'id = 0', { requestId: 'r' })).rejects.toThrow('with different input');
    expect(await remove(name, "name = 'name 11'")).toMatchObject({ outcome: 'empty' });
    expect(await lake.rows(name)).toEqual([ROWS[0], ...ROWS.slice(9, 20), ['25', '2', 'back']]);
    expect(await lake.snapshots(name)).toHaveLength(4);
    await lake.expectTidy(name);
  },
);

test.each(['version 1', 'position deletes'])(
  'with %s, a delete comes after the commits that overtake it',
  async (mode) => {
    const name = await filled(`raced ${mode}`, MODES[mode]);
    const hold = await lake.hold('after.deleteRows');
    const handle = await startDelete(name, 'id IN (1, 2)');
    await hold.reached();
    await hold.overtake(async () => {
      await remove(name, 'id = 3');
      await lake.insert(name, { query: 'SELECT * FROM lake.people WHERE id IN (2, 4)' });
    });
    await lake.resultOf(handle);
    expect(await lake.rows(name)).toEqual(ROWS.toSpliced(1, 3, ROWS[4]));
    await recordHistory(lake.rig, 'iceberg-delete', handle.workflowId);
    await lake.expectTidy(name);
  },
);

test('a delete and a maintenance leave no trace of a person in any file', async () => {
  const name = await filled('erased', { properties: { 'write.parquet.compression-codec': 'uncompressed' } });
  const { storage, metadata } = await lake.table(name);
  const readable = (_, value) =>
    value?.type === 'Buffer' ? String(Buffer.from(value)) : typeof value === 'bigint' ? 0 : value;
  async function traces() {
    const found = [];
    for await (const { location } of storage.list(`${metadata.location}/`)) {
      const bytes = await storage.read(location);
      const avro = location.endsWith('.avro') && openAvro(bytes, location);
      const text = avro ? JSON.stringify([...avro.records(readingSchema(avro.schema))], readable) : String(bytes);
      if (text.includes('name 10.')) found.push(location.split('.').at(-1));
    }
    return found.sort();
  }
  expect(await lake.succeed('iceberg', 'delete', 'ns.erased', '--where', "name = 'name 10.'")).toContain(
    '1 row deleted',
  );
  expect(await traces()).toEqual(['avro', 'parquet']);
  await lake.succeed('iceberg', 'maintain', 'ns.erased', '--older-than', '0s');
  expect(await traces()).toEqual([]);
  expect(await lake.rows(name)).toEqual(ROWS.toSpliced(10, 1));
});

test('a table without a key is merged by --key, and gets a key only where no null can be', async () => {
  const name = await filled('keyless');
  const query = "SELECT 50 AS id, 0 AS shelf, 'name 1.'::text AS name";
  expect(await lake.merge(name, { query, key: 'name' })).toMatchObject({ addedRows: 1, deletedRows: 1 });
  expect(await refusal(lake.iceberg('alter', 'ns.keyless', '--key', 'name'))).toContain('"name" may have nulls');
  expect(await lake.succeed('iceberg', 'alter', 'ns.keyless', '--key', 'id, shelf')).toContain(
    'Identified by id, shelf.',
  );
  expect(await lake.merge(name, { query: query.replace('name 1.', 'new') })).toMatchObject({ deletedRows: 1 });

  const withNull = { query: 'SELECT NULL::int AS id, 0 AS shelf, NULL::text AS name' };
  await expect(lake.insert(name, withNull)).rejects.toThrow('--optional');
  expect(await refusal(lake.iceberg('alter', 'ns.keyless', '--optional', 'id'))).toContain("is in the table's key");
  await lake.succeed('iceberg', 'alter', 'ns.keyless', '--optional', 'id', '--no-key');
  expect(await lake.insert(name, withNull)).toMatchObject({ addedRows: 1 });
});

test('create --if-not-exists leaves a table as it is, and a bad filter is refused', async () => {
  const create = ['create', 'ns.keyless', '--like', 'lake.people', '--json'];
  expect(await refusal(lake.iceberg(...create))).toContain('already exists');
  expect(JSON.parse(await lake.succeed('iceberg', ...create, '--if-not-exists'))).toMatchObject({ created: false });
  expect(await refusal(lake.iceberg('delete', 'ns.keyless', '--where', 'nothing = 1'))).toContain('nothing');
  expect(await refusal(lake.iceberg('delete', 'ns.keyless', '--where', ' '))).toContain('--where is not valid');
});
