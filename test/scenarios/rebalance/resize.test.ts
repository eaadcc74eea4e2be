import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { createEveryKind, expectLookupsWork, fingerprint } from '../../cluster/support/every-kind.js';
import { expectBalanced, expectCatalogClean, expectRunsToPlan } from '../../support/checks.js';
import { startChurn, startWriter } from '../../support/clients.js';
import { IS_REAL, eventually, openRig } from '../../support/rig.js';

let rig;
let kinds;

// Only a real cluster has relations other than heap tables.
const inShop = (work) => (IS_REAL ? withSession(rig.connect({ database: 'shop' }), work) : undefined);
const width = () =>
  rig.value(
    IS_REAL
      ? `SELECT numsegments FROM gp_distribution_policy WHERE localoid = 'orders'::regclass`
      : `SELECT count(*)::int FROM pg_inherits WHERE inhparent = 'orders'::regclass`,
  );

async function expectEveryKindIntact() {
  expect(await inShop(fingerprint)).toEqual(kinds);
  await inShop(expectLookupsWork);
}

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 20_000);
  if (IS_REAL) await rig.sql('CREATE DATABASE shop');
  await inShop(createEveryKind);
  kinds = await inShop(fingerprint);
});

afterAll(async () => {
  try {
    await rig.sql('DROP TABLE orders');
    if (IS_REAL) await rig.sql('DROP DATABASE shop');
  } finally {
    await rig.close();
  }
});

test('a busy table holds a shrink up and is named, and a rollback then restores every table', async () => {
  await rig.createTable('held', 600);
  const before = await rig.checksum('orders');
  await withSession(rig.connect(), async (holder) => {
    const [{ pid }] = await holder.query('SELECT pg_backend_pid() AS pid');
    await holder.execute('BEGIN; LOCK TABLE held IN ROW EXCLUSIVE MODE');
    await rig.complete('-x', '4', '--skip-rebalance', '--lock-timeout', '0.5', '--detach');
    await eventually('orders is shrunk', async () => (await width()) === 4);
    const status = await eventually('only the held table is left', () =>
      rig.status().then((now) => now.blocker && now.tables.tablesLeft === 1 && now),
    );
    expect(status.blocker).toMatch(new RegExp(`postgres.public.held: .*${pid}`));
    expect(await rig.value('SELECT count(*)::int FROM held')).toBe(600);
    const progress = await rig.sql('SELECT stat_name, stat_value FROM ggrebalance.rebalance_progress');
    expect(progress).toContainEqual({ stat_name: 'Tables Left', stat_value: '1' });
    expect(await rig.rebalance('--clean')).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining('in progress'),
    });
    expect(await rig.complete('--rollback')).toMatchObject({ outcome: 'rolledBack' });
  });
  expect(await width()).toBe(6);
  expect(await rig.checksum('orders')).toBe(before);
  await expectEveryKindIntact();
  await rig.sql('DROP TABLE held');
});

test('6 segments become 4 and then 6, under writes and DDL', async () => {
  const clients = [await startWriter(rig), await startChurn(rig)];
  try {
    // Evening out the hosts would take a swap, and that would empty part of the unlogged table.
    await expectRunsToPlan(rig, ['orders'], ['--target-segment-count', '4', '--skip-rebalance'], '--parallel', '4');
    expect([segmentCount(await rig.topology()), await width()]).toEqual([4, 4]);
    await expectEveryKindIntact();
    const refused = await rig.rebalance('--rollback');
    expect(refused).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining('ggrebalance --target-segment-count 6'),
    });

    await expectRunsToPlan(
      rig,
      ['orders'],
      [
        '--target-segment-count',
        '6',
        '--target-hosts',
        'sdw1,sdw2,sdw3',
        '--target-datadirs',
        '/data1/primary,/data1/mirror',
      ],
      '--analyze',
      '--parallel',
      '4',
    );
  } finally {
    for (const client of clients) await client.stop();
  }
  for (const client of clients) await client.verify();
  expect([segmentCount(await rig.topology()), await width()]).toEqual([6, 6]);
  expect(await rig.sql(`SELECT 1 FROM pg_namespace WHERE nspname = 'gpexpand'`)).toEqual([]);
  expect(await rig.value(`SELECT count(*)::int FROM pg_stats WHERE tablename = 'orders'`)).toBe(2);
  await expectBalanced(rig, ['sdw1', 'sdw2', 'sdw3'], 'grouped');
  await expectEveryKindIntact();
  await expectCatalogClean(rig, 'shop');
  if (!IS_REAL) return;

  expect(await rig.utility('gpstop', '-a', '-r', '-M', 'fast')).toMatchObject({ exitCode: 0 });
  await expectEveryKindIntact();
  for (const database of ['shop', 'postgres']) await expectCatalogClean(rig, database);
});

test('--clean drops the ledger of a finished run', async () => {
  expect(await rig.complete('--clean')).toMatchObject({ outcome: 'cleaned' });
  expect(await rig.sql(`SELECT 1 FROM pg_namespace WHERE nspname = 'ggrebalance'`)).toEqual([]);
  expect(await rig.status()).toMatchObject({ phase: 'none' });
});
