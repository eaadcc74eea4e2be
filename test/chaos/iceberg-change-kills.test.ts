// Deletes, incremental loads and publications, with the worker killed in every step. Needs ICEBERG_CHAOS=all.
import { afterAll, beforeAll, describe, expect } from '@jest/globals';
import { currentSchema } from '../../lib/iceberg/format/metadata.js';
import { expectSettled, startGateway } from '../support/gateway/gateway.js';
import { attachOnSandbox, call, gpHeaders } from '../support/gateway/segments.js';
import { spreadBy } from '../support/lake/lake.js';
import { IS_REAL } from '../support/rig.js';
import { testIf } from '../support/server.js';
import { IS_THOROUGH, killsOf, openWiredLake, thorough } from './wires.js';

const ROWS = 30_000;
const DELETE_STEPS = { openDelete: 25, planDelete: 20, deleteRows: 200, commitDelete: 45, settleExport: 25 };
const LOAD_STEPS = { openLoad: 40, loadPart: 300, publishLoad: 100, settleLoad: 30 };
const PUBLICATION_STEPS = { publishInsert: 60, settleInsert: 20 };
const onSandbox = testIf(IS_THOROUGH && !IS_REAL, 'a long test for the sandbox, which needs ICEBERG_CHAOS=all');
let lake;

async function filled(name, definition) {
  await lake.create(name, 'lake.source', { partitionBy: 'bucket(4, id)', key: 'id', ...definition });
  await lake.insert(name, { from: 'lake.source' });
}

async function survive(steps, moment, ...args) {
  await lake.setWires(killsOf(steps, moment));
  const result = JSON.parse(await lake.succeed('iceberg', ...args, '--json', '--worker-timeout', '3'));
  expect(await lake.untripped()).toEqual([]);
  return result;
}

beforeAll(async () => {
  lake = await openWiredLake();
  await lake.sql(`CREATE TABLE lake.source (id int, amount int) ${spreadBy('id')};
    INSERT INTO lake.source SELECT i, i % 3 FROM generate_series(1, ${ROWS}) i`);
});
afterAll(() => lake.close());

describe.each(['before', 'during', 'after'])('with kill -9 %s every step', (moment) => {
  thorough.each([1, 2])('a delete in format version %i is one snapshot', async (formatVersion) => {
    const name = `deleted_${moment}_${formatVersion}`;
    await filled(name, { formatVersion });
    const result = await survive(DELETE_STEPS, moment, 'delete', `ns.${name}`, '--where', 'amount = 0');
    expect(result.deletedRows).toBe(ROWS / 3);
    const left = ROWS - ROWS / 3;
    expect(await lake.ask('totals', name, 'id')).toEqual({ rows: left, distinct: left });
    expect(await lake.snapshots(name)).toHaveLength(2);
    await lake.expectTidy(name);
  });

  thorough('an incremental load applies its change once', async () => {
    const name = `followed_${moment}`;
    await filled(name);
    await lake.load(name, { into: `lake.${name}`, incremental: true });
    const changes = `SELECT id, 7 AS amount FROM lake.source WHERE amount = 0 UNION ALL SELECT 0, 7`;
    await lake.merge(name, { query: changes });
    const flags = ['--into', `lake.${name}`, '--database', 'postgres', '--incremental'];
    const result = await survive(LOAD_STEPS, moment, 'load', `ns.${name}`, ...flags);
    expect(result).toMatchObject({ rows: ROWS / 3 + 1, deletedRows: ROWS / 3 });
    expect(await lake.sql(`SELECT amount, count(*)::int FROM lake.${name} GROUP BY 1 ORDER BY 1`)).toEqual([
      { amount: 1, count: ROWS / 3 },
      { amount: 2, count: ROWS / 3 },
      { amount: 7, count: ROWS / 3 + 1 },
    ]);
    expect(await lake.stagingTables()).toEqual([]);
  });

  onSandbox('an SQL insert is published once', async () => {
    const name = `published_${moment}`;
    await lake.create(name, 'lake.source');
    const type = { builtin: 'int4', sql: 'integer', label: 'integer', modifier: -1 };
    const columns = currentSchema((await lake.table(name)).metadata).fields.map((field) => ({ field, type }));
    const gateway = await startGateway(lake);
    const { path, inserting } = await attachOnSandbox(lake, name, columns);
    const statement = { PROTO: 0, XID: `1-${Date.now() % 1e6}`, CID: 1, 'SEGMENT-ID': 0, 'SEGMENT-COUNT': 1 };
    const post = async (headers, body = '') => {
      const all = [...gpHeaders({ ...statement, ...headers }), 'Content-Length', String(body.length)];
      const { status, reason } = await call(gateway, { method: 'POST', path, headers: all, body });
      expect(status === 200 || reason).toBe(true);
    };
    try {
      await lake.setWires(killsOf(PUBLICATION_STEPS, moment));
      await inserting('COMMIT', async (tag) => {
        await post({ SEQ: 1 });
        await post({ SEQ: 2 }, `${tag}\t0\t1\t10\n`);
        await post({ SEQ: 2, DONE: 1 });
      });
      await expectSettled(lake, name);
    } finally {
      await gateway.kill();
    }
    expect(await lake.untripped()).toEqual([]);
    expect([await lake.rows(name), (await lake.snapshots(name)).length]).toEqual([[['1', '10']], 1]);
  });
});
