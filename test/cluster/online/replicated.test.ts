import { describe, expect, test } from '@jest/globals';
import { queryValue } from '../../../lib/postgres/session.js';
import { eventually } from '../../support/rig.js';
import { intercept, once, untilWaitingForLock } from '../support/fixture.js';
import { ROWS, busyWith, count, openMover, openWarehouse, policyOf } from '../support/online.js';

const DATABASE = 'ggflow_test_online_replicated';
const { cluster, user, mover, connect, create, holdSnapshot } = await openWarehouse(DATABASE);
const copiesOf = async (session, name) =>
  (await session.query(`SELECT count(*)::int FROM gp_dist_random('${name}') GROUP BY gp_execution_segment()`)).map(
    (row) => row.count,
  );

describe('a shrink', () => {
  /** A report that reads the table until the gate is opened. */
  async function startReport(name) {
    await user.execute('DROP SEQUENCE IF EXISTS gate; CREATE SEQUENCE gate');
    const reporter = await connect();
    const ended = reporter.execute(
      `DO $$ BEGIN PERFORM count(*) FROM ${name}; WHILE NOT (SELECT is_called FROM gate) LOOP PERFORM pg_sleep(0.1); END LOOP; END $$`,
    );
    await eventually('the report reads', () => count(user, `pg_locks WHERE relation = 'gate'::regclass`));
    return () => user.execute(`SELECT nextval('gate')`).then(() => ended);
  }

  test('holds up writers but no reader until an older plan has ended, also once the worker is dead', async () => {
    const name = await create('replicated');
    const endReport = await startReport(name);
    const victim = await openMover(cluster, DATABASE);
    expect(await victim.step([name], 4)).toEqual({ [name]: busyWith('a plan for the old size') });
    await victim.close();

    const impatient = await connect(`SET lock_timeout = '3s'`);
    await expect(impatient.execute(`DELETE FROM ${name}`)).rejects.toThrow('lock timeout');
    expect(await count(impatient, name)).toBe(ROWS);
    expect(await mover.step([name], 4)).toEqual({ [name]: busyWith('a plan for the old size') });
    await expect(impatient.execute('SELECT gp_expand_lock_catalog()')).rejects.toThrow('lock timeout');

    await endReport();
    await mover.finish([name], 4);
    expect(await policyOf(user, name)).toBe('DISTRIBUTED REPLICATED on 4');
  });

  test('is taken back for a writer if an older plan is idle, and that plan then sees later writes', async () => {
    const name = await create('replicated');
    const reader = await connect(
      `PREPARE copies AS SELECT count(*) FROM gp_dist_random('${name}')`,
      'BEGIN',
      'EXECUTE copies',
    );
    expect(await mover.step([name], 4)).toEqual({ [name]: busyWith('a plan for the old size') });
    await user.execute(`INSERT INTO ${name} VALUES (1000)`);
    expect(await policyOf(user, name)).toBe('DISTRIBUTED REPLICATED on 6');
    expect(await queryValue(reader, 'EXECUTE copies')).toBe(String(6 * (ROWS + 1)));
  });
});

describe.each(['replicated', 'replicated_columns'])('an expand of %s', (shape) => {
  async function prepare() {
    const name = await create(shape);
    await mover.finish([name], 4);
    await user.execute(`DELETE FROM ${name} WHERE id > 500`);
    return name;
  }
  const duringCopy = (action) => {
    const first = once(/^DELETE FROM ONLY/, action);
    return { connect: async (segment) => intercept(await mover.job(6).connect(segment), first) };
  };

  test('replaces stale copies, and a REPEATABLE READ writer that queued during it reads the new ones whole', async () => {
    const name = await prepare();
    const writer = await connect('BEGIN ISOLATION LEVEL REPEATABLE READ');
    let written;
    const meanwhile = duringCopy(async () => {
      written = writer.execute(`INSERT INTO ${name} VALUES (1000)`);
      await untilWaitingForLock(cluster, 'shop');
    });
    expect(await mover.step([name], 6, meanwhile)).toEqual({ [name]: { state: 'done' } });
    await written;
    expect(await copiesOf(writer, name)).toEqual([501, 501, 501, 501, 501, 501]);
  });

  test('frees no writer before its commit, although the session with the lock has lost its client', async () => {
    const name = await prepare();
    const victim = await openMover(cluster, DATABASE);
    const impatient = await connect(`SET lock_timeout = '1s'`);
    let isDeclaring = false;
    let write;
    async function cutOff(sql) {
      isDeclaring ||= sql.includes('set_policies');
      if (!isDeclaring || sql !== 'COMMIT') return;
      await victim.coordinator.close();
      write = await impatient.execute(`DELETE FROM ${name}`).catch((error) => error.message);
    }
    const outcomes = await victim.step([name], 6, { session: intercept(victim.session, cutOff) });
    expect(outcomes[name]).toMatchObject({ state: 'failed' });
    expect(write).toContain('lock timeout');
    expect(await copiesOf(user, name)).toEqual([500, 500, 500, 500, 500, 500]);
  });

  test('gives way to a snapshot from before the last write', async () => {
    const name = await prepare();
    await holdSnapshot();
    expect(await mover.step([name], 6, { lockTimeoutMs: 100 })).toEqual({ [name]: busyWith('a snapshot') });
    expect(await policyOf(user, name)).toBe('DISTRIBUTED REPLICATED on 4');
  });

  test('gives way to a snapshot that a new segment had before the copy', async () => {
    const name = await prepare();
    const meanwhile = duringCopy(() =>
      connect('BEGIN ISOLATION LEVEL REPEATABLE READ', `SELECT 1 FROM gp_dist_random('pg_class')`),
    );
    expect(await mover.step([name], 6, { ...meanwhile, lockTimeoutMs: 100 })).toEqual({
      [name]: busyWith('a snapshot'),
    });
  });
});
