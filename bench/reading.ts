// Planning over 100,000 files, the memory of a scan, and a scan of tiny files, each beside PyIceberg. Every figure is a fresh process's.
import { readFileSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { hadoopCatalog } from '../lib/iceberg/catalog/hadoop.js';
import { readTable } from '../lib/iceberg/catalog/pointer.js';
import { planScan } from '../lib/iceberg/scan/plan.js';
import { resolveView } from '../lib/iceberg/scan/view.js';
import { openStorage } from '../lib/iceberg/storage/open.js';
import { judge, median } from './meter.js';
import { DELETES, events, manyFiles, tinyFiles, type ScanCase } from './reading-tables.js';

const FILTERS = [
  undefined,
  'event_id = 55555555',
  "event_ts >= '2025-01-01T00:00:00' AND event_ts < '2025-01-08T00:00:00'",
];
/** Pairs of a small table and a large one. */
const SCANS: ScanCase[] = [
  { rows: 1_000_000 },
  { rows: 10_000_000 },
  ...(['position-deletes', 'equality-deletes'] as const).flatMap((deletes) => [
    { rows: 2_000_000, deletes },
    { rows: 10_000_000, deletes },
  ]),
];
/** The large table may take this many times the small one's memory, and still count as flat. */
const FLAT = 1.25;
const TINY_FILES = 1000;

const beside = (path: string): string => fileURLToPath(new URL(path, import.meta.url));
const peakMb = (pid: number | 'self'): number =>
  Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1] ?? 0) / 1024;

interface Figures {
  readonly count: number;
  readonly seconds: number;
  readonly mb: number;
}

async function figuresOf(program: string, ...args: string[]): Promise<Figures> {
  const [count, seconds, mb] = (await execa(program, args)).stdout.split(' ').map(Number);
  return { count: count!, seconds: Number(seconds!.toFixed(2)), mb: Math.round(mb!) };
}

const peer = (...args: string[]) =>
  figuresOf(beside('../../.tools/pyiceberg/bin/python'), beside('../../bench/reading.py'), ...args);

async function planOnce(location: string, where?: string): Promise<void> {
  const table = await readTable(openStorage(), location);
  const start = performance.now();
  const { tasks } = await planScan(table, resolveView(table.metadata, { where }));
  console.log(`${tasks.length} ${(performance.now() - start) / 1000} ${peakMb('self')}`);
}

/** The whole command, printing CSV into a pipe. */
async function scanOnce(location: string): Promise<Figures> {
  const start = performance.now();
  const args = [beside('../cli/ggflow.js'), 'iceberg', 'scan', location, '--format', 'csv'];
  const child = execa(process.execPath, args, { buffer: { stdout: false } });
  let count = -1;
  let mb = 0;
  const watch = setInterval(() => {
    if (child.exitCode === null) mb = Math.max(mb, peakMb(child.pid!));
  }, 20);
  child.stdout.on('data', (bytes: Buffer) => {
    for (let at = bytes.indexOf(10); at >= 0; at = bytes.indexOf(10, at + 1)) count++;
  });
  await child.finally(() => clearInterval(watch));
  return { count, seconds: Number(((performance.now() - start) / 1000).toFixed(2)), mb: Math.round(mb) };
}

function miss(message: string): void {
  console.error(message);
  process.exitCode = 1;
}

async function comparePlanning(warehouse: string): Promise<void> {
  const { metadataLocation } = await manyFiles(hadoopCatalog('bench', warehouse, {}));
  const results = [];
  for (const filter of FILTERS) {
    const args = [metadataLocation, ...(filter ? [filter] : [])];
    const ours = await figuresOf(process.execPath, beside('./reading.js'), 'once', ...args);
    const theirs = await peer('plan', ...args);
    if (ours.count !== theirs.count) miss(`We planned ${ours.count} files, and PyIceberg ${theirs.count}.`);
    if (ours.seconds > theirs.seconds) miss(`Planning ${filter ?? 'everything'} was slower than PyIceberg's.`);
    results.push({
      filter,
      files: ours.count,
      s: ours.seconds,
      MB: ours.mb,
      'PyIceberg s': theirs.seconds,
      'PyIceberg MB': theirs.mb,
    });
  }
  console.table(results);
}

async function compareScans(warehouse: string): Promise<void> {
  const tables = new Map<number, Awaited<ReturnType<typeof events>>>();
  const results: (ScanCase & { s: number; MB: number; 'PyIceberg MB'?: number })[] = [];
  for (const { rows, deletes } of SCANS) {
    if (!tables.has(rows)) tables.set(rows, await events(hadoopCatalog('bench', warehouse, {}), rows));
    const { metadataLocation } = await tables.get(rows)!(deletes);
    const ours = await scanOnce(metadataLocation);
    // PyIceberg cannot read equality deletes. It prints nothing, so its time is not comparable.
    const theirs = deletes === 'equality-deletes' ? undefined : await peer('scan', metadataLocation);
    const live = rows - (deletes ? DELETES : 0);
    if (ours.count !== live || (theirs?.count ?? live) !== live)
      miss(`${ours.count} and ${theirs?.count} rows were read, of ${live}.`);
    results.push({ rows, deletes, s: ours.seconds, MB: ours.mb, 'PyIceberg MB': theirs?.mb });
  }
  console.table(results);
  if (results.some(({ MB }, at, all) => at % 2 === 1 && MB > FLAT * all[at - 1]!.MB))
    miss("A scan's memory grew with its rows.");
}

/** The whole command's time counts, start-up and planning too. */
async function compareTinyFiles(warehouse: string): Promise<void> {
  const { metadataLocation } = await tinyFiles(hadoopCatalog('bench', warehouse, {}), TINY_FILES);
  const rounds = [];
  while (rounds.length < 3) {
    const ours = await scanOnce(metadataLocation);
    if (ours.count !== 10 * TINY_FILES) miss(`${ours.count} rows were read from the tiny files.`);
    rounds.push({ s: ours.seconds, 'PyIceberg s': (await peer('scan', metadataLocation)).seconds });
  }
  console.table(rounds);
  if (!judge('Milliseconds for each tiny file', (1000 * median(rounds.map(({ s }) => s))) / TINY_FILES, 'most', 3))
    process.exitCode = 1;
}

const [job, location, where] = process.argv.slice(2);
if (job === 'once') await planOnce(location!, where);
else {
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-bench-'));
  try {
    for (const [name, compare] of Object.entries({ plan: comparePlanning, scan: compareScans, tiny: compareTinyFiles }))
      if ((job ?? name) === name) await compare(`file://${folder}`);
  } finally {
    await rm(folder, { recursive: true });
  }
}
