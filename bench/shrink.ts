// Times a shrink by one segment beside a full rewrite of the same table. Needs a disposable cluster.
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../lib/greengage/cluster/cluster.js';
import { withSession, type Session } from '../lib/postgres/session.js';
import { segmentCount } from '../lib/topology/model/topology.js';
import { DATABASE, benchOnCluster } from './disposable.js';
import { STORAGE, createSource, createSubject, medianRatio, readOptions, time, type Work } from './moved-table.js';

const REQUIRED_RATIO = 2;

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
    const timed = (work: Work) => async () => time(session, await createSubject(session, storage), work);
    const ratio = await medianRatio(kind, pairs, { rewrite: timed(rewrite), shrink: timed(shrink) });
    console.log(`${kind}: median ratio ${ratio.toFixed(1)} (at least ${REQUIRED_RATIO} required)`);
    passed &&= ratio >= REQUIRED_RATIO;
  }
  return passed;
}

await benchOnCluster('Shrink', async (cluster) => {
  const { rows, pairs } = readOptions();
  const segments = segmentCount(await readTopology(cluster.session));
  console.log(`${segments} to ${segments - 1} segments, ${rows} rows`);
  return withSession(cluster.connect(DATABASE), async (session) => {
    await createSource(session, rows);
    const passed = await compare(cluster, session, pairs, segments - 1);
    await session.execute('DROP SCHEMA bench CASCADE');
    return passed;
  });
});
