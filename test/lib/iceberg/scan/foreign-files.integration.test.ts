// Files that other engines wrote before they were part of an Iceberg table, or with habits of their own.
import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { writeAvro } from '../../../../lib/iceberg/format/avro.js';
import { withFreshIds } from '../../../../lib/iceberg/format/schema.js';
import { childrenOf } from '../../../../lib/iceberg/format/types.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable, runPython, scanText, schemaOf } from '../../../support/iceberg/tables.js';

let folder, duck;
const FORMATS = ['parquet', 'orc'];
const pathOf = (name, format) => join(folder, `${name}.${format}`);

beforeAll(async () => {
  [folder, duck] = await Promise.all([temporaryFolder(), openDuck()]);
  await runPython('lib/iceberg/scan/foreign-files.py', folder);
});
afterAll(() => Promise.all([removeFolder(folder), duck.close()]));

const mappingOf = (type) =>
  childrenOf(type).map((field) => ({ 'field-id': field.id, names: [field.name], fields: mappingOf(field.type) }));

/** A table of one file, with a name mapping that has just the table's own names. */
async function tableOver(path, columns, { recordCount = 1, partitionBy, partition = [] } = {}) {
  let lastId = 0;
  const schema = withFreshIds(typeof columns === 'string' ? schemaOf(columns) : columns, () => ++lastId);
  const properties = { 'schema.name-mapping.default': JSON.stringify(mappingOf(schema)) };
  const t = await buildTable(duck, hadoopCatalog('test', folder, {}), schema, { properties, partitionBy });
  const format = path.split('.').at(-1).toUpperCase();
  const sizeInBytes = (await stat(path)).size;
  await t.commit([{ content: 'data', format, path, specId: 0, partition, recordCount, sizeInBytes }]);
  return t;
}

const intsNamed = (...names) => ({
  type: 'struct',
  fields: names.map((name, at) => ({ id: at + 1, name, type: 'int', required: false })),
});

describe.each(FORMATS)('a name mapping over %s', (format) => {
  test('finds names that differ in case, at every depth', async () => {
    const t = await tableOver(pathOf('upper', format), 'id int, s struct<x int>, l list<struct<y int>>');
    expect(await t.scan({ where: 'id = 1 AND s.x = 2' })).toEqual([{ id: 1, s: { x: 2 }, l: [{ y: 3 }] }]);
  });

  test('prefers the exact name, and gives no column to two fields', async () => {
    const twins = pathOf('twins', format);
    expect(await (await tableOver(twins, intsNamed('AB', 'ab'))).scan()).toEqual([{ AB: 2, ab: 1 }]);
    expect(await (await tableOver(twins, intsNamed('AB'))).scan()).toEqual([{ AB: 2 }]);
    expect(await (await tableOver(twins, 's struct<ab int>')).scan()).toEqual([{ s: { ab: 4 } }]);
    expect(await (await tableOver(pathOf('upper', format), intsNamed('id', 'ID'))).scan()).toEqual([
      { id: null, ID: 1 },
    ]);
  });

  test('refuses to guess between two columns or two fields, and still reads the others', async () => {
    const t = await tableOver(pathOf('twins', format), intsNamed('Ab', 'other'));
    await expect(t.scan()).rejects.toThrow(/has "ab" and "AB", and the table's name mapping does not settle.* Ab\./);
    expect(await t.scan({ select: 'other' })).toEqual([{ other: 5 }]);
    const two = await tableOver(pathOf('upper', format), intsNamed('id', 'Id'));
    await expect(two.scan()).rejects.toThrow('name mapping does not settle');
  });

  test("refuses old Hive's numbered columns rather than read them all as null", async () => {
    await expect((await tableOver(pathOf('numbered', format), 'id int')).scan()).rejects.toThrow('columns _col0');
  });

  test('yields to the value of an identity partition', async () => {
    const t = await tableOver(pathOf('twins', format), 'ab int, other int', { partitionBy: 'other', partition: [7] });
    expect([await t.scan(), await t.scan({ where: 'other = 7' })]).toEqual(Array(2).fill([{ ab: 1, other: 7 }]));
  });
});

describe('of a repeated map key, the last value counts', () => {
  test.each(FORMATS)('in %s', async (format) => {
    const columns = 'm map<string, int>, deep list<map<int, map<string, int>>>';
    const t = await tableOver(pathOf('repeated', format), columns, { recordCount: 4 });
    expect((await scanText(duck, t.table)).split('\n')).toEqual([
      '{"m":{"a":3,"k":null},"deep":[{"1":{"y":2}}]}',
      '{"m":{"b":1,"a":2},"deep":[]}',
      '{"m":{},"deep":[null]}',
      '{"m":null,"deep":null}',
      '',
    ]);
  });

  test('in avro', async () => {
    const fields = [
      { name: 'key', type: 'int' },
      { name: 'value', type: 'int' },
    ];
    const type = { type: 'array', logicalType: 'map', items: { type: 'record', name: 'entry', fields } };
    const m = Array.from({ length: 5000 }, (_, at) => ({ key: at % 2, value: at }));
    const path = pathOf('repeated', 'avro');
    await writeFile(path, writeAvro({ type: 'record', name: 'row', fields: [{ name: 'M', type }] }, {}, [{ M: m }]));
    expect(await scanText(duck, (await tableOver(path, 'm map<int, int>')).table)).toBe('{"m":{"0":4998,"1":4999}}\n');
  });
});

test("times around the start of 1970 from ORC's C++ writer read exactly", async () => {
  const t = await tableOver(pathOf('epoch', 'orc'), 'at timestamp', { recordCount: 6 });
  expect((await t.scan()).map(({ at }) => at)).toEqual([
    '1969-12-31T23:59:58.500000',
    '1969-12-31T23:59:59.000000',
    '1969-12-31T23:59:59.000999',
    '1969-12-31T23:59:59.500000',
    '1969-12-31T23:59:59.999999',
    '1970-01-01T00:00:00.500000',
  ]);
});

/** The one time in an ORC file, after some of its bytes were replaced with those that another writer would store. */
async function patchedTime(name, ...replacements) {
  let hex = await readFile(pathOf(name, 'orc'), 'hex');
  for (const [from, to] of replacements) {
    expect(hex).toContain(from);
    hex = hex.replaceAll(from, to);
  }
  const path = pathOf(`${name}-patched`, 'orc');
  await writeFile(path, hex, 'hex');
  return (await (await tableOver(path, 'at timestamp')).scan())[0].at;
}

test("ORC's statistics tell the last second before 1970 from the first one after", async () => {
  // The earliest and the latest millisecond go from 500 to -500.
  expect(await patchedTime('half', ['18e80720e807', '18e70720e707'])).toBe('1969-12-31T23:59:59.500000');
});

test("Trino's times before 1970 with less than a millisecond are a second earlier than stored", async () => {
  const fromSecond2ToMinus2 = ['a9491bfb', 'a9491c03'];
  const fromCppToTrino = ['40904e4801', '40904e4804'];
  expect(await patchedTime('micro', fromSecond2ToMinus2)).toBe('1969-12-31T23:59:58.000001');
  expect(await patchedTime('micro', fromSecond2ToMinus2, fromCppToTrino)).toBe('1969-12-31T23:59:57.000001');
});
