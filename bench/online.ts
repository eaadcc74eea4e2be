// Times the moves of lib/greengage/online beside the server's own statements, and how long other sessions wait for each.
// Needs a disposable cluster.
import { setTimeout as sleep } from 'node:timers/promises';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../lib/greengage/cluster/cluster.js';
import { OPEN_GATE } from '../lib/greengage/cluster/redistribution.js';
import { advance } from '../lib/greengage/online/advance.js';
import { dropTransitSchema } from '../lib/greengage/online/clean-up.js';
import type { OnlineJob, OnlineOutcome, Progress } from '../lib/greengage/online/job.js';
import { reclaimSpace } from '../lib/greengage/online/reclaim.js';
import { openSession, withSession } from '../lib/postgres/session.js';
import { segmentCount } from '../lib/topology/model/topology.js';
import { DATABASE, benchOnCluster } from './disposable.js';
import { STORAGE, createSource, createSubject, medianRatio, readOptions, time, type Work } from './moved-table.js';

const LEAST_SHRINK_RATIO = 1.5;
const MOST_EXPAND_RATIO = 3;

const PROBES = {
  reader: 'SELECT 1 FROM bench.subject LIMIT 1',
  writer: 'BEGIN; INSERT INTO bench.subject (id) VALUES (0); ROLLBACK',
  DDL: 'CREATE TABLE bench.other (id int) DISTRIBUTED BY (id); DROP TABLE bench.other',
};

async function openJob(cluster: Cluster, segments: number): Promise<OnlineJob> {
  const notes = new Map<number, Progress>();
  return {
    ...cluster,
    session: await cluster.connect(DATABASE),
    coordinator: await cluster.connectInUtilityMode(DATABASE),
    connect: (segment) => (segment ? cluster.connectSegment(segment, DATABASE) : cluster.connect(DATABASE)),
    segmentCount: segments,
    lockTimeoutMs: 5000,
    gate: OPEN_GATE,
    progress: {
      recordKeys: () => Promise.resolve(),
      read: (oid) => Promise.resolve(notes.get(oid)),
      write: (oid, progress) => Promise.resolve(void notes.set(oid, progress)),
    },
  };
}

async function untilDone(step: () => Promise<OnlineOutcome[]>): Promise<void> {
  for (;;) {
    const open = (await step()).find(({ state }) => state !== 'done');
    if (!open) return;
    if (open.state !== 'busy') throw new Error('A move did not finish.', { cause: open });
    await sleep(50);
  }
}

const move = (job: OnlineJob, segments: number, oids: readonly number[]): Promise<void> =>
  untilDone(async () => [...(await advance({ ...job, segmentCount: segments }, oids)).values()]);

/** The longest that each probe takes while `work` runs. */
async function longestWaits(work: () => Promise<unknown>): Promise<string> {
  let isWorking = true;
  const probes = Object.entries(PROBES).map(([name, sql]) =>
    withSession(openSession({ database: DATABASE }), async (session) => {
      await session.execute(sql);
      let longest = 0;
      while (isWorking) {
        const start = performance.now();
        await session.execute(sql);
        longest = Math.max(longest, performance.now() - start);
        await sleep(100);
      }
      return `${name} ${(longest / 1000).toFixed(2)} s`;
    }),
  );
  await sleep(2000);
  await work().finally(() => {
    isWorking = false;
  });
  return (await Promise.all(probes)).join(', ');
}

async function compareLargeTables(job: OnlineJob, pairs: number): Promise<boolean> {
  const { session, segmentCount: all } = job;
  const narrow: Work = (oid) => move(job, all - 2, [oid]);
  const works = {
    rewrite: { work: () => session.execute('ALTER TABLE bench.subject SET WITH (REORGANIZE = true)') },
    shrink: { work: (oid: number) => move(job, all - 1, [oid]) },
    'EXPAND TABLE': { work: () => session.execute('ALTER TABLE bench.subject EXPAND TABLE'), whileEmpty: narrow },
    expand: { work: (oid: number) => move(job, all, [oid]), whileEmpty: narrow },
  } satisfies Record<string, { work: Work; whileEmpty?: Work }>;
  let passed = true;
  for (const [kind, storage] of Object.entries(STORAGE)) {
    const create = (side: { work: Work; whileEmpty?: Work }) => createSubject(session, storage, side.whileEmpty);
    const timed = (...names: (keyof typeof works)[]) =>
      Object.fromEntries(
        names.map((name) => [name, async () => time(session, await create(works[name]), works[name].work)]),
      );
    const shrink = await medianRatio(kind, pairs, timed('rewrite', 'shrink'));
    console.log(`${kind}: median ratio ${shrink.toFixed(1)} (at least ${LEAST_SHRINK_RATIO} required)`);
    const expand = await medianRatio(kind, pairs, timed('expand', 'EXPAND TABLE'));
    console.log(`${kind}: median ratio ${expand.toFixed(1)} (at most ${MOST_EXPAND_RATIO} allowed)`);
    passed &&= shrink >= LEAST_SHRINK_RATIO && expand <= MOST_EXPAND_RATIO;

    const expanded = await create(works.expand);
    await works.expand.work(expanded);
    const seconds = await time(session, expanded, (oid) => untilDone(async () => [await reclaimSpace(job, oid)]));
    console.log(`${kind}: giving the space back after an expand, ${seconds.toFixed(2)} s`);
    for (const [name, side] of Object.entries(works)) {
      const oid = await create(side);
      console.log(`${kind}: longest waits during ${name}: ${await longestWaits(() => side.work(oid))}`);
    }
  }
  return passed;
}

await benchOnCluster('Online moves', async (cluster) => {
  const { rows, pairs } = readOptions();
  const job = await openJob(cluster, segmentCount(await readTopology(cluster.session)));
  console.log(`${job.segmentCount} segments, ${rows} rows. A shrink leaves out one segment, and an expand adds two.`);
  await createSource(job.session, rows);
  const passed = await compareLargeTables(job, pairs);
  await job.session.execute('DROP SCHEMA bench CASCADE');
  await dropTransitSchema(job, 60_000);
  return passed;
});
