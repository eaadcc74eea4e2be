// Where the insert and load benchmarks run: the environment's cluster if GPHOME is set, or else a new sandbox.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { range } from '../lib/base/collections.js';
import { openSession, withSession, type Session } from '../lib/postgres/session.js';
import { clusterHome } from '../workers/home.js';
import { connectClient, ensureService, localProcesses } from '../workers/temporal.js';
import { DATABASE, benchOnCluster } from './disposable.js';

export interface Testbed {
  readonly session: Session;
  /** Holds every warehouse. */
  readonly folder: string;
  /** The clause that spreads a table by a column. */
  spreadBy(column: string): string;
}

const SANDBOX_SEGMENTS = 6;

export const inCheckout = (path: string): string => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export const ggflow = (...args: string[]) => execa(process.execPath, [inCheckout('dist/cli/ggflow.js'), ...args]);

/** Starts the local service if it is down. */
export async function localService() {
  const home = await clusterHome();
  const service = await ensureService(home, true);
  return { service, client: await connectClient(service), worker: localProcesses(home).worker! };
}

/** `measure` returns whether it met its targets. */
export async function onTestbed(name: string, measure: (bed: Testbed) => Promise<boolean>): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-bench-'));
  for (const variable of Object.keys(process.env))
    if (/^(TEMPORAL_|GGFLOW_(SANDBOX|WAREHOUSE)$)/.test(variable)) delete process.env[variable];
  Object.assign(process.env, { GGFLOW_HOME: folder, GGFLOW_CATALOG: join(folder, 'ggflow') });

  const run = (clause: string): Promise<boolean> =>
    withSession(openSession({}), async (session) => {
      await session.execute('DROP SCHEMA IF EXISTS bench CASCADE; CREATE SCHEMA bench');
      try {
        return await measure({ session, folder, spreadBy: (column) => `${clause} (${column})` });
      } finally {
        await ggflow('stop');
        await session.execute('DROP SCHEMA bench CASCADE');
      }
    });

  try {
    if (process.env.GPHOME) {
      process.env.PGDATABASE = DATABASE;
      return await benchOnCluster(name, () => run('DISTRIBUTED BY'));
    }
    console.log(`${name}: on a sandbox, since GPHOME is not set. Its coordinator is far slower than a real one.`);
    const segments = range(SANDBOX_SEGMENTS).map(
      (at) => `${at + 2}|${at}|p|p|n|u|sdw1|sdw1|${6000 + at}|/data1/gpseg${at}`,
    );
    await writeFile(join(folder, 'topology'), segments.join('\n'));
    const { stdout } = await ggflow('sandbox', 'up', '--topology', join(folder, 'topology'), '--no-iceberg', '--json');
    Object.assign(process.env, JSON.parse(stdout));
    await run('PARTITION BY HASH').finally(() => ggflow('sandbox', 'down'));
  } finally {
    await rm(folder, { recursive: true });
  }
}
