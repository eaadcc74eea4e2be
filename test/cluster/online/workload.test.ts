// The tables of a warehouse that is never idle go from 6 of the cluster's segments to 4, and back.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { dropTransitSchema } from '../../../lib/greengage/online/clean-up.js';
import { allowExchanges } from '../../../lib/greengage/online/exchanges.js';
import { steerNewTables } from '../../../lib/greengage/online/new-tables.js';
import { SERVER } from '../../support/server.js';
import { expectCatalogClean } from '../support/fixture.js';
import { expectPlaced, openMover, openWarehouse, policyOf } from '../support/online.js';
import { TABLES, createWarehouse, startWorkload } from '../support/workload.js';

const DATABASE = 'ggflow_test_online_workload';
const REPORT_SECONDS = Number(process.env.REPORT_SECONDS ?? 8);
const { cluster, user, mover } = await openWarehouse(DATABASE);

/** Tries every table once a second until all are done, or `isEnough`. A replicated table needs a worker to itself. */
async function resize(segments, isEnough = () => false) {
  await steerNewTables(mover.session, SERVER.dialect, segments);
  await allowExchanges(mover.session);
  const deadline = Date.now() + 25 * REPORT_SECONDS * 1000;
  async function lane(names) {
    const worker = await openMover(cluster, DATABASE, mover.notes);
    for (let left = names; left.length > 0 && !(await isEnough()); await sleep(1000)) {
      const outcomes = Object.entries(await worker.step(left, segments, { lockTimeoutMs: 5000 }));
      const open = outcomes.filter(([, { state }]) => state !== 'done');
      expect(open.filter(([, { state }]) => state !== 'busy' || Date.now() > deadline)).toEqual([]);
      left = open.map(([name]) => name);
    }
    await worker.close();
  }
  await Promise.all([lane(['public.regions']), lane(TABLES.filter((name) => name !== 'public.regions'))]);
}

test('a shrink, a rollback from its middle, and an expand mislead nobody and lose nothing', async () => {
  await createWarehouse(user);
  const policies = await Promise.all(TABLES.map((name) => policyOf(user, name)));
  const expectWidth = async (segments) =>
    expect(await Promise.all(TABLES.map((name) => policyOf(user, name)))).toEqual(
      policies.map((policy) => policy.replace(/6$/, segments)),
    );
  const workload = startWorkload(DATABASE, { reportSeconds: REPORT_SECONDS });
  let seen;
  try {
    await sleep(REPORT_SECONDS * 1000);
    await resize(4, async () => (await policyOf(user, 'orders')).endsWith('(id) on 4'));
    await resize(6);
    await expectWidth(6);
    await resize(4);
    await expectWidth(4);
    await resize(6);
    await expectWidth(6);
  } finally {
    seen = await workload.stop();
  }
  expect(seen).toMatchObject({ wrongAnswers: [], neverCompleted: [] });
  // A table that is created just as the size changes its direction may not fit.
  expect(seen.errors.filter((error) => !/^an exchange: .*distribution policy/.test(error))).toEqual([]);
  expect(seen.errors.length).toBeLessThan(seen.completed['an exchange'] / 5);

  for (const name of ['orders', 'items', 'events', 'clicks', 'upgraded', 'sales']) await expectPlaced(user, name);
  await user.execute('DROP TABLE IF EXISTS load');
  expect(await dropTransitSchema(mover.job(6), 60_000)).toBe(true);
  await expectCatalogClean(DATABASE);
});
