import { expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { DATADIRS, eventually } from '../../support/rig.js';
import { eventRows, openSqlLake } from '../support/analysts.js';
import { OPTIONS, expandTo, intercept, openTestCluster, shrinkTo } from '../support/fixture.js';

const IS_STALLED = `SELECT EXISTS (SELECT 1 FROM pg_locks WHERE relation = 'ggflow.publication'::regclass AND NOT granted)
  AND EXISTS (SELECT 1 FROM pg_stat_activity WHERE application_name = 'psql' AND query LIKE 'INSERT%')`;

test("a move of the gateway's table does not give way to an insert that waits for the gateway, unless that keeps its snapshot", async () => {
  const [lake, cluster] = [await openSqlLake(), await openTestCluster()];
  /** Starts the script once the table is locked. Returns the state of the move. */
  const moveUnder = (script, resize) =>
    withSession(cluster.connect('postgres'), async (session) => {
      let isLocked, running;
      async function start(sql) {
        if (isLocked && !running) {
          running = lake.psql(script);
          await eventually('the insert waits for the gateway', () => lake.value(IS_STALLED));
        }
        isLocked ||= sql.includes('LOCK TABLE ONLY ggflow.publication');
      }
      const oid = await lake.value(`SELECT 'ggflow.publication'::regclass::oid`);
      const { state } = await cluster.tables.resize(cluster, intercept(session, start), oid, resize, OPTIONS);
      await running;
      await lake.expectSettled('events');
      return state;
    });
  const insert = (at) => `INSERT INTO lake.events ${eventRows(at, at + 99)}`;
  try {
    await lake.events('events');
    const repeatable = `BEGIN ISOLATION LEVEL REPEATABLE READ; ${insert(0)}; COMMIT; SELECT ggflow.wait()`;
    expect(await moveUnder(repeatable, shrinkTo(5))).toBe('busy');
    expect(await moveUnder(`${insert(100)}; SELECT ggflow.wait()`, shrinkTo(5))).toBe('done');
    expect(await moveUnder(`${insert(200)}; SELECT ggflow.wait()`, expandTo(6))).toBe('done');
    expect(await lake.totals('events')).toEqual({ rows: 300, distinct: 300 });
  } finally {
    await cluster.close();
    await lake.close();
  }
});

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
      // A move gives way to any query that outlasts the lock timeout, and here one of 3 s is always running.
      const resized = await lake
        .complete('-x', String(count), '--skip-rebalance', '--lock-timeout', '5', ...flags)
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
