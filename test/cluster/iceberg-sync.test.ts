// TPC-H, as `make tpch` generates it, mirrored by one command.
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { openLake } from '../support/lake/lake.js';
import { APPEND_OPTIMISED, expectMirrored } from '../support/lake/mirrors.js';

const FOLDER = fileURLToPath(new URL('../../.tools/tpch', import.meta.url));
const { tables } = JSON.parse(readFileSync(`${FOLDER}/tpch.json`, 'utf8'));
const YEARS = `(START (date '1992-01-01') END (date '1999-01-01') EVERY (interval '1 year'))`;
const CLAUSES = {
  lineitem: `) ${APPEND_OPTIMISED} DISTRIBUTED BY (l_orderkey) PARTITION BY RANGE (l_shipdate) ${YEARS}`,
  orders: `, PRIMARY KEY (o_orderkey, o_orderdate)) DISTRIBUTED BY (o_orderkey) PARTITION BY RANGE (o_orderdate) ${YEARS}`,
  customer: ', PRIMARY KEY (c_custkey))',
  nation: ') DISTRIBUTED REPLICATED',
  region: `) ${APPEND_OPTIMISED} DISTRIBUTED REPLICATED`,
  part: ') WITH (appendonly = true) DISTRIBUTED RANDOMLY',
};
let lake;

async function syncAndCompare(names) {
  const result = JSON.parse(await lake.succeed('iceberg', 'sync', 'ns', '--from-schema', 'lake', '--json'));
  for (const name of names) await expectMirrored(lake, name, result.tag);
  return result;
}

beforeAll(async () => {
  lake = await openLake();
  for (const [name, columns] of Object.entries(tables)) {
    await lake.sql(`CREATE TABLE lake.${name} (${columns.map((column) => column.join(' '))} ${CLAUSES[name] ?? ')'}`);
    await execa('psql', ['-Xc', `\\copy lake.${name} FROM '${FOLDER}/${name}.csv' CSV`, 'postgres']);
  }
});
afterAll(() => lake.close());

test('TPC-H is mirrored, and a day of changes costs only the leaves that it touches', async () => {
  expect(await syncAndCompare(Object.keys(tables))).toMatchObject({ tablesChanged: 8, leavesRead: 20 });
  await lake.sql(`DELETE FROM lake.lineitem WHERE l_shipdate = '1998-08-01'; DELETE FROM lake.region WHERE r_regionkey = 1;
    UPDATE lake.orders SET o_comment = 'checked' WHERE o_orderdate = '1998-08-01'`);
  const touched = await lake.value(`SELECT count(*)::int FROM lake.orders WHERE o_comment = 'checked'`);
  expect((await syncAndCompare(['lineitem', 'orders', 'region'])).tables).toMatchObject([
    { table: 'ns.lineitem', leavesRead: 1 },
    { table: 'ns.orders', leavesRead: 1, addedRows: touched, deletedRows: touched },
    { table: 'ns.region', leavesRead: 1 },
  ]);
});

test('a delete that VACUUM has folded away is still seen', async () => {
  await lake.sql('DELETE FROM lake.part WHERE p_partkey % 2 = 0; DELETE FROM lake.supplier WHERE s_suppkey % 2 = 0');
  await lake.sql('VACUUM lake.part');
  await lake.sql('VACUUM FREEZE lake.supplier');
  expect(await syncAndCompare(['part', 'supplier'])).toMatchObject({ tablesChanged: 2 });
});
