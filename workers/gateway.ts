// The gateway's process: its two fronts, and its link to Temporal, without which inserts still commit.
import type { AddressInfo } from 'node:net';
import type { Client } from '@temporalio/client';
import { messageOf } from '../lib/base/errors.js';
import type { Log } from '../lib/base/log.js';
import { removeDeadScratch } from '../lib/base/scratch.js';
import { singleFlight } from '../lib/base/single-flight.js';
import { gpfdistFront } from '../lib/gateway/gpfdist/front.js';
import { streamCapacity } from '../lib/gateway/http/capacity.js';
import { listen, type ListenOptions } from '../lib/gateway/http/server.js';
import { pxfFront } from '../lib/gateway/pxf/front.js';
import { addressList, admissionOf, isLoopback, segmentAddresses } from '../lib/gateway/shared/admission.js';
import type { ServedCatalog } from '../lib/gateway/shared/catalogs.js';
import { LEDGER_DATABASE, openConnections } from '../lib/gateway/shared/connections.js';
import type { Gateway } from '../lib/gateway/shared/gateway.js';
import { ensureGatewayTables } from '../lib/ledger/gateway-tables.js';
import { clusterHome, type ClusterHome } from './home.js';
import { ensureSweep, startPublishing } from './outbox.js';
import { connectClient, ensureService, isLocalServiceDown, wasStopped } from './temporal.js';

export interface GatewaySetup extends Pick<ListenOptions, 'host' | 'port' | 'tls'> {
  readonly catalogs: readonly ServedCatalog[];
  /** Addresses and ranges to admit besides the segments'. */
  readonly allow: readonly string[];
  readonly pxf: boolean;
  readonly maxStreams: number;
}

/** Temporal may have lost its state meanwhile. */
const SCHEDULE_TRUSTED_MS = 600_000;
const LOOK_FOR_CRASH_MS = 5000;

const log: Log = (level, message) =>
  console.error(`${new Date().toISOString()} ggflow-gateway[${process.pid}] ${level} ${message}`);

const hasCrashed = (home: ClusterHome): boolean => isLocalServiceDown(home) && !wasStopped(home);

/** Gives a client, and starts the local server and worker again if they have crashed. */
function temporalLink(home: ClusterHome): () => Promise<Client> {
  const connecting = singleFlight<Client>();
  let client: Client | undefined;
  return () =>
    connecting('', async () => {
      if (client && !hasCrashed(home)) return client;
      void client?.connection.close().catch(() => undefined);
      client = undefined;
      client = await connectClient(await ensureService(home, true, log));
      return client;
    });
}

/** Returns the address that it listens on. A statement that a stop cuts short fails, and nothing of it is published. */
export async function startGateway(setup: GatewaySetup): Promise<AddressInfo> {
  const { host, port, tls, catalogs } = setup;
  const allowed = addressList(setup.allow);
  const home = await clusterHome();
  const connections = openConnections();
  await connections.alone(LEDGER_DATABASE, ensureGatewayTables);
  await removeDeadScratch();
  const temporal = temporalLink(home);
  const scheduling = singleFlight<void>(SCHEDULE_TRUSTED_MS);
  const cluster = home.identity;
  const warn = (what: string) => (error: unknown) => log('WARNING', `${what}: ${messageOf(error)}`);
  const keepSwept = (database: string): Promise<void> =>
    scheduling(database, async () => ensureSweep(await temporal(), { database, cluster })).catch(
      warn(`The sweep of ${database} could not be scheduled`),
    );
  const gateway: Gateway = {
    connections,
    catalogs,
    withinCapacity: streamCapacity(setup.maxStreams),
    keepSwept: (database) => void keepSwept(database),
    publish: (database, id) =>
      void temporal()
        .then((client) => startPublishing(client, { database, id, cluster }))
        .catch(warn(`Insert ${id} is left to the sweep`)),
  };
  const fronts = new Map([['ggflow', gpfdistFront(gateway)]]);
  if (setup.pxf) fronts.set('pxf', pxfFront(gateway));
  // Only this machine can reach loopback, and TLS has already turned away whoever has no certificate.
  const admitsAll = isLoopback(host) || host === 'localhost' || tls?.ca;
  const admits = admitsAll ? () => Promise.resolve(true) : admissionOf(allowed, () => segmentAddresses(connections));
  const server = await listen({ host, port, tls, admits, fronts, log });
  await keepSwept(LEDGER_DATABASE);
  // Reads wait for the publication that a crash has cut short, and no command may be there to start the worker again.
  setInterval(() => {
    if (hasCrashed(home)) void temporal().catch(warn('The local Temporal service could not be started again'));
  }, LOOK_FOR_CRASH_MS).unref();
  return server.address() as AddressInfo;
}
