// A stand-in for gprecoverseg, with the real one's flags, input file and bad habits.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { program } from 'commander';
import { messageOf } from '../lib/base/errors.js';
import { pollUntil } from '../lib/base/poll.js';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import { stopServer } from '../lib/greengage/cluster/servers.js';
import { queryValue, withSession } from '../lib/postgres/session.js';
import { actingPairs, type ActingPair } from '../lib/topology/model/acting-pairs.js';
import { sameLocation, type Location, type Segment } from '../lib/topology/model/topology.js';
import { sandboxHosts } from './platform.js';
import { environmentOf, loadSandbox } from './sandbox.js';
import { buildMirror, connectTo } from './servers.js';

interface Recovery extends Required<ActingPair> {
  readonly to?: Location;
}

const flags = program
  .option('-a')
  .option('-F')
  .option('-r')
  .option('-i <file>')
  .option('-B <hosts>')
  .option('-b <segments>')
  .option('--hba-hostnames')
  .option('--no-progress')
  .parse()
  .opts<{ F?: true; r?: true; i?: string }>();
const sandbox = loadSandbox();
const hosts = sandboxHosts(sandbox);
const catalog = await connectTo(sandbox, sandbox.coordinator);

async function probePairs(): Promise<Required<ActingPair>[]> {
  await catalog.execute('SELECT gp_request_fts_probe_scan()');
  return [...actingPairs(await readTopology(catalog)).values()].flatMap(({ primary, mirror }) =>
    mirror ? [{ primary, mirror }] : [],
  );
}

async function awaitDown(segments: readonly Segment[]): Promise<void> {
  await pollUntil(async () => {
    const down = (await probePairs()).filter(({ mirror }) => mirror.status === 'd');
    return segments.every(({ dbid }) => down.some(({ mirror }) => mirror.dbid === dbid));
  });
}

function parseLocation(text: string): Location {
  const [address = '', port, datadir = ''] = text.split('|');
  // As on 6.24, the address overwrites the host name.
  return { host: address, address, port: Number(port), datadir };
}

async function requested(): Promise<Recovery[]> {
  const pairs = await probePairs();
  if (!flags.i) return pairs.filter(({ mirror }) => mirror.status === 'd');
  return readFileSync(flags.i, 'utf8')
    .trim()
    .split('\n')
    .map((line) => {
      const [from, to, extra] = line.trim().split(/\s+/).map(parseLocation);
      if (extra) throw new Error(`expected 1 or 2 groups: ${line}`);
      const pair = pairs.find(({ mirror }) => sameLocation(mirror, from!));
      if (!pair) throw new Error(`A segment to recover was not found in configuration: ${line}`);
      return { ...pair, to };
    });
}

const isBeingCopied = (primary: Segment): Promise<boolean> =>
  withSession(connectTo(sandbox, primary), (server) =>
    queryValue(server, `SELECT count(*) > 0 FROM pg_stat_replication WHERE application_name = 'pg_basebackup'`),
  );

const point = (dbid: number, { host, address, port, datadir }: Location): Promise<number> =>
  catalog.execute(
    'UPDATE gp_segment_configuration SET hostname = $2, address = $3, port = $4, datadir = $5 WHERE dbid = $1',
    [dbid, host, address, port, datadir],
  );

async function recover(): Promise<void> {
  const recoveries: Recovery[] = [];
  for (const recovery of await requested()) {
    if (await isBeingCopied(recovery.primary))
      console.log(`Found pg_basebackup running, skipping content ${recovery.primary.content}`);
    else recoveries.push(recovery);
  }
  const mirrors = recoveries.map(({ mirror }) => mirror);
  await Promise.allSettled(mirrors.map((mirror) => stopServer(hosts, mirror)));
  await awaitDown(mirrors);
  await Promise.all(
    recoveries.map(async ({ primary, mirror, to }) => {
      try {
        if (to) await point(mirror.dbid, to);
        await buildMirror(sandbox, primary, { ...mirror, ...to }, Boolean(to ?? flags.F));
      } catch (error) {
        console.log(`Failed to recover dbid ${mirror.dbid}: ${messageOf(error)}`);
        await point(mirror.dbid, mirror);
        process.exitCode = 1;
      }
    }),
  );
  await probePairs();
}

async function rebalance(): Promise<void> {
  const outOfRole = (await probePairs())
    .map(({ primary }) => primary)
    .filter(({ preferredRole }) => preferredRole !== 'p');
  const primaries = outOfRole.filter(({ mode }) => mode === 's');
  if (primaries.length < outOfRole.length) console.log('Not rebalancing pairs that are down or not synchronized');
  if (primaries.length === 0) return;
  await Promise.all(primaries.map((primary) => stopServer(hosts, primary)));
  await awaitDown(primaries);
  await probePairs();
  await recover();
}

const lock = join(environmentOf(sandbox).COORDINATOR_DATA_DIRECTORY!, 'gprecoverseg.lock');
try {
  mkdirSync(lock);
} catch {
  console.log(`Lockfile ${lock} indicates that an instance of gprecoverseg is already running`);
  process.exit(1);
}
try {
  writeFileSync(join(lock, 'PID'), String(process.pid));
  if (flags.r) await rebalance();
  else await recover();
} catch (error) {
  console.log(`gprecoverseg failed. (Reason='${messageOf(error)}') exiting...`);
  process.exitCode = 2;
} finally {
  rmSync(lock, { recursive: true });
  await catalog.close();
}
