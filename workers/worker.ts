import { fileURLToPath } from 'node:url';
import { Client } from '@temporalio/client';
import {
  DefaultLogger,
  NativeConnection,
  Runtime,
  Worker,
  makeTelemetryFilterString,
  type WorkerOptions,
} from '@temporalio/worker';
import { rebalanceActivities } from '../activities/rebalance/index.js';
import { notifyActivities } from '../activities/shared/notify.js';
import { deleteActivities, deleterActivities } from '../activities/transfer/delete.js';
import { insertActivities, writerActivities } from '../activities/transfer/insert.js';
import { loadActivities, readerActivities } from '../activities/transfer/load.js';
import { compactorActivities, maintainActivities } from '../activities/transfer/maintain.js';
import { offloadActivities, recallActivities } from '../activities/transfer/offload.js';
import { publishActivities } from '../activities/transfer/publish.js';
import { refreshActivities } from '../activities/transfer/refresh.js';
import { syncActivities, syncWriterActivities } from '../activities/transfer/sync.js';
import { Refusal, messageOf } from '../lib/base/errors.js';
import { THREADS } from '../lib/base/threads.js';
import { pollUntil } from '../lib/base/poll.js';
import { packageVersion } from '../lib/base/programs.js';
import { removeDeadScratch } from '../lib/base/scratch.js';
import { DATA_TASK_QUEUE, TASK_QUEUE } from '../workflows/shared/queues.js';
import { currentPlatform, sqlOnlyPlatform, type ClusterHome } from './home.js';
import { publishMetrics } from './metrics.js';
import type { TemporalService } from './temporal.js';

export const WORKFLOW_BUNDLE = fileURLToPath(new URL('./workflow-bundle.js', import.meta.url));

export interface WorkerSetup {
  readonly service: TemporalService;
  /** The cluster to serve the `ggflow` queue for. Without one, only the data queue is served. */
  readonly home?: ClusterHome;
  readonly servesData: boolean;
  /** HOST:PORT for Prometheus to scrape. */
  readonly metrics?: string;
}

/** Few, to bound a worker's memory and to leave the rest of the work for other workers. */
function dataSlots(): number {
  const text = process.env.GGFLOW_DATA_SLOTS || String(Math.max(4, THREADS));
  if (!/^[1-9]\d{0,2}$/.test(text)) throw new Refusal(`GGFLOW_DATA_SLOTS is "${text}". Give a number from 1 to 999.`);
  return Number(text);
}

/** A worker may well start before its server, as after a reboot. */
async function connectWhenUp({ connectionOptions }: TemporalService): Promise<NativeConnection> {
  let connection: NativeConnection | undefined;
  const connect = async (): Promise<boolean> => {
    connection = await NativeConnection.connect(connectionOptions).catch((error) => {
      console.error(`Waiting for Temporal at ${connectionOptions.address}: ${messageOf(error)}`);
      return undefined;
    });
    return connection !== undefined;
  };
  await pollUntil(connect, { intervalMs: 5000 });
  return connection!;
}

/** Serves until SIGINT or SIGTERM. An activity that this cuts short is retried by the next worker. */
export async function runWorker({ service, home, servesData, metrics }: WorkerSetup): Promise<void> {
  const platform = home && currentPlatform();
  Runtime.install({
    logger: new DefaultLogger('INFO'),
    telemetryOptions: {
      logging: { filter: makeTelemetryFilterString({ core: 'ERROR', other: 'ERROR' }), forward: {} },
      metrics: metrics ? { prometheus: { bindAddress: metrics } } : undefined,
    },
  });
  const connection = await connectWhenUp(service);
  const { namespace } = service;
  const queues: WorkerOptions[] = [];
  if (home && platform) {
    const client = new Client({ connection, namespace });
    if (metrics) void publishMetrics(client, Runtime.instance().metricMeter);
    const cluster = { platform, identity: home.identity };
    queues.push({
      taskQueue: TASK_QUEUE,
      workflowBundle: { codePath: WORKFLOW_BUNDLE },
      activities: {
        ...rebalanceActivities({ ...cluster, client, workDir: home.folder }),
        ...insertActivities(cluster),
        ...loadActivities(cluster),
        ...deleteActivities(cluster),
        ...maintainActivities(cluster, client),
        ...syncActivities(cluster),
        ...offloadActivities(cluster, client),
        ...publishActivities(cluster),
        ...refreshActivities(cluster),
        ...notifyActivities(client, home.folder),
      },
      // Publications that wait their turn hold a slot each, and a sweep starts hundreds. A rebalance must get past them.
      maxConcurrentActivityTaskExecutions: 1000,
      // After a crash, the next worker should not have to wait for the dead one's turn to lapse.
      stickyQueueScheduleToStartTimeout: '2s',
    });
  }
  if (servesData) {
    await removeDeadScratch();
    const cluster = { platform: sqlOnlyPlatform(), identity: home?.identity };
    queues.push({
      taskQueue: DATA_TASK_QUEUE,
      activities: {
        workerVersion: () => Promise.resolve(packageVersion()),
        ...writerActivities(cluster),
        ...readerActivities(cluster),
        ...deleterActivities(cluster),
        ...compactorActivities(cluster),
        ...syncWriterActivities(cluster),
        ...recallActivities(cluster),
      },
      maxConcurrentActivityTaskExecutions: dataSlots(),
    });
  }
  // A cancel reaches an activity with its next heartbeat.
  const common = { connection, namespace, maxHeartbeatThrottleInterval: '1s', shutdownForceTime: '5s' } as const;
  const workers = await Promise.all(queues.map((options) => Worker.create({ ...common, ...options })));
  await Promise.all(workers.map((worker) => worker.run()));
  await connection.close();
}
