// A PostgreSQL table is the model: it takes the same inserts, deletes and changes of schema, and judges every filter.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Refusal } from '../../../../lib/base/errors.js';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { currentSchema, currentSpec } from '../../../../lib/iceberg/format/metadata.js';
import { RowReader } from '../../../../lib/iceberg/scan/reader.js';
import { resolveView } from '../../../../lib/iceberg/scan/view.js';
import { TYPES, filterOver, rowOf, runs, specOver, typeArbitrary } from '../../../support/iceberg/arbitraries.js';
import { removeFolder, startPostgres, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable } from '../../../support/iceberg/tables.js';

let folder, duck, postgres, model;
beforeAll(async () => {
  [folder, duck, postgres] = await Promise.all([temporaryFolder(), openDuck(), startPostgres()]);
  model = await postgres.connect();
});
afterAll(() => Promise.all([removeFolder(folder), duck.close(), model.close().then(postgres.stop)]));

const modelIds = async (where) =>
  (await model.query(`SELECT id FROM t WHERE ${where} ORDER BY id`)).map(({ id }) => id);

async function deleteByPosition(t, where) {
  const view = resolveView(t.table.metadata, { where, select: 'id' });
  const reader = new RowReader(duck, t.table, view);
  const deletes = [];
  for (const task of (await t.plan({ where })).tasks) {
    await reader.forEachQuery([{ task }], async (sql) => {
      const [positions] = (await duck.connection.runAndReadAll(sql)).getColumns();
      if (positions?.length) deletes.push(await t.positionDeletes([task.file, positions]));
    });
  }
  await reader.close();
  await t.commit(deletes);
  await model.execute(`DELETE FROM t WHERE ${where}`);
}

function stepsOf(t, columns, draw) {
  let [lastId, lastName] = [0, columns.length];
  const anyColumn = () => columns[draw(fc.nat, columns.length - 1)];
  // A change that Iceberg does not allow must leave the table as it was, so the model is left alone too.
  async function alter(alteration, sql, apply) {
    try {
      await t.alter(alteration);
    } catch (error) {
      if (
        error instanceof Refusal &&
        /cannot be dropped|name of a partition field|already a column/.test(error.message)
      )
        return;
      throw error;
    }
    await model.execute(`ALTER TABLE t ${sql}`);
    apply();
  }
  // Names come round again, so that a new column takes that of a dropped or renamed one.
  const newName = () => `c${lastName++ % 5}`;
  const steps = {
    async insert() {
      const rows = draw(fc.array, rowOf(columns), { minLength: 1, maxLength: 5 }).map((row) => [++lastId, ...row]);
      await t.append(rows);
      for (const row of rows) await model.execute(`INSERT INTO t VALUES (${row.map((_, at) => `$${at + 1}`)})`, row);
    },
    respec: () => t.alter({ partitionBy: draw(specOver, [...columns]) }),
    add() {
      const column = { name: newName(), type: draw(() => typeArbitrary) };
      return alter(
        { addColumn: [`${column.name} ${column.type}`] },
        `ADD ${column.name} ${TYPES[column.type].sql}`,
        () => columns.push(column),
      );
    },
    drop(column = anyColumn()) {
      if (columns.length === 1) return undefined;
      return alter({ dropColumn: [column.name] }, `DROP ${column.name}`, () =>
        columns.splice(columns.indexOf(column), 1),
      );
    },
    rename(column = anyColumn(), name = newName()) {
      if (name === column.name) return undefined;
      return alter(
        { renameColumn: [`${column.name}=${name}`] },
        `RENAME ${column.name} TO ${name}`,
        () => (column.name = name),
      );
    },
    widen(column = columns.find(({ type }) => TYPES[type].wider), type = TYPES[column?.type]?.wider) {
      return (
        type &&
        alter(
          { widenColumn: [`${column.name} ${type}`] },
          `ALTER ${column.name} TYPE ${TYPES[type].sql}`,
          () => (column.type = type),
        )
      );
    },
  };
  if (t.table.metadata['format-version'] === 1) return steps;
  return {
    ...steps,
    deleteByPosition: () => deleteByPosition(t, draw(filterOver, columns)),
    async deleteByKey() {
      // A key must be in the partition of the rows that it deletes, so the table is left without any.
      if (currentSpec(t.table.metadata).fields.length) await t.alter({ partitionBy: '' });
      const { name, type } = anyColumn();
      if (type === 'float' || type === 'double') return;
      const key = draw(rowOf, [{ type }]);
      await t.commit(await t.write([key], { key: [name] }));
      await model.execute(`DELETE FROM t WHERE ${name} IS NOT DISTINCT FROM $1`, key);
    },
  };
}

async function expectSameValues(t, columns) {
  expect(currentSchema(t.table.metadata).fields.map(({ name }) => name)).toEqual([
    'id',
    ...columns.map(({ name }) => name),
  ]);
  const rows = await t.scan();
  expect(rows.map(({ id }) => id).sort((a, b) => a - b)).toEqual(await modelIds('true'));
  const same = columns.map(({ name }, at) => `${name} IS NOT DISTINCT FROM $${at + 2}`).join(' AND ');
  const textOf = (type, value) =>
    type === 'binary' ? `\\x${value}` : String(value).replace(/^-0043(.*)/, '0044$1 BC');
  for (const row of rows) {
    const values = columns.map(({ name, type }) => (row[name] === null ? null : textOf(type, row[name])));
    expect([row, await model.query(`SELECT id FROM t WHERE id = $1 AND ${same}`, [row.id, ...values])]).toEqual([
      row,
      [{ id: row.id }],
    ]);
  }
}

test('after random inserts, deletes and changes of spec and schema, every filter finds the rows that PostgreSQL does', async () => {
  const property = fc.asyncProperty(fc.noShrink(fc.gen()), async (generate) => {
    const draw = (make, ...args) => generate(() => make(...args));
    const columns = draw(fc.array, typeArbitrary, { minLength: 2, maxLength: 3 }).map((type, at) => ({
      name: `c${at}`,
      type,
    }));
    const list = (typeOf) => ['id int', ...columns.map(({ name, type }) => `${name} ${typeOf(type)}`)].join(', ');
    const options = { formatVersion: draw(fc.constantFrom, 1, 2, 2), partitionBy: draw(specOver, [...columns]) };
    const t = await buildTable(duck, hadoopCatalog('test', `file://${folder}`, {}), list(String), options);
    await model.execute(`DROP TABLE IF EXISTS t; CREATE TABLE t (${list((type) => TYPES[type].sql)})`);
    const steps = stepsOf(t, columns, draw);
    for (let round = 0; round < 4; round++) {
      await steps.insert();
      for (const step of draw(fc.shuffledSubarray, Object.keys(steps), { minLength: 2, maxLength: 2 }))
        await steps[step]();
    }
    await expectSameValues(t, columns);
    for (const where of draw(fc.array, filterOver(columns), { minLength: 6, maxLength: 6 }))
      expect({ where, ids: await t.ids({ where, select: 'id' }) }).toEqual({ where, ids: await modelIds(where) });
  });
  await fc.assert(property, runs(10));
});
