// Times how long one segment is unmirrored while its mirror moves, under writes. Needs a disposable cluster,
// and a spare host whose link is slow enough for a copy to take a minute.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { execa } from 'execa';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../lib/greengage/cluster/cluster.js';
import { removeOldCopy } from '../lib/greengage/cluster/directories.js';
import { requireSync } from '../lib/greengage/mirrors/replication.js';
import { withSession } from '../lib/postgres/session.js';
import { formatPlanFile } from '../lib/topology/files/plan-file.js';
import { actingPairs, isInSync } from '../lib/topology/model/acting-pairs.js';
import type { Move } from '../lib/topology/model/plan.js';
import { locationOf, type Location } from '../lib/topology/model/topology.js';
import { DATABASE, benchOnCluster } from './disposable.js';

const LEAST_COPY_SECONDS = 55;
const REQUIRED_SHARE = 0.1;
const SAMPLE_MS = 100;

interface Observation {
  readonly seconds: number;
  readonly unmirrored: number;
  readonly longestCommit: number;
}

/** Watches content 0 from outside ggflow. It is mirrored while the catalog and its primary both say so. */
async function observe(cluster: Cluster, work: () => Promise<unknown>): Promise<Observation> {
  const pairNow = async () => actingPairs(await readTopology(cluster.session)).get(0)!;
  const { primary } = await pairNow();
  const started = performance.now();
  let running = true;
  let unmirroredMs = 0;
  let longestMs = 0;
  const watching = withSession(cluster.connectSegment(primary), async (segment) => {
    for (let last = performance.now(); running; await sleep(SAMPLE_MS)) {
      const streams = await segment.execute(
        `SELECT 1 FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'sync'`,
      );
      const mirrored = streams > 0 && isInSync(await pairNow());
      const now = performance.now();
      if (!mirrored) unmirroredMs += now - last;
      last = now;
    }
  });
  const writing = withSession(cluster.connect(DATABASE), async (client) => {
    for (; running; await sleep(SAMPLE_MS)) {
      const began = performance.now();
      await client.execute('INSERT INTO public.bench_writes SELECT generate_series(1, 30)');
      longestMs = Math.max(longestMs, performance.now() - began);
    }
  });
  await Promise.all([
    watching,
    writing,
    work().finally(() => {
      running = false;
    }),
  ]);
  return {
    seconds: (performance.now() - started) / 1000,
    unmirrored: unmirroredMs / 1000,
    longestCommit: longestMs / 1000,
  };
}

async function compare(cluster: Cluster, folder: string, host: string): Promise<boolean> {
  const before = await readTopology(cluster.session);
  const mirror = actingPairs(before).get(0)!.mirror!;
  const to = { ...locationOf(mirror), host, address: host };
  const out: Move = { content: 0, dbid: mirror.dbid, from: locationOf(mirror), to };
  const back: Move = { ...out, from: out.to, to: out.from };
  const options = { cwd: folder, env: { GGFLOW_HOME: folder }, stdin: 'ignore' } as const;
  const ggflow = (...args: string[]) =>
    execa(process.execPath, [fileURLToPath(new URL('../cli/ggflow.js', import.meta.url)), ...args], options);

  async function byGgflow(move: Move, method: string): Promise<void> {
    const plan = {
      target: {},
      before: await readTopology(cluster.session),
      optimal: true,
      lowerBound: 1,
      warnings: [],
    };
    await writeFile(join(folder, 'plan'), formatPlanFile({ ...plan, stages: [{ kind: 'moves', moves: [move] }] }));
    await ggflow('rebalance', '--plan', 'plan', '--move-method', method, '--log-dir', folder);
  }
  async function byHand({ from, to }: Move): Promise<void> {
    const words = ({ address, port, datadir }: Location): string => [address, port, datadir].join('|');
    await writeFile(join(folder, 'recovery'), `${words(from)} ${words(to)}\n`);
    await execa(join(cluster.gphome, 'bin/gprecoverseg'), ['-a', '-i', 'recovery'], options);
    await requireSync(cluster, [0]);
  }
  async function report(name: string, work: () => Promise<void>): Promise<number> {
    const { seconds, unmirrored, longestCommit } = await observe(cluster, work);
    const figures = `${seconds.toFixed(0)} s in all, unmirrored ${unmirrored.toFixed(1)} s`;
    console.log(`${name}: ${figures}, longest commit ${longestCommit.toFixed(1)} s`);
    await removeOldCopy(cluster, await readTopology(cluster.session), mirror);
    await byGgflow(back, 'staged');
    return unmirrored;
  }

  try {
    const staged = await report('ggflow, staged', () => byGgflow(out, 'staged'));
    const plain = await report('ggflow, gprecoverseg', () => byGgflow(out, 'gprecoverseg'));
    await report('gprecoverseg by hand', () => byHand(out));
    console.log(`staged / gprecoverseg: ${(staged / plain).toFixed(3)} (at most ${REQUIRED_SHARE} required)`);
    if (plain < LEAST_COPY_SECONDS) console.log(`The copy was too quick to judge by. Slow the link to ${host}.`);
    return plain >= LEAST_COPY_SECONDS && staged / plain <= REQUIRED_SHARE;
  } finally {
    await ggflow('stop');
  }
}

await benchOnCluster('Moves', async (cluster) => {
  const { host } = parseArgs({ options: { host: { type: 'string', default: 'sdw4' } } }).values;
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-bench-'));
  const sql = (text: string) => withSession(cluster.connect(DATABASE), (session) => session.execute(text));
  await sql('CREATE TABLE public.bench_writes (id int) DISTRIBUTED BY (id)');
  try {
    return await compare(cluster, folder, host);
  } finally {
    await sql('DROP TABLE public.bench_writes');
    await rm(folder, { recursive: true });
  }
});
