// Release 0.1.0 attaches views, and is stopped with inserts at each stage on their way to Iceberg. This build takes over.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { eventRows, openSqlLake } from '../support/analysts.js';
import { withOnlyFiles } from '../support/reads.js';

const BATCH = 100;
const insert = (batch) => `INSERT INTO lake.events ${eventRows(batch * BATCH, (batch + 1) * BATCH - 1)};`;
const idsOf = (...batches) => batches.flatMap((batch) => range(BATCH).map((at) => String(batch * BATCH + at)));
const idsIn = (view, setUp = '') => lake.psql(`${setUp} SELECT event_id FROM lake.${view} ORDER BY 1`);

let lake;
/** In transactions that are open from before the upgrade. */
let late, undone;

beforeAll(async () => {
  lake = await openSqlLake({}, { release: '0.1.0' });
  await lake.succeed('iceberg', 'create', 'ns.events', '--like', 'lake.shape', '--partition-by', 'subsystem_id');
  await lake.attach('events');
  await lake.attach('events', 'filtered', '--where', `event_id < ${BATCH}`);
  await lake.psql(`CREATE ROLE ann; GRANT USAGE ON SCHEMA lake TO ann; GRANT SELECT, INSERT ON lake.events TO ann;
    CREATE VIEW lake.dependent AS SELECT event_id FROM lake.events; ${insert(0)} SELECT ggflow.wait()`);
  await lake.expectSettled('events');

  // Batch 1 has its snapshot, which Temporal has not heard of. Batch 2 has a workflow, and no snapshot.
  const holds = [];
  for (const step of ['after.publishInsert', 'before.publishInsert']) {
    holds.push(await lake.hold(step));
    await lake.psql(insert(holds.length));
    await holds.at(-1).reached();
  }
  const begin = async (batch) => {
    const session = await lake.connect();
    await session.execute(`BEGIN; ${insert(batch)}`);
    return session;
  };
  const unseen = await begin(3);
  [late, undone] = [await begin(4), await begin(5)];

  await lake.gateway.kill();
  await lake.upgrade();
  for (const hold of holds) await hold.release();
  // Batch 3 commits while nothing runs.
  await unseen.execute('COMMIT');
  await unseen.close();
  expect(await lake.snapshots('events')).toHaveLength(2);
  await lake.restartGateway();
});
afterAll(async () => {
  await Promise.all([late?.close(), undone?.close()]);
  await lake.sql('DROP OWNED BY ann CASCADE; DROP ROLE ann').finally(lake.close);
});

test('each insert that was on its way is published once, if it commits', async () => {
  expect(await idsIn('events')).toEqual(idsOf(0, 1, 2, 3));
  await undone.execute('ROLLBACK');
  await late.execute('COMMIT');
  await late.execute('SELECT ggflow.wait()');
  expect((await lake.rows('events')).map(([id]) => id)).toEqual(idsOf(0, 1, 2, 3, 4));
  expect(await lake.snapshots('events')).toHaveLength(5);
  await lake.expectSettled('events');
});

async function expectViewsToWork(batch, before) {
  const [{ 'snapshot-id': first }] = await lake.snapshots('events');
  expect(await idsIn('dependent', `SET ROLE ann; ${insert(batch)} RESET ROLE;`)).toEqual(idsOf(...before, batch));
  expect(await idsIn('filtered')).toEqual(idsOf(0));
  const travel = `DO $$ BEGIN PERFORM ggflow.read_at('lake.events', snapshot_id := ${first}); END $$;`;
  expect(await idsIn('events', `SET ROLE ann; ${travel}`)).toEqual(idsOf(0));
  expect(await lake.causeOf(`INSERT INTO lake.events VALUES (1, 'infinity', 'x', 1)`)).toMatch(/event_ts.*infinity/);
  await lake.expectSettled('events');
}

test('the views work as they are', () => expectViewsToWork(6, [0, 1, 2, 3, 4]));

test('they also do after another attach has brought the schema up to date', async () => {
  await lake.events('newcomer');
  await expectViewsToWork(7, [0, 1, 2, 3, 4, 6]);
});

test('--replace keeps grants and dependent views, and brings ranges and deletes', async () => {
  expect(JSON.parse(await lake.attach('events', 'events', '--replace', '--json'))).toMatchObject({
    pruneBy: 'subsystem_id',
  });
  await expectViewsToWork(8, [0, 1, 2, 3, 4, 6, 7]);
  const isFirst = ({ partition }) => partition[0] === 1;
  const countFirst = () => lake.psql('SELECT count(*) FROM lake.events WHERE subsystem_id = 1');
  expect(await withOnlyFiles(lake, 'events', isFirst, countFirst)).toEqual([String((8 * BATCH) / 4)]);
  await lake.psql(`SELECT ggflow.delete('lake.events', 'event_id >= ${2 * BATCH}')`);
  expect(await idsIn('events')).toEqual(idsOf(0, 1));
});
