import { constants } from 'node:fs';
import { access } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import pMap from 'p-map';
import { messageOf } from '../../lib/base/errors.js';
import { listOf } from '../../lib/base/phrases.js';
import { readTopology } from '../../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { machineFaults } from '../../lib/greengage/cluster/machines.js';
import { HOSTS_AT_ONCE } from '../../lib/greengage/cluster/survey.js';
import { listTablesInTransit } from '../../lib/greengage/online/clean-up.js';
import { proxyFaults, standbyFaults } from '../../lib/greengage/preflight/health.js';
import { otherUtilities } from '../../lib/greengage/preflight/other-utilities.js';
import { unreachableHosts } from '../../lib/greengage/preflight/preflight.js';
import { readLease } from '../../lib/ledger/runs.js';
import { readNotifySettings } from '../../lib/notify/settings.js';
import { dataSegments } from '../../lib/topology/model/topology.js';
import { healthFaultsOf } from '../../lib/topology/run/drift.js';
import { admittedUids, canCloseServer } from '../../workers/closed-server.js';
import { clusterHome, lastKnownHome } from '../../workers/home.js';
import { LOCAL_SERVER_IS_OPEN, findTemporalCli, readPorts } from '../../workers/local-server.js';
import { configuredService, connectClient, localProcesses } from '../../workers/temporal.js';
import { TASK_QUEUE } from '../../workflows/shared/queues.js';
import { lookAtCluster } from '../shared/cluster.js';
import { EXIT, printJson } from '../shared/exit.js';
import { examine, type Finding } from './findings.js';
import { examineCatalogs, examineGateways } from './lake-checks.js';

const HOST_PROGRAMS = 'flock setsid ps realpath du df timeout mountpoint pg_basebackup';
const WORKFLOW_QUEUE = 1;

const requireAccess = (path: string, mode: number, remedy: string): Promise<string[]> =>
  access(path, mode).then(
    () => [],
    (error) => [`${messageOf(error)}. ${remedy}`],
  );

async function examineHosts(cluster: Cluster): Promise<string[]> {
  const addresses = [...new Set(dataSegments(await readTopology(cluster.session)).map(({ address }) => address))];
  const unreachable = await unreachableHosts(cluster, addresses);
  if (unreachable.length > 0) return unreachable;
  const lacks = async (address: string): Promise<string[]> => {
    const missing = await cluster.hosts.run(
      address,
      `for name in ${HOST_PROGRAMS}; do command -v $name >/dev/null || printf '%s ' $name; done`,
    );
    return missing ? [`${address} lacks ${missing.trim()}. Install coreutils, util-linux and procps.`] : [];
  };
  return (await pMap(addresses, lacks, { concurrency: HOSTS_AT_ONCE })).flat();
}

async function examineCluster(cluster: Cluster): Promise<Finding[]> {
  const utility = (name: string): Promise<string[]> =>
    requireAccess(join(cluster.gphome, 'bin', name), constants.X_OK, 'Check GPHOME.');
  return [
    {
      check: `The coordinator answers a superuser (${cluster.dialect.family}, cluster ${cluster.identity})`,
      faults: [],
    },
    await examine("This is the coordinator, and the cluster's owner", () =>
      requireAccess(cluster.coordinatorDir, constants.W_OK, "Run ggflow on the coordinator, as the cluster's owner."),
    ),
    await examine('gprecoverseg and gpexpand are installed', async () => [
      ...(await utility('gprecoverseg')),
      ...(await utility('gpexpand')),
    ]),
    await examine('Every host is reachable, and has the programs needed', () => examineHosts(cluster)),
    await examine('Every segment is up, in sync and in its preferred role', async () =>
      healthFaultsOf(await readTopology(cluster.session)),
    ),
    await examine('The standby coordinator, if any, is in sync', async () =>
      standbyFaults(cluster, await readTopology(cluster.session)),
    ),
    await examine('No two hosts are one machine', async () =>
      machineFaults(cluster, dataSegments(await readTopology(cluster.session))),
    ),
    await examine('Interconnect proxies are off', () => proxyFaults(cluster)),
    await examine('No other utility is at work', () => otherUtilities(cluster)),
    await examine('The ledger is absent or readable', async () => {
      await readLease(cluster.session);
    }),
    await examine('No table is in transit', async () => {
      const tables = await listTablesInTransit(cluster);
      const advice =
        'They answer rightly, and get their keys back when the rebalance ends. A bare ggrebalance resumes it.';
      return tables.length > 0 ? [`In transit: ${listOf(tables, 50)}. ${advice}`] : [];
    }),
    await examineGateways(cluster),
    await examine('The state folder is writable', async () => {
      await clusterHome();
    }),
  ];
}

async function whyServerIsOpen(): Promise<string | undefined> {
  if (!(await canCloseServer())) return LOCAL_SERVER_IS_OPEN;
  const home = await lastKnownHome().catch(() => undefined);
  if (!home || !localProcesses(home).server || (await readPorts(home))?.isClosed) return undefined;
  return 'The server that is running is open to other users. After "ggflow stop", the next one will be closed to them.';
}

async function examineLocalServer(): Promise<Finding> {
  const finding = await examine('A local Temporal server can be started', async () => {
    await admittedUids();
    return findTemporalCli()
      ? []
      : [`Run "ggflow tools --temporal-only" to get Temporal's CLI, or set TEMPORAL_ADDRESS.`];
  });
  return { ...finding, note: await whyServerIsOpen() };
}

async function examineTemporal(): Promise<Finding> {
  const service = configuredService();
  if (!service) return examineLocalServer();
  return examine(`Temporal at ${service.connectionOptions.address} answers, and has a worker`, async () => {
    const { workflowService } = await connectClient(service);
    const { pollers } = await workflowService.describeTaskQueue({
      namespace: service.namespace,
      taskQueue: { name: TASK_QUEUE },
      taskQueueType: WORKFLOW_QUEUE,
    });
    return pollers.length > 0 ? [] : ['No worker polls the ggflow queue. Run "ggflow worker" on the coordinator.'];
  });
}

export async function doctor({ json }: { json?: boolean }): Promise<void> {
  const findings = [
    ...(await lookAtCluster(examineCluster).catch((error) => [
      { check: 'The coordinator answers a superuser', faults: [messageOf(error)] },
    ])),
    await examine('flock is installed here', async () => {
      await execa('flock', ['--version']);
    }),
    await examineTemporal(),
    await examine('The settings for notifications, if any, are valid', async () => {
      await readNotifySettings();
    }),
    ...(await examineCatalogs()),
  ] as Finding[];
  process.exitCode = findings.some(({ faults }) => faults.length > 0) ? EXIT.failed : EXIT.done;
  if (json) return printJson(findings);
  for (const { check, faults, note } of findings) {
    console.log(
      [`${faults.length > 0 ? 'FAIL' : 'ok  '}  ${check}`, ...faults, ...(note ? [note] : [])].join('\n        '),
    );
  }
}
