// One timed run of ggflow or of a peer. Each fails unless it moved all of the rows.
import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { meter, type Measurement } from './meter.js';
import { ggflow, inCheckout, localService, type Testbed } from './testbed.js';

/** Every writer gets these. PyIceberg would otherwise take level 1. */
export const CODEC = ['write.parquet.compression-codec=zstd', 'write.parquet.compression-level=3'];
const OPENED = [
  'java.lang',
  'java.lang.invoke',
  'java.net',
  'java.nio',
  'java.util',
  'sun.nio.ch',
  'sun.util.calendar',
];

function requireRows(who: string, found: unknown, rows: number): void {
  if (Number(found) !== rows) throw new Error(`${who} did ${String(found)} of ${rows}.`);
}

/** A new Iceberg table. */
export async function createTarget(like: string, partitionBy = ''): Promise<string> {
  const name = `bench.t${randomUUID().slice(0, 8)}`;
  const flags = [
    ...CODEC.flatMap((each) => ['--property', each]),
    ...(partitionBy ? ['--partition-by', partitionBy] : []),
  ];
  await ggflow('iceberg', 'create', name, '--like', like, ...flags);
  return name;
}

/**
 * On a worker that is new, so that its peak is this job's, and has done the small job of `warmUp`. The result's key
 * `counted` must have `count`.
 */
export async function runGgflow(
  count: number,
  args: string[],
  warmUp: () => Promise<string[]>,
  counted = args[0] === 'load' ? 'rows' : 'addedRows',
): Promise<Measurement> {
  await ggflow('stop');
  const { client, worker } = await localService();
  await ggflow('iceberg', ...(await warmUp()));
  const { result, ...reading } = await meter(ggflow('iceberg', ...args, '--json'), worker);
  requireRows('ggflow', (JSON.parse(result.stdout) as Record<string, number>)[counted], count);
  const requestId = /Request (\S+) has started/.exec(result.stderr)![1]!;
  let jobSeconds = NaN;
  for await (const { workflowId } of client.workflow.list()) {
    if (!workflowId.endsWith(requestId)) continue;
    const { startTime, closeTime } = await client.workflow.getHandle(workflowId).describe();
    jobSeconds = (Number(closeTime) - Number(startTime)) / 1000;
  }
  await client.connection.close();
  return { ...reading, jobSeconds };
}

/** A peer's last line is how many rows it moved, and in how many seconds. */
async function runPeer(who: string, rows: number, program: string, args: string[], cwd: string): Promise<Measurement> {
  // The server's own Python is of no use to a peer.
  const env = { PYTHONHOME: undefined, PYTHONPATH: undefined, SPARK_LOCAL_IP: '127.0.0.1' };
  const { result, ...reading } = await meter(execa(program, args, { cwd, env }));
  const [moved, seconds] = result.stdout.split('\n').at(-1)!.split(' ');
  requireRows(who, moved, rows);
  return { ...reading, jobSeconds: Number(seconds) };
}

export const runPython = ({ folder }: Testbed, rows: number, ...args: string[]): Promise<Measurement> =>
  runPeer(
    'PyIceberg',
    rows,
    process.env.PYICEBERG_PYTHON || inCheckout('.tools/pyiceberg/bin/python'),
    [inCheckout('bench/peer.py'), ...args],
    folder,
  );

/** `count` is how many rows or files it must report. */
export function runSparkPeer({ folder }: Testbed, count: number, ...args: string[]): Promise<Measurement> {
  const java = [
    ...OPENED.map((name) => `--add-opens=java.base/${name}=ALL-UNNAMED`),
    ...['-Xmx2g', `-Djava.io.tmpdir=${folder}`, '-cp', `${inCheckout('.tools/spark')}/*`],
  ];
  return runPeer('Spark', count, 'java', [...java, inCheckout('bench/SparkPeer.java'), ...args], folder);
}

export function runSpark(bed: Testbed, rows: number, source: string, partitionBy = ''): Promise<Measurement> {
  const warehouse = join(bed.folder, 'spark');
  return runSparkPeer(bed, rows, warehouse, 'insert', source, String(rows), partitionBy, ...CODEC).finally(() =>
    rm(warehouse, { recursive: true, force: true }),
  );
}

/** psql runs a COPY, whose output is discarded. */
export async function runFloor(copy: string): Promise<Measurement> {
  const reading = await meter(execa('psql', ['-Xc', copy], { stdout: 'ignore' }));
  return { ...reading, jobSeconds: reading.seconds };
}
