// What a sync costs when little or nothing has changed. The argument is the number of tables.
import { range } from '../lib/base/collections.js';
import type { SyncResult } from '../workflows/transfer/sync-contracts.js';
import { judge, meter, race, rowCounts, type Measurement } from './meter.js';
import { EVENTS } from './sources.js';
import { ggflow, localService, onTestbed, type Testbed } from './testbed.js';

const APPEND_OPTIMISED = 'WITH (appendonly = true, orientation = column)';
const LEAVES = 100;
const ROWS_PER_LEAF = 100_000;

/** Fails unless it read just so many leaves. */
async function runSync(namespace: string, pattern: string, leaves: number): Promise<Measurement> {
  const { client, worker } = await localService();
  await client.connection.close();
  const command = ggflow('iceberg', 'sync', namespace, '--from-schema', 'bench', '--include', pattern, '--json');
  const { result, ...reading } = await meter(command, worker);
  const { leavesRead } = JSON.parse(result.stdout) as SyncResult;
  if (leavesRead !== leaves) throw new Error(`The sync read ${leavesRead} leaves in place of ${leaves}.`);
  return { ...reading, jobSeconds: reading.seconds };
}

/** Every other table is append-optimised. */
async function manyTables({ session }: Testbed, count: number): Promise<boolean> {
  for (const at of range(count)) {
    await session.execute(
      `CREATE TABLE bench.small_${at} ${at % 2 ? APPEND_OPTIMISED : ''} AS
         SELECT i AS id, md5(i::text) AS note FROM generate_series(1, 100) i DISTRIBUTED BY (id)`,
    );
  }
  console.log(`The first sync took ${(await runSync('many', 'small_*', count)).seconds.toFixed(0)} s.`);
  const change = () => session.execute(`INSERT INTO bench.small_0 VALUES (0, 'new')`);
  const runners = {
    idle: () => runSync('many', 'small_*', 0),
    'one changed': () => change().then(() => runSync('many', 'small_*', 1)),
  };
  const { idle } = await race('Sync', count, runners, 'tables');
  for (const at of range(count)) await session.execute(`DROP TABLE bench.small_${at}`);
  return judge('Seconds of an idle sync', idle.seconds, 'most', 60);
}

async function manyLeaves(bed: Testbed): Promise<boolean> {
  const { session } = bed;
  const rows = LEAVES * ROWS_PER_LEAF;
  await session.execute(
    `CREATE TABLE bench.events (${EVENTS.columns}) ${APPEND_OPTIMISED} DISTRIBUTED BY (event_id)
       PARTITION BY RANGE (event_id) (START (0) END (${rows}) EVERY (${ROWS_PER_LEAF}))`,
  );
  await EVENTS.fill(bed, 'bench.events', rows - 1);
  await session.execute('CHECKPOINT');
  let round = 0;
  const change = () => session.execute(`DELETE FROM bench.events WHERE event_id = ${round}`);
  const times = await race(`Sync of ${LEAVES} leaves`, rows, {
    first: () => runSync(`leaves_${++round}`, 'events', LEAVES),
    'one changed': () => change().then(() => runSync(`leaves_${round}`, 'events', 1)),
  });
  return judge(
    "One changed leaf's time, over the first sync's",
    times['one changed'].seconds / times.first.seconds,
    'most',
    0.1,
  );
}

if (!process.env.GPHOME) console.log('sync: skipped, since it needs a real cluster and GPHOME is not set.');
else
  await onTestbed('sync', async (bed) =>
    [await manyLeaves(bed), await manyTables(bed, rowCounts([1000])[0]!)].every(Boolean),
  );
