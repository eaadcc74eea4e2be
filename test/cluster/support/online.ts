import { expect } from '@jest/globals';
import { advance } from '../../../lib/greengage/online/advance.js';
import { queryValue } from '../../../lib/postgres/session.js';
import { eventually } from '../../support/rig.js';

/** A worker with sessions of its own. Pass the `notes` of an earlier one to go on from them. */
export async function openMover(cluster, database, notes = new Map()) {
  const session = await cluster.connect(database);
  const coordinator = await cluster.connectInUtilityMode(database);
  const job = (segmentCount, changes = {}) => ({
    session,
    coordinator,
    dialect: cluster.dialect,
    segmentCount,
    lockTimeoutMs: 1000,
    signal: cluster.signal,
    progress: { read: async (oid) => notes.get(oid), write: async (oid, progress) => void notes.set(oid, progress) },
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
    async finish(names, segmentCount) {
      let outcomes;
      await eventually('no table is busy', async () => {
        outcomes = await step(names, segmentCount).catch((error) => ({ error }));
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
