import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { listDatabases } from '../../lib/greengage/cluster/catalog.js';
import { dialectOf } from '../../lib/greengage/cluster/dialect.js';
import { withCatalogEditor } from '../../lib/greengage/resize/catalog-edit.js';
import { connectDatabase } from '../../lib/greengage/resize/databases.js';
import { unmovableRelations } from '../../lib/greengage/resize/relations.js';
import { serverRedistribution } from '../../lib/greengage/resize/server.js';
import { inTransaction, queryValue, withSession } from '../../lib/postgres/session.js';
import { eventually } from '../support/rig.js';
import { SERVER, testIf } from '../support/server.js';
import { requireDisposable } from './support/disposable.js';
import { createEveryKind, expectLookupsWork, fingerprint } from './support/every-kind.js';
import {
  OPTIONS,
  connectUser,
  createDatabase,
  dropDatabase,
  expandTo,
  expectCatalogClean,
  intercept,
  once,
  openTestCluster,
  resizeDatabase,
  shrinkTo,
  untilWaitingForLock,
} from './support/fixture.js';

const DATABASE = 'ggflow_test_tables';
let cluster, session, user, oid, logged;

const oidOf = (name) => queryValue<number>(user, 'SELECT $1::regclass::oid', [name]);
const shrink = (through = session, options = {}, target = oid) =>
  cluster.tables.resize(cluster, through, target, shrinkTo(4), { ...OPTIONS, ...options });
const stateOf = async (name) =>
  (
    await user.query(
      `SELECT count(*)::int AS rows, sum(id)::int AS sum, count(DISTINCT gp_segment_id)::int AS segments FROM ${name}`,
    )
  )[0];
const WHOLE = { rows: 600, sum: 180300, segments: 6 };
const SHRUNK = { ...WHOLE, segments: 4 };
const createFilled = (name, clauses = 'DISTRIBUTED BY (id)') =>
  user.execute(`CREATE TABLE ${name} (id int) ${clauses}; INSERT INTO ${name} SELECT generate_series(1, 600)`);

beforeAll(async () => {
  await requireDisposable();
  cluster = { ...(await openTestCluster()), log: (level, message) => logged.push(`${level} ${message}`) };
  await createDatabase(cluster, DATABASE);
});
beforeEach(async () => {
  logged = [];
  session = await cluster.connect(DATABASE);
  user = await connectUser(DATABASE);
  await user.execute('DROP SCHEMA public CASCADE; CREATE SCHEMA public');
  await createFilled('t');
  oid = await oidOf('t');
});
afterEach(() => Promise.all([session.close(), user.close()]));
afterAll(async () => {
  if (!cluster) return;
  await dropDatabase(cluster, DATABASE);
  await cluster.close();
});

describe('relations', () => {
  test('every kind shrinks and expands again with its rows, keys and catalog unchanged', async () => {
    await createEveryKind(user);
    const before = await fingerprint(user);
    for (const resize of [shrinkTo(4), expandTo(6)]) {
      await resizeDatabase(cluster, session, resize);
      expect(await fingerprint(user)).toEqual(before);
      await expectLookupsWork(user);
      await expectCatalogClean(DATABASE);
    }
    const ours = `SELECT relname FROM pg_class WHERE relname ~ 'ggflow' UNION SELECT proname FROM pg_proc WHERE proname ~ 'ggflow'`;
    expect(await user.query(ours)).toEqual([]);
    await user.execute('DROP SCHEMA kinds CASCADE');
  });

  test('rows on the remaining segments stay where they are, and none are left on the departing ones', async () => {
    const places = () => user.query('SELECT id, gp_segment_id, ctid FROM t WHERE gp_segment_id < 4 ORDER BY id');
    const staying = await places();
    await shrink();
    expect(await places()).toEqual(expect.arrayContaining(staying));
    const sizes = `SELECT sum(bytes) FROM (SELECT pg_relation_size(${oid}) AS bytes FROM gp_dist_random('gp_id') WHERE gp_segment_id >= 4) parts`;
    expect(await queryValue(user, sizes)).toBe('0');
  });

  test('a table shrinks in steps, down to one segment', async () => {
    await createFilled('scattered', 'DISTRIBUTED RANDOMLY');
    for (const segments of [5, 2, 1]) {
      await resizeDatabase(cluster, session, shrinkTo(segments));
      for (const name of ['t', 'scattered']) expect(await stateOf(name)).toEqual({ ...WHOLE, segments });
    }
  });

  test('inheriting tables move one by one, and a second resize does nothing', async () => {
    await createFilled('kid', 'INHERITS (t)');
    expect([await shrink(), await shrink()]).toEqual([{ state: 'done' }, { state: 'done' }]);
    expect(await cluster.tables.pending(cluster, session, shrinkTo(4))).toMatchObject([{ name: 'public.kid' }]);
    expect(await stateOf('t')).toEqual({ rows: 1200, sum: 2 * WHOLE.sum, segments: 6 });
    await resizeDatabase(cluster, session, shrinkTo(4));
    expect([await stateOf('ONLY t'), await stateOf('kid')]).toEqual([SHRUNK, SHRUNK]);
  });

  testIf(SERVER.isVersion6, 'version 7 validates every exchange')(
    'a leaf with misfit rows is reported, and its tree left alone',
    async () => {
      await createFilled('tree', 'DISTRIBUTED BY (id) PARTITION BY RANGE (id) (START (1) END (601) EVERY (300))');
      await user.execute('ALTER TABLE tree EXCHANGE PARTITION FOR (1) WITH TABLE t WITHOUT VALIDATION');
      await expect(shrink(session, {}, await oidOf('tree'))).rejects.toThrow(/tree_1_prt_1 holds rows outside/);
      expect(await stateOf('tree_1_prt_1')).toEqual(WHOLE);
    },
  );

  testIf(SERVER.isVersion6, 'version 7 has no WITH OIDS')(
    'a table WITH OIDS moves with a warning, and is analyzed on request',
    async () => {
      await user.execute('SET gp_autostats_mode = none');
      await createFilled('old', 'WITH (oids = true) DISTRIBUTED BY (id)');
      const outcome = await shrink(session, { analyze: true }, await oidOf('old'));
      expect(outcome).toEqual({ state: 'done', warning: expect.stringMatching(/new OIDs\.$/) });
      expect(await queryValue(user, `SELECT reltuples FROM pg_class WHERE relname = 'old'`)).toBe(600);
    },
  );

  test("an index expression finds functions on the database's search path", async () => {
    await user.execute(`CREATE FUNCTION inner_f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
      CREATE FUNCTION outer_f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN inner_f($1); END';
      CREATE INDEX ON t (outer_f(id))`);
    await resizeDatabase(cluster, session, shrinkTo(4));
    await resizeDatabase(cluster, session, expandTo(6));
  });

  test('event triggers do not fire, and stay enabled', async () => {
    await user.execute(`CREATE FUNCTION veto() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''veto''; END';
      CREATE EVENT TRIGGER ordinary ON ddl_command_start EXECUTE PROCEDURE veto();
      CREATE EVENT TRIGGER always ON ddl_command_start EXECUTE PROCEDURE veto();
      ALTER EVENT TRIGGER always ENABLE ALWAYS`);
    try {
      await resizeDatabase(cluster, session, shrinkTo(4));
      await resizeDatabase(cluster, session, expandTo(6));
      const modes = await user.query('SELECT evtenabled AS mode FROM pg_event_trigger ORDER BY evtname');
      expect(modes).toEqual([{ mode: 'A' }, { mode: 'O' }]);
    } finally {
      await user.execute('DROP EVENT TRIGGER ordinary; DROP EVENT TRIGGER always');
    }
  });

  test('the in-place method needs a flag only on a kind of server that it was never run on', async () => {
    const untested = serverRedistribution(dialectOf('PostgreSQL 14.4 (Apache Cloudberry 2.0.0)'));
    await expect(untested.check(cluster, shrinkTo(4), false)).rejects.toThrow(/--allow-untested-shrink/);
    await untested.check(cluster, shrinkTo(4), true);
    await untested.check(cluster, expandTo(8), false);
    for (const flag of [false, true]) await cluster.tables.check(cluster, shrinkTo(4), flag);
  });

  test("the relations that Cloudberry's statements reject are found", async () => {
    await user.execute(`CREATE MATERIALIZED VIEW legacy AS TABLE t DISTRIBUTED BY (id cdbhash_int4_ops);
                        CREATE MATERIALIZED VIEW modern AS TABLE t DISTRIBUTED BY (id)`);
    expect(await cluster.tables.unmovable(session, shrinkTo(4))).toEqual([]);
    expect(await unmovableRelations(session, cluster.dialect, shrinkTo(4), false)).toEqual([
      'public.legacy (a materialized view with legacy hash operators)',
    ]);
    await session.execute(
      `BEGIN; SET LOCAL allow_system_table_mods = on; UPDATE pg_class SET relkind = 'd' WHERE oid = ${oid}`,
    );
    for (const resize of [shrinkTo(4), expandTo(8)])
      expect(await cluster.tables.unmovable(session, resize)).toEqual(['public.t (a directory table)']);
    await session.execute('ROLLBACK');
  });

  test('a table that was never analysed has its real size, and a locked one is not waited for', async () => {
    await user.execute(`SET gp_autostats_mode = none;
      CREATE TABLE heap AS SELECT i, md5(i::text) FROM generate_series(1, 50000) i DISTRIBUTED BY (i);
      CREATE TABLE tree (LIKE heap) WITH (appendonly = true, orientation = column) DISTRIBUTED BY (i)
        PARTITION BY RANGE (i) (START (1) END (50001) EVERY (25000));
      INSERT INTO tree TABLE heap`);
    const sizeOf = (pattern) =>
      queryValue(user, `SELECT sum(pg_table_size(oid))::float8 FROM pg_class WHERE relname ~ $1 AND relkind = 'r'`, [
        pattern,
      ]);
    const wanted = { 'public.heap': await sizeOf('^heap$'), 'public.tree': await sizeOf('^tree') };
    await user.execute('BEGIN; LOCK TABLE t');
    const pending = await cluster.tables.pending(cluster, session, shrinkTo(4));
    expect(pending.map(({ name }) => name).sort()).toEqual(['public.heap', 'public.t', 'public.tree']);
    for (const { name, bytes } of pending.filter(({ name }) => name in wanted)) {
      expect(wanted[name]).toBeGreaterThan(1e6);
      expect(bytes / wanted[name]).toBeCloseTo(1, 0);
    }
  });

  test("an append-optimised table moves though its file has another table's OID for its number", async () => {
    await createFilled('ao', 'WITH (appendonly = true) DISTRIBUTED BY (id)');
    // TRUNCATEs bring this about sooner or later. The coordinator's file is empty, so there it can just be renumbered.
    const path = await queryValue(user, `SELECT pg_relation_filepath('ao')`);
    await writeFile(join(cluster.coordinatorDir, dirname(path), String(oid)), '', { flag: 'wx' });
    await user.execute(
      `SET allow_system_table_mods = on; UPDATE pg_class SET relfilenode = ${oid} WHERE relname = 'ao'`,
    );
    expect([await shrink(session, {}, await oidOf('ao')), logged]).toEqual([{ state: 'done' }, []]);
    expect([await stateOf('ao'), await stateOf('t')]).toEqual([SHRUNK, WHOLE]);
  });

  test('rows too wide for a heap page, and domains with unmet checks, move unchanged', async () => {
    const names = Array.from({ length: 600 }, (_, index) => `c${index}`);
    await user.execute(`CREATE DOMAIN positive AS int;
      CREATE TABLE wide (id positive, ${names.map((name) => `${name} uuid DEFAULT md5('x')::uuid`)})
        WITH (appendonly = true) DISTRIBUTED RANDOMLY;
      INSERT INTO wide SELECT id FROM t; ALTER DOMAIN positive ADD CHECK (VALUE < 0) NOT VALID`);
    expect(await shrink(session, {}, await oidOf('wide'))).toEqual({ state: 'done' });
    expect(await stateOf('wide')).toEqual(SHRUNK);
  });

  test('several sessions shrink tables of one database at once', async () => {
    const names = ['a', 'b', 'c', 'd'];
    for (const name of names) await createFilled(name);
    const outcomes = await Promise.all(
      names.map((name) => withSession(cluster.connect(DATABASE), async (own) => shrink(own, {}, await oidOf(name)))),
    );
    expect(outcomes).toEqual(names.map(() => ({ state: 'done' })));
    for (const name of names) expect(await stateOf(name)).toEqual(SHRUNK);
  });
});

describe('other sessions', () => {
  test('a table dropped just before its lock is reported as dropped', async () => {
    expect(
      await shrink(
        intercept(
          session,
          once(/LOCK TABLE/, () => user.execute('DROP TABLE t')),
        ),
      ),
    ).toEqual({
      state: 'dropped',
    });
  });

  test('a table that becomes a partition just before its lock is left to its tree', async () => {
    await createFilled('tree', 'DISTRIBUTED BY (id) PARTITION BY RANGE (id) (START (1) END (601))');
    const exchange = () => user.execute('ALTER TABLE tree EXCHANGE PARTITION FOR (1) WITH TABLE t');
    expect(await shrink(intercept(session, once(/LOCK TABLE/, exchange)))).toEqual({ state: 'dropped' });
    expect(await stateOf('tree')).toEqual(WHOLE);
  });

  test('a table that takes the name just before the lock is left alone', async () => {
    const swap = () => user.execute('ALTER TABLE t RENAME TO renamed').then(() => createFilled('t'));
    expect(await shrink(intercept(session, once(/LOCK TABLE/, swap)))).toEqual({ state: 'done' });
    expect([await stateOf('renamed'), await stateOf('t')]).toEqual([SHRUNK, WHOLE]);
  });

  test('schemas that swap names during a move do not mix their tables', async () => {
    await user.execute('CREATE SCHEMA twin');
    await createFilled('twin.t');
    await user.execute('DELETE FROM twin.t WHERE id > 300');
    const twin = await stateOf('twin.t');
    const swap = () =>
      user.execute(
        'ALTER SCHEMA public RENAME TO x; ALTER SCHEMA twin RENAME TO public; ALTER SCHEMA x RENAME TO twin',
      );
    expect(await shrink(intercept(session, once(/CREATE FUNCTION/, swap)))).toEqual({ state: 'done' });
    expect([await stateOf('twin.t'), await stateOf('public.t')]).toEqual([SHRUNK, twin]);
    expect(logged).toEqual([
      expect.stringMatching(/^WARNING The move of \w+.public.t was undone after .*: public.t was renamed to twin.t$/),
    ]);
    await user.execute('DROP SCHEMA twin CASCADE');
  });

  test('a locked table is busy, and the blocker is named without its query', async () => {
    const pid = await queryValue(user, 'SELECT pg_backend_pid()');
    await user.execute(`BEGIN; SELECT 'secret' FROM t LIMIT 1`);
    const { state, blocker } = await shrink(session, { lockTimeoutMs: 100 });
    expect(state).toBe('busy');
    expect(blocker).toMatch(new RegExp(`^pid ${pid} .*application shop`));
    expect(blocker).not.toContain('secret');
    await user.execute('COMMIT');
    expect(await shrink()).toEqual({ state: 'done' });
  });

  test('rows committed while the move waits for its lock are moved too', async () => {
    await user.execute('BEGIN; INSERT INTO t SELECT 0 FROM t; INSERT INTO t SELECT -id FROM t WHERE id > 0');
    const moving = shrink(session, { lockTimeoutMs: 60_000 });
    await untilWaitingForLock(cluster, 'ggflow test');
    await user.execute('COMMIT');
    expect(await moving).toEqual({ state: 'done' });
    expect(await stateOf('t')).toEqual({ rows: 1800, sum: 0, segments: 4 });
  });

  test('a REPEATABLE READ snapshot taken during the move makes it give way', async () => {
    const begin = () => user.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    const outcome = await shrink(intercept(session, once(/^INSERT/, begin)), { lockTimeoutMs: 200 });
    expect(outcome).toMatchObject({ state: 'busy', blocker: expect.stringContaining('snapshot') });
    expect(logged).toEqual([
      expect.stringMatching(/was undone after .*: it gave way to pid .*application shop.*snapshot/),
    ]);
    expect(await stateOf('t')).toEqual(WHOLE);
  });

  const shrinkAhead = async (sql) => {
    let queued;
    const queue = () => {
      queued = user.execute(sql);
      return untilWaitingForLock(cluster, 'shop');
    };
    const { state } = await shrink(intercept(session, once(/^INSERT/, queue)), { lockTimeoutMs: 200 });
    return { state, rows: await queued };
  };

  test.each([
    `COPY t TO '/dev/null'`,
    `COPY (SELECT * FROM t) TO '/dev/null'`,
    'SELECT * FROM t',
    'DELETE FROM t',
    'INSERT INTO t SELECT * FROM t',
    'CREATE TABLE duplicate AS SELECT * FROM t',
  ])('a queued "%s" makes the move give way, and sees every row', async (sql) => {
    expect(await shrinkAhead(sql)).toEqual({ state: 'busy', rows: 600 });
  });

  const COUNT_LATE = `CREATE FUNCTION count_late() RETURNS bigint STABLE LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(2); RETURN (SELECT count(*) FROM t); END'`;

  test.each([
    ['a shrink', shrinkTo(4)],
    ['an expand', expandTo(6)],
  ])('a snapshot taken just as %s commits gets an error, and no wrong count', async (_, resize) => {
    if (resize.direction === 'expand') await shrink();
    await user.execute(COUNT_LATE);
    let counting;
    async function begin() {
      counting = queryValue(user, 'SELECT count_late()').catch((error) => error.code);
      await sleep(300);
    }
    const late = intercept(session, once(/^COMMIT/, begin));
    expect(await cluster.tables.resize(cluster, late, oid, resize, OPTIONS)).toEqual({ state: 'done' });
    expect(await counting).toBe('57014');
    expect(await stateOf('t')).toEqual({ ...WHOLE, segments: resize.segmentCount });
  });

  test('a snapshot taken just as the move commits is left alone if it reads other tables', async () => {
    await createFilled('other');
    const begin = () => user.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    expect(await shrink(intercept(session, once(/^COMMIT/, begin)))).toEqual({ state: 'done' });
    expect(await stateOf('other')).toEqual(WHOLE);
    await user.execute('COMMIT');
    expect(await stateOf('t')).toEqual(SHRUNK);
  });

  test('a tree with too many leaves to guard waits for the database, and a new connection for its commit', async () => {
    await createFilled('tree', 'DISTRIBUTED BY (id) PARTITION BY RANGE (id) (START (1) END (601) EVERY (15))');
    const tree = await oidOf('tree');
    expect(await shrink(session, {}, tree)).toMatchObject({
      state: 'busy',
      blocker: expect.stringMatching(/application shop.*a connection to the database/),
    });
    await user.close();
    let counting;
    async function connect() {
      counting = withSession(connectUser(DATABASE), (late) =>
        queryValue(late, `${COUNT_LATE.replace('FROM t', 'FROM tree_1_prt_40')}; SELECT count_late()`),
      );
      await sleep(500);
    }
    await eventually('the tree moves', async () => {
      return (await shrink(intercept(session, once(/^COMMIT/, connect)), {}, tree)).state === 'done';
    });
    expect(await counting).toBe('15');
    user = await connectUser(DATABASE);
    expect(await stateOf('tree')).toEqual(SHRUNK);
  });

  test("other tables' DDL does not wait for a shrink in place", async () => {
    const create = () => user.execute('SET lock_timeout = 1000; CREATE TABLE meanwhile (id int) DISTRIBUTED BY (id)');
    expect(await shrink(intercept(session, once(/^INSERT/, create)))).toEqual({ state: 'done' });
  });

  test('an expand goes leaf by leaf, and keeps the leaves that it has finished', async () => {
    await createFilled('tree', 'DISTRIBUTED BY (id) PARTITION BY RANGE (id) (START (1) END (601) EVERY (200))');
    const tree = await oidOf('tree');
    await shrink(session, {}, tree);
    const expand = (through) => cluster.tables.resize(cluster, through, tree, expandTo(6), OPTIONS);
    const cutShort = once(/ALTER TABLE .*prt_2 SET/, () => Promise.reject(new Error('The window has closed.')));
    await expect(expand(intercept(session, cutShort))).rejects.toThrow('window');
    const spread = () => Promise.all([1, 2, 3].map(async (at) => (await stateOf(`tree_1_prt_${at}`)).segments));
    expect([await spread(), await stateOf('tree')]).toEqual([[6, 4, 4], WHOLE]);
    const rewritten = [];
    await expand(intercept(session, (sql) => rewritten.push(...(sql.match(/prt_\d(?= SET)/) ?? []))));
    expect([rewritten, await spread()]).toEqual([
      ['prt_2', 'prt_3'],
      [6, 6, 6],
    ]);
  });

  test('temp tables are not pending, and their owner is named', async () => {
    await user.execute('DROP TABLE t; CREATE TEMP TABLE scratch (id int)');
    expect(await cluster.tables.pending(cluster, session, shrinkTo(4))).toEqual([]);
    expect(await cluster.tables.temporaryTableOwners(session, 4)).toEqual([
      expect.objectContaining({ description: expect.stringContaining('application shop') }),
    ]);
    expect(await cluster.tables.temporaryTableOwners(session, 6)).toEqual([]);
  });
});

describe.each(['coordinator', 'everywhere'])('a database closed to connections (%s)', (scope) => {
  const NAME = 'ggflow "closed" test';
  const update = `UPDATE pg_database SET datallowconn = false WHERE datname = '${NAME}'`;
  const access = () =>
    user.query(
      `SELECT -1 AS content, datallowconn FROM pg_database WHERE datname = $1
       UNION ALL SELECT gp_segment_id, datallowconn FROM gp_dist_random('pg_database') WHERE datname = $1
       UNION ALL SELECT -2, true FROM pg_db_role_setting WHERE setconfig::text ~ 'ggflow' ORDER BY 1`,
      [NAME],
    );

  test('is shrunk and closed again, also after a connection was cut off midway', async () => {
    await createDatabase(cluster, NAME);
    try {
      await withSession(connectUser(NAME), (inside) =>
        inside.execute('CREATE TABLE t AS SELECT generate_series(1, 60)'),
      );
      await session.execute(`SET allow_system_table_mods = on; ${update}`);
      if (scope === 'everywhere') {
        await inTransaction(session, () =>
          withCatalogEditor(session, (edit) =>
            edit.everywhere('pg_database', '*', update.replace('pg_database', '%s'), 1),
          ),
        );
      }
      const closed = await access();
      const find = async () => (await listDatabases(cluster.session)).find(({ name }) => name === NAME);

      const doomed = await openTestCluster();
      const connect = async (name) => (name === NAME && (await doomed.close()), doomed.connect(name));
      await expect(connectDatabase({ ...doomed, connect }, await find())).rejects.toThrow();
      expect(await access()).not.toEqual(closed);

      await withSession(connectDatabase(cluster, await find()), (inside) =>
        resizeDatabase(cluster, inside, shrinkTo(4)),
      );
      expect(await access()).toEqual(closed);
    } finally {
      await dropDatabase(cluster, NAME);
    }
  });
});
