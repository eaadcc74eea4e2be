// A large table is read where it lies. Whatever happens to it meanwhile, the snapshot has it as it was at one moment.
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { recordHistory } from '../../support/histories.js';
import { openLake, spreadBy } from '../../support/lake/lake.js';
import { IS_REAL } from '../../support/rig.js';

/** With their padding, just enough to be read in place. */
const ROWS = 36_000;
const READ_AGAIN = [expect.stringContaining('The source changed')];
const COLUMNS = 'id int, version int, padding text';
const STORAGE = {
  heap: spreadBy('id'),
  ...(IS_REAL && {
    rows: 'WITH (appendonly = true) DISTRIBUTED RANDOMLY',
    columns: `WITH (appendonly = true, orientation = column) DISTRIBUTED BY (id)
              PARTITION BY RANGE (id) (START (0) END (20000) EVERY (10000), DEFAULT PARTITION later)`,
  }),
};
let lake;

beforeAll(async () => (lake = await openLake()));
afterAll(() => lake.close());

describe.each(Object.keys(STORAGE))('a table stored as %s', (name) => {
  const from = `lake.${name}`;
  const fill = (table, version) =>
    `INSERT INTO ${table} SELECT i, ${version}, repeat(md5(i::text), 30) FROM generate_series(1, ${ROWS}) i; ANALYZE ${table}`;

  /** Runs `change` once the rows are counted. Returns what was staged by then, and the result. */
  async function insertAround(change, input = {}, target = name) {
    const hold = await lake.hold('after.stageExport');
    const handle = await lake.start('icebergInsert', target, { from, overwrite: true, ...input });
    await hold.reached();
    const isInPlace = (await lake.stagingTables()).every(({ relname }) => relname.endsWith('_in_place'));
    await change().finally(() => hold.release());
    const result = await lake.resultOf(handle);
    await lake.expectTidy(target);
    return { ...result, isInPlace, workflowId: handle.workflowId };
  }

  async function expectCurrent(target = name) {
    const held = await lake.succeed('iceberg', 'scan', `ns.${target}`, '--select', 'id,version', '--format', 'csv');
    const rows = await lake.sql(`SELECT concat(id, ',', version) AS line FROM ${from}`);
    expect(held.trim().split('\n').slice(1).sort().join()).toBe(
      rows
        .map(({ line }) => line)
        .sort()
        .join(),
    );
  }

  beforeAll(async () => {
    await lake.sql(`CREATE TABLE ${from} (${COLUMNS}) ${STORAGE[name]}`);
    await lake.sql(fill(from, 'i % 2'));
    await lake.create(name, from);
    await lake.create(`${name}_parted`, from, { partitionBy: 'version' });
  });

  test('is read in place while other tables are written, and by one writer for a few partitions', async () => {
    const elsewhere = () => lake.sql(`CREATE TABLE lake.${name}_other (id int) ${spreadBy('id')}`);
    expect(await insertAround(elsewhere)).toMatchObject({ isInPlace: true, addedRows: ROWS, warnings: [] });
    expect(await insertAround(async () => undefined, {}, `${name}_parted`)).toMatchObject({
      isInPlace: true,
      addedFiles: 2,
      warnings: [],
    });
    await expectCurrent(`${name}_parted`);
  });

  test.each([
    ['an update, which keeps the count', `UPDATE ${from} SET version = version + 2 WHERE id = 7`],
    ['a delete', `DELETE FROM ${from} WHERE id = 8`],
    ...(IS_REAL
      ? [
          ['a column that is replaced', `ALTER TABLE ${from} DROP padding; ALTER TABLE ${from} ADD padding text`],
          ['a reload', `TRUNCATE ${from}; ${fill(from, 5)}`],
          [
            'a table that takes its name',
            `ALTER TABLE ${from} RENAME TO ${name}_old; ALTER TABLE ${from}_next RENAME TO ${name}`,
          ],
        ]
      : []),
  ])('is frozen and read again after %s', async (what, change) => {
    if (what.includes('name')) {
      await lake.sql(`CREATE TABLE ${from}_next (${COLUMNS}) ${STORAGE[name]}`);
      await lake.sql(fill(`${from}_next`, 6));
    }
    const result = await insertAround(() => lake.sql(change));
    expect(result).toMatchObject({ isInPlace: true, warnings: READ_AGAIN });
    await expectCurrent();
    if (what.includes('column')) await lake.sql(`TRUNCATE ${from}; ${fill(from, 4)}`);
    if (what === 'a delete' && !IS_REAL) await recordHistory(lake.rig, 'iceberg-read-again', result.workflowId);
  });

  test('is read again if a transaction that began before the count changes it later', () =>
    withSession(lake.connect(), async (session) => {
      await session.execute(`BEGIN; INSERT INTO lake.${name}_other SELECT generate_series(1, 99)`);
      const update = () => session.execute(`UPDATE ${from} SET version = version + 2 WHERE id = 9; COMMIT`);
      expect(await insertAround(update)).toMatchObject({ isInPlace: true, warnings: READ_AGAIN });
    }));

  test('is frozen at once if it is being written to, or with --freeze', async () => {
    await withSession(lake.connect(), async (session) => {
      await session.execute(`BEGIN; INSERT INTO ${from} VALUES (0, 0, '')`);
      expect(await insertAround(() => session.execute('COMMIT'))).toMatchObject({ isInPlace: false, warnings: [] });
    });
    const emptied = await insertAround(() => lake.sql(`DELETE FROM ${from}`), { freeze: true });
    expect([emptied.isInPlace, emptied.addedRows > ROWS - 2]).toEqual([false, true]);
  });
});
