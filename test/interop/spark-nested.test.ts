// Spark reads every nested shape that the generator makes, as written from JSON and as rewritten.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { openCatalog } from '../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { nestedShapes } from '../support/iceberg/nested-shapes.js';
import { buildTable } from '../support/iceberg/tables.js';
import { startLakehouse } from './lakehouse.js';

let house, catalog, duck;

const spark = async (sql) => (await house.spark(sql)).map(Object.values);

beforeAll(async () => {
  [house, duck] = await Promise.all([startLakehouse(), openDuck()]);
  catalog = await openCatalog({ catalog: `${house.folder}/tables` });
  await house.addCatalog('folder', { type: 'hadoop', warehouse: `file://${house.folder}/tables` });
});
afterAll(() => Promise.all([house?.stop(), duck?.close()]));

const printed = (values) => values.map((value, at) => `coalesce(CAST(${value} AS string), 'null') AS c${at}`).join();

test.each(range(Number(process.env.RUNS ?? 10)).map((run) => 20 + run))('seed %i', async (seed) => {
  const { schema, json, spark: literals } = nestedShapes(seed, 8);
  const [first, rewritten] = [await buildTable(duck, catalog, schema), await buildTable(duck, catalog, schema)];
  const [file] = await first.append(json);
  await rewritten.commit(await rewritten.rewrite(first, file));
  const expected = await spark(
    `SELECT * FROM (${literals.map((row) => `SELECT ${printed(row)}`).join(' UNION ALL ')}) ORDER BY int(c0)`,
  );
  const select = printed(schema.fields.map(({ name }) => name));
  for (const { table } of [first, rewritten]) {
    const [namespace, name] = table.metadata.location.split('/').slice(-2);
    expect(await spark(`SELECT ${select} FROM folder.\`${namespace}\`.${name} ORDER BY id`)).toEqual(expected);
  }
});
