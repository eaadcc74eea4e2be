import { expect, test } from '@jest/globals';
import { DATADIRS } from '../../support/rig.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

test('an attached table serves on through a shrink and an expand, and loses no committed row', async () => {
  const lake = await openSqlLake();
  try {
    await lake.events('events', { partitionBy: 'bucket(8, event_id)' });
    const committed = new Set();
    const doubtful = new Set();
    let [batch, isResizing] = [0, true];
    async function insert() {
      const at = batch++;
      const { exitCode } = await lake.tryPsql(
        `INSERT INTO lake.events ${eventRows(at * 100, at * 100 + 99)}; SELECT pg_sleep(3)`,
      );
      (exitCode === 0 ? committed : doubtful).add(at);
      return exitCode;
    }

    for (const [count, ...flags] of [[4], [6, '--target-hosts', 'sdw1,sdw2,sdw3', ...DATADIRS]]) {
      isResizing = true;
      const inserting = (async () => {
        while (isResizing) await insert();
      })();
      const resized = await lake
        .complete('-x', String(count), '--skip-rebalance', ...flags)
        .finally(() => (isResizing = false));
      await inserting;
      expect([resized.outcome, await insert()]).toEqual(['done', 0]);
      expect((await lake.psql(`EXPLAIN INSERT INTO lake.events TABLE lake.shape`)).join()).toContain(
        `Motion ${count}:${count}`,
      );
      expect(new Set(await lake.psql('SELECT gp_execution_segment() FROM lake.events')).size).toBe(count);
      const found = await lake.sql(
        'SELECT event_id / 100 AS at, count(*)::int AS rows FROM lake.events GROUP BY 1 ORDER BY 1',
      );
      expect(found.filter(({ at, rows }) => rows !== 100 || !doubtful.has(at))).toEqual(
        [...committed].map((at) => ({ at, rows: 100 })),
      );
    }
    await lake.expectSettled('events');
  } finally {
    await lake.close();
  }
});
