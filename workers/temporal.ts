// Finds the cluster's Temporal service: the configured one, or else a local one that is started on demand.
import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { hostname, userInfo } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Client, Connection } from '@temporalio/client';
import { loadClientConnectConfig } from '@temporalio/envconfig';
import { lock } from 'proper-lockfile';
import { daemonLog, daemonPid, startDaemon, stopDaemon, type Daemon } from '../lib/base/daemon.js';
import { messageOf } from '../lib/base/errors.js';
import { tailOf, type Log } from '../lib/base/log.js';
import { pollUntil } from '../lib/base/poll.js';
import { formatLogEntry } from '../lib/greengage/cluster/admin-log.js';
import { forgetNotifySettings, handOverNotifySettings, withoutNotifySettings } from '../lib/notify/settings.js';
import { recordCutOffRequests } from './cut-off.js';
import { currentPlatform, type ClusterHome } from './home.js';
import { readPorts, serverDaemon as server, startServer } from './local-server.js';

export interface TemporalService {
  readonly connectionOptions: ReturnType<typeof loadClientConnectConfig>['connectionOptions'];
  readonly namespace: string;
  /** Set for the local service. */
  readonly webUi?: string;
}

/** Any new connection on the machine may take a port between the server's choosing it and binding it. */
const START_TRIES = 3;

const toTerminal: Log = (level, message) => process.stderr.write(formatLogEntry(level, message));

const worker = ({ folder }: ClusterHome): Daemon => ({ folder, name: 'worker' });
const stopMark = ({ folder }: ClusterHome): string => join(folder, 'stopped');

/** A sandbox never uses one, since it might be production's. */
export function configuredService(): TemporalService | undefined {
  if (process.env.GGFLOW_SANDBOX) return undefined;
  const { connectionOptions, namespace = 'default' } = loadClientConnectConfig();
  return connectionOptions.address ? { connectionOptions, namespace } : undefined;
}

export async function connectClient({ connectionOptions, namespace }: TemporalService): Promise<Client> {
  try {
    return new Client({
      connection: await Connection.connect({ ...connectionOptions, connectTimeout: '5s' }),
      namespace,
      // Recorded with each approval and decision.
      identity: `${process.env.SUDO_USER ?? userInfo().username}@${hostname()} (ggflow)`,
    });
  } catch (error) {
    throw new Error(
      `Cannot reach Temporal at ${connectionOptions.address}: ${messageOf(error)}. Check TEMPORAL_ADDRESS, and that it is running.`,
    );
  }
}

async function localService(home: ClusterHome, log = toTerminal, tries = START_TRIES): Promise<TemporalService> {
  if (!daemonPid(server(home))) {
    const before = await readPorts(home);
    if ((await startServer(home, log)).grpc !== before?.grpc) await stopDaemon(worker(home));
  }
  const { grpc, ui } = (await readPorts(home))!;
  const service = {
    connectionOptions: { address: `127.0.0.1:${grpc}` },
    namespace: 'default',
    webUi: `http://127.0.0.1:${ui}`,
  };
  const answers = async (): Promise<boolean> => {
    const connection = Connection.lazy({ ...service.connectionOptions, interceptors: [] });
    const asking = connection.withDeadline(Date.now() + 2000, () =>
      connection.workflowService.describeNamespace({ namespace: service.namespace }),
    );
    return asking
      .then(
        () => true,
        () => false,
      )
      .finally(() => connection.close());
  };
  const hasEnded = (): boolean => !daemonPid(server(home));
  if ((await pollUntil(async () => hasEnded() || answers(), { timeoutMs: 60_000, intervalMs: 200 })) && !hasEnded())
    return service;
  if (hasEnded() && tries > 1) return localService(home, log, tries - 1);
  const file = daemonLog(server(home));
  throw new Error(`The local Temporal server did not start. ${file} ends: ${tailOf(await readFile(file, 'utf8'), 2)}`);
}

/** A rebalance must be able to resume while the cluster takes no writes, so a failure here is only a warning. */
async function noteCutOffRequests(service: TemporalService, log: Log): Promise<void> {
  const client = await connectClient(service);
  try {
    await recordCutOffRequests(client);
  } catch (error) {
    const advice = 'Repeat a detached insert, merge or load only with its --request-id.';
    log('WARNING', `Cannot note what was cut off: ${messageOf(error)} ${advice}`);
  } finally {
    await client.connection.close();
  }
}

/** Starts the local server if that is the one to use, and with `withWorker` its worker. Both outlive this process. */
export async function ensureService(
  home: ClusterHome,
  withWorker: boolean,
  log = toTerminal,
): Promise<TemporalService> {
  if (withWorker) await handOverNotifySettings(home.folder);
  const configured = configuredService();
  if (configured) return configured;
  const release = await lock(home.folder, {
    retries: { retries: 300, factor: 1, minTimeout: 250 },
    onCompromised: () => undefined,
  });
  try {
    if (withWorker) await rm(stopMark(home), { force: true });
    const hasRunBefore = (await readPorts(home)) !== undefined;
    const wasDown = !daemonPid(server(home)) || (withWorker && !daemonPid(worker(home)));
    const service = await localService(home, log);
    if (hasRunBefore && wasDown) await noteCutOffRequests(service, log);
    if (withWorker && !daemonPid(worker(home))) {
      // Refuses here, where it can be seen, what the worker would refuse in its log.
      currentPlatform();
      await startDaemon(
        worker(home),
        process.execPath,
        [fileURLToPath(new URL('./local-worker.js', import.meta.url))],
        {
          // Otherwise each thread that compresses keeps a heap of its own.
          MALLOC_ARENA_MAX: '2',
          // Those that were handed over can change while it runs.
          ...withoutNotifySettings(process.env),
          GGFLOW_CLUSTER_HOME: JSON.stringify(home),
        },
      );
    }
    return service;
  } finally {
    await release().catch(() => undefined);
  }
}

export const localProcesses = (home: ClusterHome): { server?: number; worker?: number } => ({
  server: daemonPid(server(home)),
  worker: daemonPid(worker(home)),
});

export function isLocalServiceDown(home: ClusterHome): boolean {
  const { server, worker } = localProcesses(home);
  return !configuredService() && !(server && worker);
}

/** The service, if that needs nothing to be started. */
export const runningService = async (home: ClusterHome): Promise<TemporalService | undefined> =>
  configuredService() ?? (daemonPid(server(home)) ? localService(home) : undefined);

export const workerLog = (home: ClusterHome): string => daemonLog(worker(home));

/** Tells `ggflow stop` from a crash. */
export const wasStopped = (home: ClusterHome): boolean => !configuredService() && existsSync(stopMark(home));

/** Returns whether anything was running. */
export async function stopLocalService(home: ClusterHome): Promise<boolean> {
  await writeFile(stopMark(home), '');
  await forgetNotifySettings(home.folder);
  return [await stopDaemon(worker(home)), await stopDaemon(server(home))].includes(true);
}
