// A writer changes rows and definitions without pause, and the worker is killed. With ICEBERG_CHAOS=all there are more seeds.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range } from '../../lib/base/collections.js';
import { withSession } from '../../lib/postgres/session.js';
import { APPEND_OPTIMISED, mirroredRows, monthlyTable, sourceRows } from '../support/lake/mirrors.js';
import { IS_THOROUGH, openWiredLake } from './wires.js';

/** Each step, and how many milliseconds into it a kill finds it at work. */
const STEPS = { takeSyncRound: 400, writeSyncPart: 150, compareSyncRows: 200, commitSync: 150, settleSync: 100 };
let lake;

beforeAll(async () => {
  lake = await openWiredLake();
});

afterAll(() => lake.close());

/** Every transaction also sets the table `clock`, so a mirror's clock says which state of the source it must have. */
function warehouse(prefix) {
  const [clock, facts, keyed, log] = ['clock', 'facts', 'keyed', 'log'].map((name) => `lake.${prefix}${name}`);
  const monthly = monthlyTable(lake, `${prefix}facts`, { months: 4, shift: 14 });
  const changes = [
    (n, tick) => `INSERT INTO ${facts} VALUES (${n}, date '2024-01-15' + ${n}, 't${tick}')`,
    (n, tick) => `UPDATE ${facts} SET note = 't${tick}' WHERE id = ${n}`,
    (n) => `DELETE FROM ${facts} WHERE id = ${n}`,
    (n) => `TRUNCATE ${monthly.leaf(n % 4)}`,
    (n, tick) => monthly.exchange(1, `VALUES (${n}, '2024-02-20', 't${tick}')`),
    (n, tick) => `INSERT INTO ${keyed} VALUES (${1000 + tick}, ${n})`,
    (n) => `UPDATE ${keyed} SET amount = amount + 1 WHERE id % 20 = ${n % 20}`,
    (n) => `DELETE FROM ${keyed} WHERE id = ${n}`,
    (n, tick) =>
      n < 20 ? `ALTER TABLE ${keyed} ADD c${tick} int DEFAULT ${n}` : `ALTER TABLE ${keyed} ALTER amount TYPE bigint`,
    // Some of these lie below the watermark.
    (n, tick) => `INSERT INTO ${log} VALUES (${n < 10 ? n : 1000 + tick}, 't${tick}')`,
  ];
  return {
    tables: [clock, facts, keyed, log],
    create: `CREATE TABLE ${clock} (id int, tick int); INSERT INTO ${clock} VALUES (1, 0); ${monthly.create}; ${monthly.fill(120)};
      CREATE TABLE ${keyed} (id int PRIMARY KEY, amount int); INSERT INTO ${keyed} SELECT i, 0 FROM generate_series(-1, 99) i;
      CREATE TABLE ${log} (position int, note text) ${APPEND_OPTIMISED}`,
    transaction: (picks, tick) =>
      [...picks.map(([kind, n]) => changes[kind](n, tick)), `UPDATE ${clock} SET tick = ${tick}`].join(';'),
  };
}

const picks = fc.uniqueArray(fc.tuple(fc.nat(9), fc.nat(99)), {
  selector: ([kind]) => kind,
  minLength: 1,
  maxLength: 3,
});
const SEEDS = range(IS_THOROUGH ? 4 : 1).map((at) => [at + 1, 2 - (at % 2)]);

test.each(SEEDS)('every sync shows all tables as of one moment (seed %i, version %i)', async (seed, formatVersion) => {
  const prefix = `s${seed}_`;
  const { tables, create, transaction } = warehouse(prefix);
  await lake.sql(create);
  const states = [];
  let isWriting = true;
  let recorded;
  async function write(session) {
    for (const each of fc.sample(picks, { seed, numRuns: 5000, unbiased: true })) {
      const state = [];
      for (const table of tables) state.push(await sourceRows(session.query, table));
      states.push(state);
      recorded?.();
      if (!isWriting) return;
      await sleep(300);
      await session.execute(transaction(each, states.length));
    }
  }
  const writing = withSession(lake.connect(), write);

  const flags = ['--include', `${prefix}*`, '--watermark', 'position', '--format-version', String(formatVersion)];
  const ticks = [];
  try {
    for (const [round, moment] of [
      undefined,
      'during',
      undefined,
      seed % 2 ? 'after' : 'during',
      undefined,
    ].entries()) {
      const wires = Object.entries(moment ? STEPS : {}).map(([activity, delayMs]) => ({
        activity,
        moment,
        delayMs,
        signal: 'SIGKILL',
      }));
      // So that there are rows to compare.
      await lake.sql(`UPDATE ${tables[2]} SET amount = amount WHERE id = -1`);
      await lake.setWires(wires);
      const more = ['--worker-timeout', '3', '--copy-at-once', round % 2 ? '100' : '3', '--json'];
      const command = ['iceberg', 'sync', 'ns', '--from-schema', 'lake', ...flags, ...more];
      const { tag } = JSON.parse(await lake.succeed(...command));
      expect(await lake.untripped()).toEqual([]);

      await Promise.race([writing, new Promise((resolve) => (recorded = resolve))]);
      const [[tick]] = (await mirroredRows(lake, `${prefix}clock`, ['tick'], tag)).map((row) => JSON.parse(row));
      ticks.push(tick);
      for (const [at, { names, rows }] of states[tick].entries()) {
        const name = tables[at].slice('lake.'.length);
        expect({ name, tick, rows: await mirroredRows(lake, name, names, tag) }).toEqual({ name, tick, rows });
        expect((await lake.snapshots(name)).length).toBeLessThanOrEqual(round + 1 + (round > 2 ? 1 : 0));
        await lake.expectTidy(name);
      }
      if (round === 2)
        for (const table of tables)
          await lake.succeed('iceberg', 'maintain', `ns.${table.slice(5)}`, '--compact', '--min-input-files', '2');
    }
  } finally {
    isWriting = false;
    await writing;
  }
  expect(new Set(ticks).size).toBe(ticks.length);
});
