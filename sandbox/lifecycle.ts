import { randomInt } from 'node:crypto';
import { chmod, chown, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import pMap from 'p-map';
import { startDaemon, stopDaemon, type Daemon } from '../lib/base/daemon.js';
import { Refusal } from '../lib/base/errors.js';
import { pollUntil } from '../lib/base/poll.js';
import { queryValue, withSession } from '../lib/postgres/session.js';
import { COORDINATOR_CONTENT, dataSegments, segmentCount, type Topology } from '../lib/topology/model/topology.js';
import { CATALOG_SQL } from './catalog.js';
import { installGphome } from './gphome.js';
import { stopIceberg } from './iceberg.js';
import { sandboxHosts } from './platform.js';
import { portIfFree } from './ports.js';
import { findPostgres, reachableBy } from './postgres.js';
import { descriptionFile, environmentOf, hostRoot, type Sandbox } from './sandbox.js';
import { connectTo, createPrimary, createSegments, createTemplate, insertSegments } from './servers.js';
import { TABLES_SQL } from './tables.js';

const MAX_CONTENTS = 32;
const NOBODY = { uid: 65534, gid: 65534 };
const SPARE_HOSTS = Array.from({ length: 8 }, (_, index) => `sdw${index + 1}`);
const DEFAULT_COORDINATOR = {
  dbid: 1,
  content: COORDINATOR_CONTENT,
  role: 'p',
  preferredRole: 'p',
  mode: 'n',
  status: 'u',
  host: 'mdw',
  address: 'mdw',
  port: 5432,
  datadir: '/data1/master/gpseg-1',
} as const;

const faultDetector = ({ folder }: Sandbox): Daemon => ({ folder, name: 'fault-detector' });

/** A machine's name and all of its addresses share one loopback address. */
function assignAddresses(topology: Topology, spareHosts: readonly string[]): Record<string, string> {
  const subnet = `127.${randomInt(1, 255)}.${randomInt(0, 255)}`;
  const addresses = new Map<string, string>();
  const named = [...spareHosts, ...SPARE_HOSTS].map((host) => ({ host, address: host }));
  for (const { host, address } of [...topology, ...named]) {
    if (!addresses.has(host)) addresses.set(host, `${subnet}.${addresses.size + 1}`);
    addresses.set(address, addresses.get(host)!);
  }
  if (addresses.size > 250) throw new Refusal('The sandbox holds at most 250 host names.');
  return Object.fromEntries(addresses);
}

async function populate(sandbox: Sandbox, postgresBin: string, topology: Topology): Promise<void> {
  await chmod(sandbox.folder, 0o755);
  await writeFile(descriptionFile(sandbox.folder), JSON.stringify(sandbox, null, 2));
  await installGphome(sandbox, await reachableBy(sandbox, postgresBin));
  for (const root of Object.keys(sandbox.addresses).map((address) => hostRoot(sandbox, address))) {
    await mkdir(root, { recursive: true });
    if (sandbox.owner)
      for (const path of [dirname(root), root]) await chown(path, sandbox.owner.uid, sandbox.owner.gid);
  }
  await createTemplate(sandbox);
  await createPrimary(sandbox, topology[0]!);
  await createSegments(sandbox, dataSegments(topology));
  await withSession(connectTo(sandbox, sandbox.coordinator), async (catalog) => {
    await catalog.execute(CATALOG_SQL + TABLES_SQL);
    await catalog.execute('INSERT INTO sandbox.host SELECT * FROM json_each_text($1)', [sandbox.addresses]);
    await insertSegments(catalog, topology);
    const script = fileURLToPath(new URL('./fault-detector.js', import.meta.url));
    await startDaemon(faultDetector(sandbox), process.execPath, [script], {
      ...process.env,
      ...environmentOf(sandbox),
    });
    await catalog.execute(`SET statement_timeout = '60s'`);
    const inSync = async (): Promise<boolean> => {
      await catalog.execute('SELECT gp_request_fts_probe_scan()');
      return queryValue(catalog, `SELECT count(*) = 0 FROM gp_segment_configuration WHERE role = 'm' AND mode <> 's'`);
    };
    if (!(await pollUntil(inSync, { timeoutMs: 60_000 })))
      throw new Error("The sandbox's mirrors did not synchronise.");
  });
}

/** A real server on this machine holds its port on every address. The coordinator's can be any other. */
async function withFreePorts(topology: Topology, addresses: Sandbox['addresses']): Promise<Topology> {
  for (const { address, port } of dataSegments(topology)) {
    if (!(await portIfFree(addresses[address]!, port)))
      throw new Refusal(`A server on this machine holds port ${port}. Give --topology a file with other ports.`);
  }
  const [coordinator, ...segments] = topology;
  const address = addresses[coordinator!.address]!;
  const port = (await portIfFree(address, coordinator!.port)) ?? (await portIfFree(address, 0))!;
  return [{ ...coordinator!, port }, ...segments];
}

/** Starts a sandbox in a new temporary folder. Segments start up, in sync and in their preferred roles. */
export async function createSandbox(layout: Topology, spareHosts: readonly string[] = []): Promise<Sandbox> {
  if (segmentCount(layout) > MAX_CONTENTS) {
    throw new Refusal(
      `The sandbox runs at most ${MAX_CONTENTS} contents and this topology has ${segmentCount(layout)}. ` +
        'Plan it offline instead, with "ggrebalance --show-plan --topology FILE".',
    );
  }
  const coordinator =
    layout.find(({ content, role }) => content === COORDINATOR_CONTENT && role === 'p') ?? DEFAULT_COORDINATOR;
  const wanted = [coordinator, ...dataSegments(layout).map((segment) => ({ ...segment, role: segment.preferredRole }))];
  const escaping = wanted.find(({ datadir }) => datadir.split('/').includes('..'));
  if (escaping) throw new Refusal(`The directory ${escaping.datadir} holds "..". Give its plain path.`);
  const postgresBin = await findPostgres();
  const addresses = assignAddresses(wanted, spareHosts);
  const topology = await withFreePorts(wanted, addresses);
  const sandbox: Sandbox = {
    addresses,
    folder: await mkdtemp(join(tmpdir(), 'ggflow-sandbox-')),
    coordinator: { address: coordinator.address, port: topology[0]!.port, datadir: coordinator.datadir },
    owner: process.getuid?.() === 0 ? NOBODY : undefined,
  };
  try {
    await populate(sandbox, postgresBin, topology);
    return sandbox;
  } catch (error) {
    await destroySandbox(sandbox);
    throw error;
  }
}

export async function destroySandbox(sandbox: Sandbox): Promise<void> {
  await stopDaemon(faultDetector(sandbox));
  await stopIceberg(sandbox);
  // A server whose directory is gone stops by itself within a minute, so a failure here leaves nothing for long.
  const { stdout } = await execa('find', [sandbox.folder, '-name', 'postmaster.pid', '-printf', '%h\\0'], {
    reject: false,
  });
  const stop = (folder: string): Promise<unknown> =>
    sandboxHosts(sandbox)
      .run(sandbox.coordinator.address, 'pg_ctl stop -m immediate -D "$1"', [folder])
      .catch(() => undefined);
  await pMap(stdout.split('\0').filter(Boolean), stop, { concurrency: 8 });
  await rm(sandbox.folder, { recursive: true, force: true, maxRetries: 5 });
}
