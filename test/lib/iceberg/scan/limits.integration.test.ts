// At each limit the answer is right, within DuckDB's usual memory. Past it there is a refusal.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { WIDEST_BOUND } from '../../../../lib/iceberg/write/bounds.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable } from '../../../support/iceberg/tables.js';

let folder, catalog, duck;
const wrapped = (depth, inner, wrap) => range(depth).reduce(wrap, inner);

beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, duck] = await Promise.all([openCatalog({ catalog: folder }), openDuck()]);
});
afterAll(() => Promise.all([duck.close(), removeFolder(folder)]));

test.each([
  ['int', '7', 7],
  ['date', '2024-02-29', '2024-02-29'],
])('lists of %s are read 12 deep', async (type, text, value) => {
  const t = await buildTable(duck, catalog, `v ${wrapped(12, type, (inner) => `list<${inner}>`)}`);
  await t.append([[wrapped(12, `${text},NULL`, (inner) => `{${inner}}`)], [null]]);
  expect(await t.scan()).toEqual([{ v: wrapped(11, [value, null], (inner) => [inner]) }, { v: null }]);
});

test.each([
  [13, 'list<#>', 'has a list within 12 or more lists and maps'],
  [9, 'map<int, #>', 'has a map within 8 or more lists and maps'],
  [65, 'struct<a: #>', 'is nested more than 64 deep'],
])('%i levels of %s are refused, and the other columns can be read', async (depth, form, message) => {
  const t = await buildTable(duck, catalog, `id int, v ${wrapped(depth, 'int', (inner) => form.replace('#', inner))}`);
  await t.commit([await t.writeSql('SELECT 1 AS id', '{id: 1}')]);
  await expect(t.scan()).rejects.toThrow(`Column v ${message}`);
  expect(await t.ids({ select: 'id' })).toEqual([1]);
});

test('a filter may have 5,000 tests', async () => {
  const t = await buildTable(duck, catalog, 'a int');
  await t.append([[1], [4999], [5000], [null]]);
  const chain = (count, test, join) => ({ where: range(count).map(test).join(join) });
  expect(await t.ids(chain(5000, (at) => `a = ${at}`, ' OR '))).toEqual([1, 4999]);
  expect(await t.ids(chain(5000, (at) => `a <> ${at}`, ' AND '))).toEqual([5000]);
  await expect(t.scan(chain(5001, (at) => `a = ${at}`, ' OR '))).rejects.toThrow('5001 tests, and may have 5000');
  await expect(t.scan({ where: `a IN (${range(30_000)})` })).rejects.toThrow('and may have 131072');
});

test('a long value has short bounds that hold it, even with full metrics', async () => {
  const t = await buildTable(duck, catalog, 's string', { properties: { 'write.metadata.metrics.default': 'full' } });
  const long = 'a' + '😀'.repeat(20_000);
  const [{ lowerBounds, upperBounds }] = await t.append([[long]]);
  const [lower, upper] = [lowerBounds.get(1), upperBounds.get(1)];
  expect([lower, upper].map((bound) => [...String(bound)].length)).toEqual([WIDEST_BOUND, WIDEST_BOUND]);
  expect([lower, upper].map((bound) => bound.compare(Buffer.from(long)))).toEqual([-1, 1]);
  expect(await t.scan({ where: `s = '${long}'` })).toEqual([{ s: long }]);
});

test.each([
  ['int', '-2147483648'],
  ['long', '-9223372036854775808'],
])('a %s whose partition value would wrap around is refused', async (type, value) => {
  const t = await buildTable(duck, catalog, `a ${type}`, { partitionBy: 'truncate(10, a)' });
  await expect(t.write([[value]])).rejects.toThrow('Other engines would not find the row');
});

test.each(['0', '-5', '22'])('zstd writes at level %s', async (level) => {
  const t = await buildTable(duck, catalog, 'a int', { properties: { 'write.parquet.compression-level': level } });
  await t.append([[1]]);
  expect(await t.ids()).toEqual([1]);
});
