// Structs, lists and maps of any shape, from JSON and from DuckDB.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { deserializeValue } from '../../../lib/iceberg/format/values.js';
import { gridLine } from '../../../lib/iceberg/scan/lines.js';
import { nestedShapes } from '../../support/iceberg/nested-shapes.js';
import { removeFolder, temporaryFolder } from '../../support/iceberg/services.js';
import { buildTable, jsonLines, scanText } from '../../support/iceberg/tables.js';
import { startWitness } from '../../support/lake/witness.js';

const FIRST_SEED = Number(process.env.SEED ?? 20);
let folder, catalog, duck, witness;

beforeAll(async () => {
  [folder, witness] = [await temporaryFolder(), startWitness()];
  [catalog, duck] = await Promise.all([openCatalog({ catalog: folder }), openDuck()]);
});
afterAll(() => Promise.all([duck.close(), witness.stop(), removeFolder(folder)]));

test.each(range(Number(process.env.RUNS ?? 6)).map((run) => FIRST_SEED + run))(
  'Arrow and PyIceberg read the shapes of seed %i, also once they are rewritten, or scanned and written again',
  async (seed) => {
    const { schema, json, arrow, pyiceberg } = nestedShapes(seed, 8);
    const newTable = () => buildTable(duck, catalog, schema);
    const [first, rewritten, again] = [await newTable(), await newTable(), await newTable()];
    const [file] = await first.append(json);
    await rewritten.commit(await rewritten.rewrite(first, file));
    await again.append(jsonLines(await scanText(duck, first.table, {}, gridLine)));
    for (const { table } of [first, rewritten, again]) {
      expect(await witness.ask('stored', table)).toEqual(arrow);
      expect(await witness.ask('rows', table)).toEqual(pyiceberg);
    }
  },
);

test("a struct's fields have metrics and can be partitioned by, and a null struct counts as their null", async () => {
  const columns = 'id int, s struct<n int, inner struct<t string>, l list<int>>';
  const t = await buildTable(duck, catalog, columns, { partitionBy: 'truncate(10, s.n)' });
  const values = ['{"n": 3, "inner": {"t": "x"}, "l": [1]}', '{"n": 7}', '{"n": 12}', null, '{}'];
  const files = await t.append(values.map((value, id) => [id, value]));
  expect(files.map(({ partition, recordCount }) => [...partition, recordCount])).toEqual([
    [0, 2],
    [10, 1],
    [null, 2],
  ]);
  const [n, inner] = t.field('s').type.fields;
  const bounds = [files[0].lowerBounds, files[0].upperBounds].map((each) => deserializeValue('int', each.get(n.id)));
  expect([bounds, files[0].nullCounts.get(inner.type.fields[0].id), files[2].nullCounts.get(n.id)]).toEqual([
    [3, 7],
    1,
    2,
  ]);
  expect([await t.ids({ where: 's.n > 5' }), await t.ids({ where: 's.inner.t IS NULL' })]).toEqual([
    [1, 2],
    [1, 2, 3, 4],
  ]);
});
