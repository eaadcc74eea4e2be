// Tables that Spark, Java and Athena wrote.
import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { openTablePath } from '../../../../lib/iceberg/scan/table-path.js';
import { openStorage } from '../../../../lib/iceberg/storage/open.js';
import { jsonLines, runIceberg, scanRows } from '../../../support/iceberg/tables.js';

const folder = fileURLToPath(new URL('../../../../../shared/iceberg-tables/', import.meta.url));

if (existsSync(folder)) {
  let duck;
  beforeAll(async () => (duck = await openDuck()));
  afterAll(() => duck.close());
  const open = (table) => openTablePath(openStorage(), folder + table, { relocate: true, warn: () => {} });
  const cases = JSON.parse(readFileSync(`${folder}expected.json`, 'utf8'));

  test.each(cases)('$table has $rows rows', async ({ table, rows, values = {} }) => {
    const found = await scanRows(duck, await open(table));
    expect(found).toHaveLength(rows);
    for (const [column, expected] of Object.entries(values))
      expect(found.map((row) => row[column]).sort()).toEqual(expected);
  });

  test.each(cases.filter(({ table }) => table.includes('partition_')))(
    '$table finds each row by its partition',
    async ({ table }) => {
      const opened = await open(table);
      const rows = await scanRows(duck, opened);
      for (const { partition_col: value } of rows) {
        const where =
          value === null
            ? 'partition_col IS NULL'
            : `partition_col = '${table.endsWith('binary') ? '\\x' : ''}${value}'`;
        expect(await scanRows(duck, opened, { where })).toEqual(rows.filter((row) => row.partition_col === value));
      }
    },
  );

  test('the command reads a copied folder with --relocate', async () => {
    const { stdout, exitCode } = await runIceberg([
      'scan',
      `${folder}duckdb/equality_deletes`,
      '--relocate',
      '--format',
      'jsonl',
    ]);
    expect([
      exitCode,
      jsonLines(stdout)
        .map((row) => row.name)
        .sort(),
    ]).toEqual([0, ['d', 'e']]);
  });
} else {
  test.skip('the shared tables are skipped, because ../shared/iceberg-tables is absent', () => {});
}
