// The peak memory and CPU time of a whole worker process during an insert, beside PyIceberg appending the same rows.
import { mkdtemp, readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { to as copyTo } from 'pg-copy-streams';
import { daemonPid } from '../lib/daemon.js';
import { withSession, type Session } from '../lib/greengage/session.js';
import { range } from '../lib/topology/collections.js';
import { loadSandbox } from '../sandbox/sandbox.js';
import { connectTo } from '../sandbox/servers.js';

const LIMIT_MB = 512;
const CASES = [
  { writers: 1, rows: 1_000_000, partitions: 1 },
  { writers: 1, rows: 10_000_000, partitions: 1 },
  { writers: 1, rows: 1_000_000, partitions: 1000 },
  { writers: 4, rows: 4_000_000, partitions: 4 },
];
type Case = (typeof CASES)[number];

const beside = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

const eventsSql = ({ rows, partitions }: Case): string =>
  `SELECT i AS event_id, timestamp '2025-09-01' + i * interval '1 second' AS event_ts, md5(i::text) AS event_details,
          i % ${partitions} AS subsystem_id FROM (SELECT generate_series(1, ${rows}) AS i) numbers`;

async function usageOf(pid: number): Promise<{ seconds: number; peakMb: number }> {
  const [stat, status] = await Promise.all(['stat', 'status'].map((name) => readFile(`/proc/${pid}/${name}`, 'utf8')));
  const [user, system] = stat!
    .slice(stat!.lastIndexOf(')') + 2)
    .split(' ')
    .slice(11, 13)
    .map(Number);
  return { seconds: (user! + system!) / 100, peakMb: Number(/VmHWM:\s*(\d+)/.exec(status!)![1]) / 1024 };
}

async function runPeer(session: Session, folder: string, each: Case): Promise<number[]> {
  const input = session.client.query(copyTo(`COPY (${eventsSql(each)}) TO STDOUT CSV`));
  const args = [beside('../../bench/writer.py'), folder, each.partitions > 1 ? 'subsystem_id' : ''];
  return (await execa(beside('../../.tools/pyiceberg/bin/python'), args, { input })).stdout.split(' ').map(Number);
}

/** Each case has a sandbox of its own, and so a fresh worker. */
async function measure(each: Case) {
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-bench-'));
  const env: Record<string, string> = { GGFLOW_HOME: folder, GGFLOW_SANDBOX: '', GGFLOW_CATALOG: folder };
  const ggflow = async (...args: string[]): Promise<string> =>
    (await execa(process.execPath, [beside('../cli/ggflow.js'), ...args], { env })).stdout;
  const segments = range(each.writers).map((at) => `${at + 2}|${at}|p|p|n|u|sdw1|sdw1|${6000 + at}|/data1/gpseg${at}`);
  await writeFile(join(folder, 'topology'), segments.join('\n'));
  try {
    Object.assign(
      env,
      JSON.parse(await ggflow('sandbox', 'up', '--topology', join(folder, 'topology'), '--no-iceberg', '--json')),
    );
    const sandbox = loadSandbox(env.GGFLOW_SANDBOX);
    const clusters = join(sandbox.folder, 'clusters');
    const pid = daemonPid({ folder: join(clusters, (await readdir(clusters))[0]!), name: 'worker' })!;
    return await withSession(connectTo(sandbox, sandbox.coordinator), async (session) => {
      await session.execute(`CREATE VIEW events AS ${eventsSql(each)}`);
      const partitioning = each.partitions > 1 ? ['--partition-by', 'subsystem_id'] : [];
      await ggflow('iceberg', 'create', 'bench.events', '--like', 'events', ...partitioning);
      await ggflow('iceberg', 'insert', 'bench.events', '--query', 'SELECT * FROM events WHERE false');
      const idle = await usageOf(pid);
      const answer = await ggflow(
        'iceberg',
        'insert',
        'bench.events',
        '--from',
        'events',
        '--dist-by',
        'none',
        '--json',
      );
      const { addedRows, addedFiles } = JSON.parse(answer) as { addedRows: number; addedFiles: number };
      const { seconds, peakMb } = await usageOf(pid);
      const [peerSeconds, peerMb, peerRows] = await runPeer(session, folder, each);
      if (addedRows !== each.rows || peerRows !== each.rows)
        throw new Error(`${addedRows} and ${peerRows} rows were written.`);
      return {
        ...each,
        files: addedFiles,
        'idle MB': Math.round(idle.peakMb),
        'peak MB': Math.round(peakMb),
        'CPU s': Number((seconds - idle.seconds).toFixed(1)),
        'PyIceberg MB': Math.round(peerMb!),
        'PyIceberg CPU s': Number(peerSeconds!.toFixed(1)),
      };
    });
  } finally {
    await ggflow('sandbox', 'down');
    await rm(folder, { recursive: true });
  }
}

// Arguments pick cases by their place in the list.
const chosen = process.argv.length > 2 ? process.argv.slice(2).map((at) => CASES[Number(at)]!) : CASES;
const results = [];
for (const each of chosen) results.push(await measure(each));
console.table(results);
if (results.some((result) => result.writers === 1 && result['peak MB'] >= LIMIT_MB)) {
  console.error(`A worker with one writer reached ${LIMIT_MB} MB.`);
  process.exitCode = 1;
}
