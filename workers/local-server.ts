// Starts the local Temporal server, on the ports that it had before if it can.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { createServer, type AddressInfo, type Server } from 'node:net';
import { join } from 'node:path';
import { startDaemon, type Daemon } from '../lib/base/daemon.js';
import { Refusal } from '../lib/base/errors.js';
import type { Log } from '../lib/base/log.js';
import { programFolders } from '../lib/base/programs.js';
import { admittedUids, canCloseServer, startClosedServer } from './closed-server.js';
import type { ClusterHome } from './home.js';

export interface Ports {
  readonly grpc: number;
  readonly ui: number;
  /** Whether other users are kept out. Release 0.1.0 kept none out, and did not say. */
  readonly isClosed?: boolean;
}

export const LOCAL_SERVER_IS_OPEN =
  "The local Temporal server has no login, so any user of this machine can act as the cluster's owner through it. " +
  'If others log in here, allow "unshare -rn" and install iproute2, or set TEMPORAL_ADDRESS to a service with TLS client certificates or an API key.';

export const serverDaemon = ({ folder }: ClusterHome): Daemon => ({ folder, name: 'temporal' });
const portsFile = ({ folder }: ClusterHome): string => join(folder, 'ports.json');

export const findTemporalCli = (): string | undefined =>
  programFolders()
    .map((folder) => join(folder, 'temporal'))
    .find(existsSync);

export const readPorts = (home: ClusterHome): Promise<Ports | undefined> =>
  readFile(portsFile(home), 'utf8')
    .then((text) => JSON.parse(text) as Ports)
    .catch(() => undefined);

async function hold(port = 0): Promise<Server> {
  const listener = createServer((early) => early.destroy()).listen(port, '127.0.0.1');
  await once(listener, 'listening');
  return listener;
}

export async function startServer(home: ClusterHome, log: Log): Promise<Ports> {
  const temporal = findTemporalCli();
  if (!temporal)
    throw new Refusal(
      `Temporal's CLI is not on PATH. Run "ggflow tools --temporal-only", or set TEMPORAL_ADDRESS to a running service.`,
    );
  const uids = await admittedUids();
  const before = await readPorts(home);
  const isClosed = await canCloseServer();
  if (!isClosed && before?.isClosed !== false && !process.env.GGFLOW_SANDBOX) log('WARNING', LOCAL_SERVER_IS_OPEN);

  const listeners = await Promise.all([before?.grpc, before?.ui].map((port) => hold(port).catch(() => hold())));
  const [grpc, ui] = listeners.map((listener) => (listener.address() as AddressInfo).port);
  const ports = { grpc: grpc!, ui: ui!, isClosed };
  const args = `server start-dev --ip 127.0.0.1 --port ${grpc} --ui-port ${ui} --db-filename temporal.db`.split(' ');
  try {
    await writeFile(portsFile(home), JSON.stringify(ports));
    if (isClosed) await startClosedServer(serverDaemon(home), [temporal, ...args], listeners, uids);
  } finally {
    await Promise.all(listeners.map((listener) => once(listener.close(), 'close')));
  }
  if (!isClosed) await startDaemon(serverDaemon(home), temporal, args);
  return ports;
}
