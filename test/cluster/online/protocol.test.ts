// The protocol of lib/greengage/online, on tables that span 6 or 4 of the cluster's segments.
import { describe, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { dropTransitSchema, tablesInTransit } from '../../../lib/greengage/online/clean-up.js';
import { queryValue } from '../../../lib/postgres/session.js';
import { SERVER, testIf } from '../../support/server.js';
import * as fixture from '../support/fixture.js';
import {
  ROWS,
  SHAPES,
  busyWith,
  contentsOf,
  count,
  expectPlaced,
  openMover,
  openWarehouse,
  policyOf,
} from '../support/online.js';

const { intercept } = fixture;
const DATABASE = 'ggflow_test_online';
const { cluster, user, mover, connect, create, holdSnapshot, before } = await openWarehouse(DATABASE);

test('tables of every shape and key type get the placement that the server would give them', async () => {
  await user.execute(`
    CREATE TYPE mood AS ENUM ('0', '1', '2', '3', '4', '5', '6');
    CREATE DOMAIN code AS varchar(9); CREATE DOMAIN short_code AS code;
    CREATE FUNCTION tens(int) RETURNS int IMMUTABLE STRICT LANGUAGE sql AS 'SELECT pg_catalog.hashint4($1 / 10)';
    CREATE OPERATOR CLASS tens_ops FOR TYPE int USING hash AS OPERATOR 1 =, FUNCTION 1 tens(int);
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
    CREATE VIEW source AS SELECT id, nullif(id % 50, 0)::int8 AS big, nullif(id % 11, 0)::text COLLATE "C" AS word,
      id::text::short_code AS code, date '2020-01-01' + id AS day, id % 2 = 0 AS flag, id::text::bytea AS bytes,
      id / 8.0 AS amount, md5(id::text)::uuid AS uuid, textin(int4out(id % 7))::mood AS mood, ARRAY[id, 1] AS list
      FROM generate_series(1, ${ROWS}) id`);
  const keys = ['big', 'word', 'code', 'day', 'flag, bytes', 'amount', 'uuid', 'mood', 'list', 'word, big, mood'];
  const names = [];
  for (const [at, key] of [...keys, 'id tens_ops'].entries()) {
    names.push(`public."it's ${at}"`);
    await user.execute(`CREATE TABLE ${names[at]} AS SELECT * FROM source DISTRIBUTED BY (${key})`);
  }
  for (const shape of Object.keys(SHAPES)) names.push(await create(shape));
  names.push(await create('plain', 'guarded'), await create('keyed', 'ruled'), 'public.child');
  await user.execute(`
    CREATE TABLE child (extra text) INHERITS (plain); INSERT INTO child SELECT *, 'x' FROM keyed;
    ALTER TABLE guarded DROP COLUMN day, ADD CHECK (n > 0) NOT VALID;
    CREATE TRIGGER refuse BEFORE INSERT OR DELETE ON guarded FOR EACH ROW EXECUTE PROCEDURE refuse();
    CREATE RULE ignore AS ON INSERT TO ruled DO INSTEAD NOTHING; ALTER TABLE ruled ENABLE ALWAYS RULE ignore`);
  const describeAll = (read) => Promise.all(names.map((name) => read(user, name)));
  const policies = await describeAll(policyOf);
  const contents = await describeAll(contentsOf);

  for (const segments of [4, 6]) {
    await mover.finish(names, segments);
    expect(await describeAll(policyOf)).toEqual(policies.map((policy) => policy.replace(/6$/, segments)));
    expect(await describeAll(contentsOf)).toEqual(contents);
    for (const name of names) await expectPlaced(user, name);
  }
  await expect(user.execute('INSERT INTO guarded VALUES (1, 1)')).rejects.toThrow('fired');
  expect(await user.execute('INSERT INTO ruled VALUES (-1)')).toBe(0);
  await expect(user.execute('DROP OPERATOR CLASS tens_ops USING hash')).rejects.toThrow('depend on it');
  await user.execute(`DROP TABLE ${names.join(', ')}`);
});

// ORCA reads a policy of several columns with no copy of it, so the coordinator may crash if one is replaced under it.
for (const [kind, isRead] of [
  ['table', false],
  ['table', true],
  ['materialized view', false],
]) {
  testIf(SERVER.usesOrca, 'this server has no ORCA')(
    `no statement begins on a ${kind} with two key columns as its policy is committed${isRead ? ', under a report' : ''}`,
    async () => {
      let name = await create('keyed_pair');
      if (kind !== 'table') {
        await user.execute(`CREATE MATERIALIZED VIEW paired AS TABLE ${name} DISTRIBUTED BY (id, day)`);
        name = 'public.paired';
      }
      const [report, reader] = [await connect(), await connect()];
      const probe = await connect('SET lock_timeout = 20');
      if (isRead) await report.execute(`BEGIN; LOCK ${name} IN ACCESS SHARE MODE`);
      const [outcomes, counts] = [[], []];
      let isDeclaring = false;
      const session = intercept(mover.session, async (sql) => {
        if (/set_policies\(.*true\)$/.test(sql)) isDeclaring = true;
        if (sql !== 'COMMIT' || !isDeclaring) return;
        isDeclaring = false;
        outcomes.push(await count(probe, name).catch(({ code }) => code));
        counts.push(count(reader, name));
      });
      await mover.step([name], 4, { session });
      await report.execute('COMMIT');
      await mover.finish([name], 4, { session });
      expect(new Set(outcomes)).toEqual(new Set(['55P03']));
      expect(new Set(await Promise.all(counts))).toEqual(new Set([ROWS]));
    },
  );
}

describe.each([
  ['a shrink', 6, 4],
  ['an expand', 4, 6],
])('during %s', (_, from, to) => {
  async function prepare(shape) {
    const name = await create(shape);
    await mover.finish([name], from);
    return name;
  }

  async function expectRight(session, name, rows = ROWS) {
    for (const optimizer of SERVER.usesOrca ? ['off', 'on'] : ['off']) {
      await session.execute(`SET optimizer = ${optimizer}`);
      const lookups = [1, 2, 3, 4, 5, 6, 7, 8].map((id) =>
        count(session, `${name} WHERE id = ${id} AND day = ${id % 3}`),
      );
      expect(await Promise.all(lookups)).toEqual([1, 1, 1, 1, 1, 1, 1, 1]);
      expect(await count(session, `${name} a JOIN ${name} b USING (id, day)`)).toBe(rows);
    }
    expect(await session.execute(`COPY (SELECT * FROM ${name}) TO '/dev/null'`)).toBe(rows);
  }

  test.each(['keyed', 'tree', 'legacy'])(
    'an older snapshot reads all of %s, and holds up only its key',
    async (shape) => {
      const name = await prepare(shape);
      const report = await holdSnapshot();
      expect(await mover.step([name], to)).toEqual({ [name]: busyWith('a snapshot from before the move') });
      await user.execute(`INSERT INTO ${name} SELECT id, id % 3, 0 FROM generate_series(1001, 1100) id`);
      await expectRight(report, name);
      await expectRight(user, name, ROWS + 100);

      await holdSnapshot();
      await report.execute('COMMIT');
      expect(await mover.step([name], to)).toEqual({ [name]: { state: 'done' } });
      await expectPlaced(user, name);
    },
  );

  test.each(['plain', 'pair', 'legacy'])('no row of %s moves while a transaction has an older plan', async (shape) => {
    const name = await prepare(shape);
    const reader = await connect(`PREPARE total AS SELECT count(*) FROM ${name}`, 'BEGIN', 'EXECUTE total');
    expect(await mover.step([name], to)).toEqual({ [name]: busyWith('a plan that would miss moved rows') });
    await user.execute(`INSERT INTO ${name} SELECT id, id % 3, 0 FROM generate_series(1001, 1100) id`);
    expect(await queryValue(reader, 'EXECUTE total')).toBe(String(ROWS + 100));
    await reader.execute('COMMIT');
    await mover.finish([name], to);
    expect(await queryValue(reader, 'EXECUTE total')).toBe(String(ROWS + 100));
    await expectPlaced(user, name);
  });

  test('a REPEATABLE READ writer that queued behind the move sees every row, and readers and DDL go on', async () => {
    const name = await prepare('keyed');
    const writer = await connect('BEGIN ISOLATION LEVEL REPEATABLE READ');
    await connect('BEGIN', 'CREATE TEMP TABLE unfinished (id int) DISTRIBUTED BY (id)');
    const impatient = await connect(`SET lock_timeout = '2s'`);
    let written;
    const meanwhile = before(/^DELETE FROM ONLY/, async () => {
      written = writer.execute(`INSERT INTO ${name} VALUES (1000, 1, 0)`);
      await fixture.untilWaitingForLock(cluster, 'shop');
      await expectRight(impatient, name);
      await impatient.execute('CREATE TABLE passing (id int) DISTRIBUTED BY (id); DROP TABLE passing');
    });
    expect(await mover.step([name], to, meanwhile)).toEqual({ [name]: busyWith('a snapshot') });
    await written;
    await expectRight(writer, name, ROWS + 1);
    await writer.execute('COMMIT');
    await mover.finish([name], to);
    await expectPlaced(user, name);
  });

  test('a kill at any commit leaves the tables right and their keys unique, and the next worker goes on', async () => {
    const names = [await prepare('keyed_pair'), await prepare('tree')];
    const contents = await contentsOf(user, names[0]);
    const notes = new Map();
    // Each worker gets one commit further than the last, or it would never pass a step that has several.
    for (let commits = 0; (await policyOf(user, names[0])) !== `DISTRIBUTED BY (id, day) on ${to}`; commits++) {
      const victim = await openMover(cluster, DATABASE, notes);
      let left = commits;
      const kill = (sql) => sql === 'COMMIT' && left-- === 0 && victim.close();
      const sessions = { session: intercept(victim.session, kill), coordinator: intercept(victim.coordinator, kill) };
      await victim.step(names, to, sessions).catch(() => undefined);
      await victim.close();
      for (const name of names) expect(await count(user, `${name} a JOIN ${name} b USING (id)`)).toBe(ROWS);
      for (const id of [1, 2, 3, 4]) {
        const twin = user.execute(`INSERT INTO ${names[0]} VALUES (${id}, ${id % 3}, 1)`);
        await expect(twin).rejects.toThrow('duplicate key');
      }
    }
    await mover.finish(names, to);
    expect(await contentsOf(user, names[0])).toBe(contents);
    for (const name of names) await expectPlaced(user, name);
  });
});

describe('a partitioned table of which one leaf has moved', () => {
  async function halfMoved() {
    const name = await create('tree');
    const stop = new AbortController();
    const changes = { ...before(/^INSERT INTO public.tree_1_prt_2/, () => stop.abort()), signal: stop.signal };
    await expect(mover.step([name], 4, changes)).rejects.toThrow('aborted');
    expect(await count(user, 'tree_1_prt_1 WHERE gp_segment_id >= 4')).toBe(0);
    expect(await count(user, 'tree_1_prt_2 WHERE gp_segment_id >= 4')).toBeGreaterThan(0);
    return name;
  }

  test('takes new partitions and rows, and its finished leaf is not moved again', async () => {
    const name = await halfMoved();
    await user.execute(`
      ALTER TABLE tree ADD PARTITION late START (3) END (4); INSERT INTO tree SELECT id, 3 FROM generate_series(1, 50) id;
      INSERT INTO tree_1_prt_1 SELECT id, 0 FROM generate_series(1, 50) id; CREATE TABLE twin (LIKE tree)`);
    await user.execute('INSERT INTO twin SELECT id, 2 FROM generate_series(1, 50) id');
    await user.execute('ALTER TABLE tree EXCHANGE PARTITION FOR (2) WITH TABLE twin');
    const again = before(/^INSERT INTO public.tree_1_prt_1/, () => Promise.reject(new Error('It was moved again.')));
    expect(await mover.step([name], 4, again)).toEqual({ [name]: { state: 'done' } });
    expect(await count(user, name)).toBe(ROWS - ROWS / 3 + 150);
    await expectPlaced(user, name);

    expect(await tablesInTransit(mover.coordinator, SERVER.dialect)).toEqual(['public.twin']);
    await mover.finish(['public.twin'], 4);
    expect(await policyOf(user, 'twin')).toBe('DISTRIBUTED BY (id) on 4');
    await expectPlaced(user, 'twin');
  });

  test('can be sent back', async () => {
    const name = await halfMoved();
    await mover.finish([name], 6);
    expect(await count(user, name)).toBe(ROWS);
    await expectPlaced(user, name);
  });

  testIf(!SERVER.isVersion6, 'version 6 moves no row between partitions')(
    'loses no row that an UPDATE sends to the finished leaf',
    async () => {
      const name = await halfMoved();
      await user.execute('UPDATE tree SET day = 0 WHERE day = 1');
      await mover.finish([name], 4);
      expect(await count(user, name)).toBe(ROWS);
      await expectPlaced(user, name);
    },
  );
});

test('a partition may be dropped while its table is being read from the catalog', async () => {
  const name = await create('tree');
  const drop = fixture.once(/FROM pg_attribute/, () => user.execute('ALTER TABLE tree DROP PARTITION FOR (2)'));
  const outcomes = await mover.step([name], 4, { coordinator: intercept(mover.coordinator, drop) });
  expect(outcomes).toEqual({ [name]: { state: 'done' } });
  expect(await count(user, name)).toBe((ROWS * 2) / 3);
});

test('a table with strays cannot be given a unique index', async () => {
  await user.execute(
    'CREATE TABLE loose AS SELECT id, id AS day FROM generate_series(1, 100) id DISTRIBUTED BY (id, day)',
  );
  const report = await holdSnapshot();
  await mover.step(['public.loose'], 4);
  const index = () => user.execute('CREATE UNIQUE INDEX ON loose (id, day)');
  await expect(index()).rejects.toThrow(/cannot be given a unique index|could not find equality operator/);
  await report.execute('COMMIT');
  await mover.finish(['public.loose'], 4);
  await index();
});

test('a backup of a table in transit is restored with its key columns, and gets its key back', async () => {
  const name = await create('plain');
  const report = await holdSnapshot();
  await mover.step([name], 4);
  const { stdout: dump } = await execa('pg_dump', ['--gp-syntax', DATABASE]);
  await report.execute('COMMIT');
  await mover.finish([name], 4);

  await fixture.createDatabase(cluster, `${DATABASE}_restored`);
  try {
    await execa('psql', ['-Xq', '-v', 'ON_ERROR_STOP=1', `${DATABASE}_restored`], { input: dump });
    const restorer = await openMover(cluster, `${DATABASE}_restored`);
    expect(await tablesInTransit(restorer.coordinator, SERVER.dialect)).toEqual([name]);
    await restorer.finish([name], 6);
    expect(await policyOf(restorer.session, name)).toBe('DISTRIBUTED BY (id) on 6');
    expect(await contentsOf(restorer.session, name)).toBe(await contentsOf(user, name));
    await expectPlaced(restorer.session, name);
  } finally {
    await fixture.dropDatabase(cluster, `${DATABASE}_restored`);
  }
});

test('a move gives way to a TRUNCATE that has a reader behind it', async () => {
  const name = await create('plain');
  await user.execute(`CREATE FUNCTION slow(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                      AS 'BEGIN PERFORM pg_sleep(CASE WHEN current_query() ~ ''^INSERT'' THEN 600 ELSE 0 END); RETURN $1; END';
                      CREATE INDEX ON plain (slow(id))`);
  const [loader, reader] = [await connect(), await connect()];
  let truncated, read;
  const meanwhile = before(/^INSERT INTO public.plain/, async () => {
    truncated = loader.execute('TRUNCATE plain');
    await fixture.untilWaitingForLock(cluster, 'shop');
    read = count(reader, name);
  });
  expect(await mover.step([name], 4, meanwhile)).toEqual({ [name]: busyWith('readers queued behind it') });
  await truncated;
  expect(await read).toBe(0);
  await mover.finish([name], 4);
});

test.each(['plain', 'tree'])(
  '%s moves though write transactions overlap, and each outlasts the lock timeout',
  async (shape) => {
    const name = await create(shape);
    let [isWriting, written] = [true, 0];
    const writers = [0, 1500].map(async (delayMs) => {
      const writer = await connect(`SELECT pg_sleep(${delayMs / 1000})`);
      while (isWriting) {
        await writer.execute(
          `INSERT INTO ${name} SELECT -id, id % 3, 0 FROM generate_series(1, 3) id; SELECT pg_sleep(3)`,
        );
        written += 3;
      }
    });
    await user.execute('SELECT pg_sleep(2)');
    await mover.finish([name], 4).finally(() => (isWriting = false));
    await Promise.all(writers);
    expect(await count(user, name)).toBe(ROWS + written);
    await expectPlaced(user, name);
  },
);

test('a writer that holds one leaf and comes to need the table is not made a victim of deadlock', async () => {
  const name = await create('tree');
  const writer = await connect('BEGIN', 'LOCK TABLE tree_1_prt_3 IN ROW EXCLUSIVE MODE');
  const moving = mover.step([name], 4, { lockTimeoutMs: 60_000 });
  await fixture.untilWaitingForLock(cluster, 'ggflow test');
  await writer.execute('SELECT pg_sleep(1.2); INSERT INTO tree VALUES (0, 0, 0)');
  expect(await moving).toEqual({ [name]: busyWith('need of another') });
  await writer.execute('COMMIT');
  await mover.finish([name], 4);
});

test('in the end nothing of ours is left', async () => {
  const name = await create('plain');
  const copier = await connect('BEGIN', `SELECT count(*) FROM ${name}`);
  expect(await dropTransitSchema(mover.job(6), 200)).toBe(false);
  await copier.execute('COMMIT');
  expect(await dropTransitSchema(mover.job(6), 60_000)).toBe(true);
  expect(await count(user, `pg_namespace WHERE nspname = 'ggflow_transit'`)).toBe(0);
  expect(await count(user, 'pg_event_trigger')).toBe(0);
  await fixture.expectCatalogClean(DATABASE);
});
