import { afterAll, afterEach, expect } from '@jest/globals';
import { OPEN_GATE } from '../../../lib/greengage/cluster/redistribution.js';
import { advance } from '../../../lib/greengage/online/advance.js';
import { queryValue } from '../../../lib/postgres/session.js';
import { eventually } from '../../support/rig.js';
import { requireDisposable } from './disposable.js';
import * as fixture from './fixture.js';

export const ROWS = 600;
const BY_RANGE = 'PARTITION BY RANGE (day) (START (0) END (3) EVERY (1))';
export const SHAPES = {
  plain: '(id int, day int, n int) DISTRIBUTED BY (id)',
  keyed: '(id int PRIMARY KEY, day int, n int) DISTRIBUTED BY (id)',
  pair: '(id int, day int, n int) WITH (appendonly = true, orientation = column) DISTRIBUTED BY (day, id)',
  keyed_pair: '(id int, day int, n int, PRIMARY KEY (id, day)) DISTRIBUTED BY (id, day)',
  tree: `(id int, day int, n int) WITH (appendonly = true) DISTRIBUTED BY (id) ${BY_RANGE}`,
  keyed_tree: `(id int, day int, n int, PRIMARY KEY (id, day)) DISTRIBUTED BY (id) ${BY_RANGE}`,
  legacy: '(id int, day int, n int) DISTRIBUTED BY (id cdbhash_int4_ops)',
  legacy_tree: `(id int, day int, n int) DISTRIBUTED BY (id cdbhash_int4_ops) ${BY_RANGE}`,
};
const OTHER_SHAPES = {
  random: '(id int, day int, n int) DISTRIBUTED RANDOMLY',
  random_tree: `(id int, day int, n int) WITH (appendonly = true) DISTRIBUTED RANDOMLY ${BY_RANGE}`,
  replicated: '(id int PRIMARY KEY, day int, n int) DISTRIBUTED REPLICATED',
  replicated_columns: '(id int, day int, n int) WITH (appendonly = true, orientation = column) DISTRIBUTED REPLICATED',
};

/** A worker with sessions of its own. Pass the `notes` of an earlier one to go on from them. */
export async function openMover(cluster, database, notes = new Map()) {
  const session = await cluster.connect(database);
  const coordinator = await cluster.connectInUtilityMode(database);
  const job = (segmentCount, changes = {}) => ({
    session,
    coordinator,
    connect: (segment) => (segment ? cluster.connectSegment(segment, database) : cluster.connect(database)),
    dialect: cluster.dialect,
    log: cluster.log,
    segmentCount,
    lockTimeoutMs: 1000,
    signal: cluster.signal,
    gate: OPEN_GATE,
    progress: {
      read: async (oid) => notes.get(oid),
      write: async (oid, progress) => void notes.set(oid, progress),
      recordKeys: async () => undefined,
    },
    ...changes,
  });
  /** Each table's outcome, by its name. */
  async function step(names, segmentCount, changes) {
    const oids = await queryValue<number[]>(coordinator, 'SELECT $1::regclass[]::oid[]', [names]);
    const outcomes = await advance(job(segmentCount, changes), oids);
    return Object.fromEntries(names.map((name, at) => [name, outcomes.get(oids[at])]));
  }
  return {
    session,
    coordinator,
    notes,
    job,
    step,
    async finish(names, segmentCount, changes) {
      let outcomes;
      await eventually('no table is busy', async () => {
        outcomes = await step(names, segmentCount, changes).catch((error) => ({ thrown: { error: error.stack } }));
        return !Object.values(outcomes).some(({ state }) => state === 'busy');
      });
      expect(outcomes).toEqual(Object.fromEntries(names.map((name) => [name, { state: 'done' }])));
    },
    close: () => Promise.all([session.close(), coordinator.close()]),
  };
}

export const policyOf = (session, name) =>
  queryValue<string>(
    session,
    `SELECT pg_get_table_distributedby(localoid) || ' on ' || numsegments FROM gp_distribution_policy
      WHERE localoid = $1::regclass`,
    [name],
  );

export const contentsOf = (session, name) =>
  queryValue(session, `SELECT count(*) || ' ' || md5(string_agg(t::text, '' ORDER BY t::text)) FROM ${name} t`);

/** The server is the judge: its own rewrite must leave every row on the segment where it is. */
export async function expectPlaced(session, name) {
  const places = () =>
    queryValue(
      session,
      `SELECT md5(string_agg(gp_segment_id || t::text, '' ORDER BY gp_segment_id, t::text)) FROM ${name} t`,
    );
  const before = await places();
  await session.execute(`BEGIN; ALTER TABLE ${name} SET WITH (REORGANIZE = true)`);
  const after = await places().finally(() => session.execute('ROLLBACK'));
  expect({ name, places: before }).toEqual({ name, places: after });
}

export const count = async (session, from) => Number(await queryValue(session, `SELECT count(*) FROM ${from}`));

export const busyWith = (cause) => ({
  state: 'busy',
  blocker: expect.stringMatching(`^pid \\d+ .*shop.*${cause}`),
  sessions: expect.arrayContaining([expect.objectContaining({ pid: expect.any(Number) })]),
});

/** A database for one file of tests, with a user and a worker in it. Call at the top of the file. */
export async function openWarehouse(database) {
  await requireDisposable();
  const cluster = await fixture.openTestCluster();
  await fixture.createDatabase(cluster, database);
  const user = await fixture.connectUser(database);
  const mover = await openMover(cluster, database);
  const others = [];
  afterEach(() => Promise.all(others.splice(0).map((session) => session.close())));
  afterAll(async () => {
    await fixture.dropDatabase(cluster, database);
    await cluster.close();
  });

  /** A session that ends with the test. */
  async function connect(...statements) {
    const session = await fixture.connectUser(database);
    others.push(session);
    for (const statement of statements) await session.execute(statement);
    return session;
  }
  return {
    cluster,
    user,
    mover,
    connect,
    async create(shape, name = shape) {
      await user.execute(
        `DROP TABLE IF EXISTS ${name} CASCADE; CREATE TABLE ${name} ${SHAPES[shape] ?? OTHER_SHAPES[shape]};
         INSERT INTO ${name} SELECT id, id % 3, 0 FROM generate_series(1, ${ROWS}) id`,
      );
      return `public.${name}`;
    },
    holdSnapshot: () => connect('BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT 1'),
    /** Changes to a job, with which `action` runs ahead of the first statement that matches. */
    before: (pattern, action) => ({ session: fixture.intercept(mover.session, fixture.once(pattern, action)) }),
  };
}

export async function rowsBySegment(session, name) {
  const rows = await session.query(
    `SELECT count(*)::int AS rows FROM ${name} GROUP BY gp_segment_id ORDER BY gp_segment_id`,
  );
  return rows.map((row) => row.rows);
}
