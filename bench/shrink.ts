// Times a shrink by one segment beside a full rewrite of the same table. Needs a disposable cluster.
import { parseArgs } from 'node:util';
import { Refusal } from '../lib/base/errors.js';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../lib/greengage/cluster/cluster.js';
import { queryValue, withSession, type Session } from '../lib/postgres/session.js';
import { segmentCount } from '../lib/topology/model/topology.js';
import { DATABASE, benchOnCluster } from './disposable.js';

const REQUIRED_RATIO = 2;
const STORAGE = { heap: 'appendonly = false', column: 'appendonly = true, orientation = column' };

function readOptions(): { rows: number; pairs: number } {
  const { values } = parseArgs({
    options: { rows: { type: 'string', default: '2000000' }, pairs: { type: 'string', default: '5' } },
  });
  const rows = Number(values.rows);
  const pairs = Number(values.pairs);
  if ([rows, pairs].every((value) => Number.isInteger(value) && value > 0)) return { rows, pairs };
  throw new Refusal('--rows and --pairs take whole numbers above zero.');
}

/** Seconds that `work` takes on a fresh table, whose contents it must leave as they were. */
async function time(session: Session, storage: string, work: (oid: number) => Promise<unknown>): Promise<number> {
  await session.execute(
    `DROP TABLE IF EXISTS bench.subject;
     CREATE TABLE bench.subject WITH (${storage}) AS SELECT * FROM bench.source DISTRIBUTED BY (id)`,
  );
  // Reading it also sets the hint bits, which neither side should pay for.
  const checksum = () =>
    queryValue<string>(session, `SELECT count(*) || ' ' || sum(hashtext(note) # id) FROM bench.subject`);
  const before = await checksum();
  const oid = await queryValue<number>(session, `SELECT 'bench.subject'::regclass::oid`);
  await session.execute('CHECKPOINT');
  const start = performance.now();
  await work(oid);
  const seconds = (performance.now() - start) / 1000;
  if ((await checksum()) !== before) throw new Error('The contents of bench.subject changed.');
  return seconds;
}

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[sorted.length >> 1]! + sorted[(sorted.length - 1) >> 1]!) / 2;
}

/** Whether every kind of storage reached the required ratio. */
async function compare(cluster: Cluster, session: Session, pairs: number, target: number): Promise<boolean> {
  const rewrite = () => session.execute('ALTER TABLE bench.subject SET WITH (REORGANIZE = true)');
  const shrink = async (oid: number): Promise<void> => {
    const resize = { direction: 'shrink', segmentCount: target } as const;
    const outcome = await cluster.tables.resize(cluster, session, oid, resize, { lockTimeoutMs: 5000, analyze: false });
    if (outcome.state !== 'done') throw new Error(`The shrink did not finish: ${JSON.stringify(outcome)}`);
  };
  let passed = true;
  for (const [kind, storage] of Object.entries(STORAGE)) {
    const ratios = [];
    for (let pair = 1; pair <= pairs; pair++) {
      const seconds = { rewrite: 0, shrink: 0 };
      for (const side of pair % 2 ? (['rewrite', 'shrink'] as const) : (['shrink', 'rewrite'] as const)) {
        seconds[side] = await time(session, storage, { rewrite, shrink }[side]);
      }
      const ratio = seconds.rewrite / seconds.shrink;
      ratios.push(ratio);
      const times = `rewrite ${seconds.rewrite.toFixed(2)} s, shrink ${seconds.shrink.toFixed(2)} s`;
      console.log(`${kind} ${pair}: ${times}, ratio ${ratio.toFixed(1)}`);
    }
    console.log(`${kind}: median ratio ${median(ratios).toFixed(1)} (at least ${REQUIRED_RATIO} required)`);
    passed &&= median(ratios) >= REQUIRED_RATIO;
  }
  return passed;
}

await benchOnCluster('Shrink', async (cluster) => {
  const { rows, pairs } = readOptions();
  const segments = segmentCount(await readTopology(cluster.session));
  console.log(`${segments} to ${segments - 1} segments, ${rows} rows`);
  return withSession(cluster.connect(DATABASE), async (session) => {
    await session.execute(
      `SET gp_autostats_mode = none; DROP SCHEMA IF EXISTS bench CASCADE; CREATE SCHEMA bench;
       CREATE UNLOGGED TABLE bench.source AS
       SELECT id, md5(id::text) AS note, id / 100.0 AS amount, date '2020-01-01' + id % 1000 AS day
         FROM generate_series(1, ${rows}) id DISTRIBUTED BY (id)`,
    );
    const passed = await compare(cluster, session, pairs, segments - 1);
    await session.execute('DROP SCHEMA bench CASCADE');
    return passed;
  });
});
