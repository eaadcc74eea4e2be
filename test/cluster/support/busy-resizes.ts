// Whole resizes of a cluster whose warehouse is never idle.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { queryValue, withSession } from '../../../lib/postgres/session.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { expectCatalogClean, expectWhole } from '../../support/checks.js';
import { DATADIRS, eventually } from '../../support/rig.js';
import { expectPlaced, policyOf } from './online.js';
import { TABLES, createWarehouse, removeWrittenRows, startWorkload } from './workload.js';

const REPORT_SECONDS = Number(process.env.REPORT_SECONDS ?? 30);
export const LONGEST_TEST_MS = 3_600_000;
export const SHRINK = ['-x', '4', '--skip-rebalance'];
export const EXPAND = ['-x', '6', '--skip-rebalance', '--target-hosts', 'sdw1,sdw2,sdw3', ...DATADIRS];

export async function openBusyWarehouse(rig, database) {
  await rig.sql(`DROP DATABASE IF EXISTS ${database}`);
  await rig.sql(`CREATE DATABASE ${database}`);
  const inside = (work) => withSession(rig.connect({ database }), work);
  const policies = () => inside((session) => Promise.all(TABLES.map((name) => policyOf(session, name))));
  await inside(createWarehouse);
  // Its holes are worth a VACUUM after an expand.
  await inside((session) =>
    session.execute(
      `CREATE TABLE bulk AS SELECT id, md5(id::text) FROM generate_series(1, 60000) id DISTRIBUTED BY (id);
       CREATE TABLE held (id int) DISTRIBUTED BY (id)`,
    ),
  );
  const original = await policies();

  return {
    inside,
    /** Runs `resize` under the workload, which must be misled in nothing. Returns the errors that its sessions got. */
    async underWorkload(segments, resize) {
      await inside(removeWrittenRows);
      const workload = startWorkload(database, { reportSeconds: REPORT_SECONDS });
      let seen;
      try {
        await sleep(REPORT_SECONDS * 600);
        await resize();
      } finally {
        seen = await workload.stop();
      }
      expect([seen.wrongAnswers.slice(0, 10), seen.neverCompleted]).toEqual([[], []]);
      expect(segmentCount(await rig.topology())).toBe(segments);
      expect(await policies()).toEqual(original.map((policy) => policy.replace(/6$/, segments)));
      expect(await rig.status()).toMatchObject({ phase: 'finished', inTransit: [] });
      await inside(async (session) => {
        await session.execute('DROP TABLE IF EXISTS load');
        for (const name of ['orders', 'items', 'events', 'clicks', 'upgraded', 'sales', 'bulk']) {
          await expectPlaced(session, name);
        }
        expect(await queryValue(session, 'SELECT count(*)::int FROM bulk')).toBe(60_000);
        expect(await session.query('SELECT evtname FROM pg_event_trigger')).toEqual([]);
      });
      await expectWhole(rig);
      await expectCatalogClean(rig, database);
      return seen;
    },

    /** Starts a resize that one table keeps from finishing, and rolls it back once another has its new size and its key. */
    rollBackFromTheMiddle: (target, segments) =>
      inside(async (holder) => {
        await holder.execute('BEGIN; LOCK TABLE held IN ROW EXCLUSIVE MODE');
        const running = rig.rebalance(...target, '--no-progress');
        const hasMoved = async () => (await policies())[0] === `DISTRIBUTED BY (id) on ${segments}`;
        await eventually('orders has moved', hasMoved, LONGEST_TEST_MS / 4);
        running.kill('SIGINT');
        await running;
        const rollback = rig.complete('--rollback');
        await eventually('the rollback has begun', async () => (await rig.query()).isRollback);
        await holder.execute('COMMIT');
        expect(await rollback).toMatchObject({ outcome: 'rolledBack' });
      }),
  };
}
