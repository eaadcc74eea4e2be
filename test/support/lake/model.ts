// Random inserts, merges, spec changes and schema changes, done both to a table and to a Map.
import { expect } from '@jest/globals';
import fc from 'fast-check';
import { withDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { alterTable } from '../../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../../lib/iceberg/evolve/change.js';
import { gridLine, readLines } from '../../../lib/iceberg/scan/lines.js';
import { planScan } from '../../../lib/iceberg/scan/plan.js';
import { RowReader } from '../../../lib/iceberg/scan/reader.js';
import { resolveView } from '../../../lib/iceberg/scan/view.js';
import { nameOf } from './lake.js';

export const MODES = {
  'version 1': { formatVersion: 1 },
  'copy-on-write': { properties: { 'write.merge.mode': 'copy-on-write' } },
  'position deletes': {},
  'mixed deletes': { equality: true },
};
const SPECS = ['', 'grp', 'bucket(3, id)', 'truncate(5, id), grp', 'truncate(2, grp)'];

/** As our own reader gives them, in the order of the first column. */
export async function scanRows(table, request = {}) {
  const view = resolveView(table.metadata, request);
  const fragments = (await planScan(table, view)).tasks.map((task) => ({ task }));
  return withDuck({}, async (duck) => {
    let text = '';
    for await (const { bytes } of readLines(new RowReader(duck, table, view), fragments, gridLine(view.columns)))
      text += bytes;
    return text
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .sort(([a], [b]) => a - b);
  });
}

const change = fc.record({
  id: fc.integer({ min: -10, max: 20 }),
  grp: fc.option(fc.integer({ min: -2, max: 3 })),
  deletes: fc.nat(3).map((n) => n === 0),
});
const changes = fc.uniqueArray(change, { selector: ({ id }) => id, minLength: 4, maxLength: 14 });
const step = fc.oneof(
  { weight: 1, arbitrary: fc.record({ kind: fc.constant('insert'), changes }) },
  { weight: 4, arbitrary: fc.record({ kind: fc.constant('merge'), changes, equality: fc.boolean() }) },
  { weight: 2, arbitrary: fc.record({ kind: fc.constant('spec'), partitionBy: fc.constantFrom(...SPECS) }) },
  { weight: 2, arbitrary: fc.record({ kind: fc.constantFrom('add', 'drop', 'rename', 'widen') }) },
);

export async function expectFollowsModel(lake, mode, seed, length) {
  const { equality, ...definition } = MODES[mode];
  const name = `model_${mode.replace(/\W/g, '')}_${seed}`;
  await lake.sql(`CREATE VIEW lake.${name} AS SELECT 1 AS id, 1 AS grp, ''::text AS a`);
  await lake.create(name, `lake.${name}`, {
    ...definition,
    key: 'id',
    partitionBy: SPECS[seed % SPECS.length] || undefined,
  });
  const alter = (alteration) =>
    commitChange(lake.catalog, nameOf(name), (metadata) => alterTable(metadata, alteration));
  const model = new Map();
  const extras = ['a'];
  let widened = false;

  async function write({ kind, changes: given, equality: byEquality }, tag) {
    const rows =
      kind === 'merge' ? given : given.filter(({ id }) => !model.has(id)).map((row) => ({ ...row, deletes: false }));
    if (rows.length === 0) return;
    const values = rows.map(({ id, grp, deletes }) => `(${id}, ${grp}::int, ${deletes})`);
    const query = `SELECT id, grp${extras.map((extra) => `, '${tag}'::text AS ${extra}`).join('')}${kind === 'merge' ? ', gone' : ''}
                     FROM (VALUES ${values}) v (id, grp, gone)`;
    await (kind === 'merge'
      ? lake.merge(name, { query, deleteWhen: 'gone', equalityDeletes: equality && byEquality })
      : lake.insert(name, { query }));
    for (const { id, grp, deletes } of rows) {
      if (deletes) model.delete(id);
      else model.set(id, [String(id), grp === null ? null : String(grp), ...extras.map(() => tag)]);
    }
  }

  async function evolve(kind, at) {
    if (kind === 'add') {
      // A name that was dropped comes back, as a new and empty column.
      extras.push(extras.includes('a') ? `added${at}` : 'a');
      await alter({ addColumn: [`${extras.at(-1)} string`] });
      for (const row of model.values()) row.push(null);
    } else if (kind === 'drop' && extras.length > 0) {
      await alter({ dropColumn: [extras.shift()] });
      for (const row of model.values()) row.splice(2, 1);
    } else if (kind === 'rename' && extras.length > 0)
      await alter({ renameColumn: [`${extras[0]}=${(extras[0] = `named${at}`)}`] });
    else if (kind === 'widen' && !widened) widened = await alter({ widenColumn: ['id long', 'grp long'] });
  }

  const first = { kind: 'insert', changes: fc.sample(changes, { seed, numRuns: 1 })[0] };
  const steps = [first, ...fc.sample(step, { seed, numRuns: length, unbiased: true })];
  for (const [at, each] of steps.entries()) {
    if (each.changes) await write(each, `step ${at}`);
    else await (each.kind === 'spec' ? alter(each) : evolve(each.kind, at));
    const [table, expected] = [await lake.table(name), [...model.values()].sort(([a], [b]) => a - b)];
    expect({ at, rows: await scanRows(table) }).toEqual({ at, rows: expected });
    expect(await scanRows(table, { where: 'id < 4 AND grp >= 0' })).toEqual(
      expected.filter(([id, grp]) => id < 4 && grp !== null && grp >= 0),
    );
    // PyIceberg cannot read equality deletes.
    if (!equality) expect({ at, rows: await lake.rows(name) }).toEqual({ at, rows: expected });
  }
}
