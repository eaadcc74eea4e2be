// char(n): written without its padding, and found again in tables that release 0.1.0 wrote with it.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { buildTable, schemaOf } from '../../support/iceberg/tables.js';
import { openLake, spreadBy } from '../../support/lake/lake.js';
import { MODES, scanRows } from '../../support/lake/model.js';

let lake, duck;
const CODES = ['A', 'A B', 'A\t', 'Zé', ''];
const rowsAs = (type, rows) => ({
  query: `SELECT code::${type} AS code, n FROM (VALUES ${rows.map(([code, n]) => `('${code}', ${n})`)}) v (code, n)`,
});
const contentOf = async (name) => (await scanRows(await lake.table(name))).map((row) => row.join('=')).sort();

/** As 0.1.0 wrote a char(5), with each row in a file of its own, so that every bound counts. */
async function released(name, options = {}) {
  const [code, n] = schemaOf('code string, n int').fields;
  const schema = { type: 'struct', fields: [{ ...code, required: true }, n], 'identifier-field-ids': [code.id] };
  const t = await buildTable(duck, lake.catalog, schema, { name, ...options });
  const files = [];
  for (const text of CODES) files.push(...(await t.write([[text.padEnd(5), 0]])));
  await t.commit(files, 'main', { 'ggflow.request-id': 'old' });
  return t;
}

beforeAll(async () => ([lake, duck] = await Promise.all([openLake(), openDuck()])));
afterAll(() => Promise.all([lake.close(), duck.close()]));

test('values, elements and partitions are what the cast to text gives, and load back equal', async () => {
  await lake.sql(`CREATE TABLE lake.padded (id int, seg char(10), tags char(3)[], v varchar(5)) ${spreadBy('id')}`);
  await lake.sql(`INSERT INTO lake.padded VALUES (1, 'BUILDING', '{a," b",NULL,""}', 'x '), (2, ' é\t', '{}', ' '),
                                                 (3, '', NULL, ''), (4, NULL, NULL, NULL)`);
  await lake.create('padded', 'lake.padded', { partitionBy: 'seg, bucket(4, seg)' });
  await lake.insert('padded', { from: 'lake.padded', writer: 'clustered' });
  expect(await lake.rows('padded')).toEqual([
    ['1', 'BUILDING', ['a', ' b', null, ''], 'x '],
    ['2', ' é\t', [], ' '],
    ['3', '', null, ''],
    ['4', null, null, null],
  ]);
  expect(await lake.ask('misplaced', 'padded')).toEqual([]);
  await lake.sql(`CREATE TABLE lake.back (LIKE lake.padded) ${spreadBy('id')}`);
  await lake.load('padded', { into: 'lake.back' });
  const all = (table) => lake.sql(`SELECT id, seg, tags::text, v FROM lake.${table} ORDER BY id`);
  expect(await all('back')).toEqual(await all('padded'));
});

test.each([
  ['copy-on-write', 'char(5)', 'code'],
  ['position deletes', 'char(9)', 'bucket(3, code)'],
  ['mixed deletes', 'char(9)', 'truncate(2, code)'],
])('with %s, a merge from %s replaces padded keys', async (mode, type, partitionBy) => {
  const [name, { equality, ...definition }] = [mode.replace(/\W/g, ''), MODES[mode]];
  await released(name, { partitionBy, ...definition });
  for (const code of CODES) {
    const { warnings } = await lake.merge(name, { ...rowsAs(type, [[code, 1]]), equalityDeletes: equality });
    expect(String(warnings).includes('position deletes are written')).toBe(Boolean(equality));
  }
  expect(await contentOf(name)).toEqual(CODES.map((code) => `${code}=1`).sort());
});

test('a key that has become text stops at a padded twin, until the table says whether the two are one', async () => {
  const change = rowsAs('varchar(20)', [['A', 1]]);
  for (const [stated, expected] of [
    ['ignored', ['A=1']],
    ['significant', ['A    =0', 'A=1']],
  ]) {
    const t = await released(stated);
    await lake.merge(stated, rowsAs('text', [['new', 2]]));
    await expect(lake.merge(stated, change)).rejects.toThrow(/code = "A {4}".*ggflow\.key-padding/);
    await t.alter({ setProperties: { 'ggflow.key-padding': stated } });
    await lake.merge(stated, change);
    expect((await contentOf(stated)).filter((row) => /^A *=/.test(row))).toEqual(expected);
  }
});

test('once a table is rewritten, spaces at the end of a text key count again', async () => {
  await released('rewritten');
  await lake.insert('rewritten', { ...rowsAs('text', [['A ', 0]]), overwrite: true });
  await lake.merge('rewritten', rowsAs('text', [['A', 1]]));
  const { warnings } = await lake.merge('rewritten', { ...rowsAs('text', [['A', 2]]), equalityDeletes: true });
  expect([warnings, await contentOf('rewritten')]).toEqual([[], ['A =0', 'A=2']]);
});

test('--overwrite-where replaces a padded partition, whether or not the filter is padded', async () => {
  await released('parts', { partitionBy: 'code' });
  await lake.insert('parts', { ...rowsAs('char(7)', [['A', 1]]), overwriteWhere: `code = 'A'` });
  await lake.insert('parts', { ...rowsAs('char(5)', [['A B', 2]]), overwriteWhere: `code IN ('A B  ', 'B')` });
  await expect(lake.insert('parts', { ...rowsAs('text', [['Zé', 3]]), overwriteWhere: `code = 'Zé'` })).rejects.toThrow(
    'may be the padding of a char(n)',
  );
  expect(await contentOf('parts')).toEqual(['     =0', 'A\t   =0', 'A B=2', 'A=1', 'Zé   =0']);
});
