// Small tables with the faults of real writers.
import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from '@jest/globals';
import { jsonLines, runIceberg } from '../../../support/iceberg/tables.js';

const folder = fileURLToPath(new URL('../../../../../shared/inputs/', import.meta.url));

if (existsSync(folder)) {
  const cases = JSON.parse(readFileSync(`${folder}expected.json`, 'utf8')).map((each) => ({ where: 'true', ...each }));

  test.each(cases)('$table where $where has $rows rows', async ({ table, where, rows, values = {}, orSays }) => {
    const scan = await runIceberg(['scan', folder + table, '--relocate', '--format', 'jsonl', '--where', where]);
    if (orSays && scan.exitCode !== 0) {
      expect([scan.stdout, scan.stderr]).toEqual(['', expect.stringMatching(new RegExp(orSays, 'i'))]);
      return;
    }
    const found = jsonLines(scan.stdout);
    expect([scan.exitCode, found.length]).toEqual([0, rows]);
    for (const [column, expected] of Object.entries(values)) expect(found.map((row) => row[column])).toEqual(expected);
  });
} else {
  test.skip('the faulty tables are skipped, because ../shared/inputs is absent', () => {});
}
