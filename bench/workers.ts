// Inserts on three data workers: the round trips of a small one, and a large one whose worker is killed at work.
import { randomUUID } from 'node:crypto';
import type { Client, WorkflowHandle } from '@temporalio/client';
import { range } from '../lib/base/collections.js';
import { pollUntil } from '../lib/base/poll.js';
import { withDuck } from '../lib/iceberg/duckdb/duckdb.js';
import { defaultDatabase } from '../lib/postgres/session.js';
import { clusterHome } from '../workers/home.js';
import { connectClient, ensureService } from '../workers/temporal.js';
import { DATA_TASK_QUEUE, TASK_QUEUE } from '../workflows/shared/queues.js';
import { judge } from './meter.js';
import { createTarget } from './runners.js';
import { EVENTS, createSource } from './sources.js';
import { ggflow, onTestbed, type Testbed } from './testbed.js';

const ROWS = Number(process.argv[2] ?? 3e6);
const DATA_WORKERS = 3;
const ACTIVITY_QUEUE = 2;

const pidOf = (identity?: string | null): number => Number(identity?.split('@')[0]);

async function startInsert(client: Client, from: string) {
  const table = await createTarget(from);
  const input = { table, from, database: defaultDatabase(), workerTimeout: 5 };
  const handle = await client.workflow.start('icebergInsert', {
    workflowId: randomUUID(),
    taskQueue: TASK_QUEUE,
    args: [input],
  });
  return { table, handle };
}

async function activitiesOf(handle: WorkflowHandle) {
  const events = (await handle.fetchHistory()).events ?? [];
  return events.flatMap(({ activityTaskStartedEventAttributes: started }) => {
    if (!started) return [];
    const scheduled = events[Number(started.scheduledEventId) - 1]!.activityTaskScheduledEventAttributes!;
    // Activities that one workflow task schedules run side by side.
    const round = Number(scheduled.workflowTaskCompletedEventId);
    return { step: scheduled.activityType!.name!, round, pid: pidOf(started.identity), attempt: started.attempt };
  });
}

async function countRoundTrips(bed: Testbed, client: Client): Promise<boolean> {
  await createSource(bed, EVENTS, 1000, 'bench.few');
  await (await startInsert(client, 'bench.few')).handle.result();
  const { handle } = await startInsert(client, 'bench.few');
  await handle.result();
  const { startTime, closeTime } = await handle.describe();
  console.log(`\nAn insert of 1,000 rows took ${((Number(closeTime) - Number(startTime)) / 1000).toFixed(1)} s.`);
  return judge(
    'Sequential round trips',
    new Set((await activitiesOf(handle)).map(({ round }) => round)).size,
    'most',
    10,
  );
}

async function surviveKill(bed: Testbed, client: Client, victim: number): Promise<boolean> {
  await createSource(bed, EVENTS, ROWS, 'bench.events');
  const { table, handle } = await startInsert(client, 'bench.events');
  const isWriting = async (): Promise<boolean> =>
    (await handle.describe()).raw.pendingActivities!.some(
      ({ lastWorkerIdentity }) => pidOf(lastWorkerIdentity) === victim,
    );
  if (!(await pollUntil(isWriting, { timeoutMs: 120_000, intervalMs: 50 })))
    throw new Error('The worker got no share.');
  process.kill(victim, 'SIGKILL');
  await handle.result();

  const writers = (await activitiesOf(handle)).filter(({ step }) => step === 'writeShare');
  console.log(`\nAn insert of ${ROWS.toLocaleString('en')} rows, during which worker ${victim} was killed`);
  console.table(writers.map(({ pid, attempt }) => ({ 'written by worker': pid, attempt })));
  const snapshots = (JSON.parse((await ggflow('iceberg', 'history', table, '--json')).stdout) as unknown[]).length;
  // Every file in the folder, so that one left behind would show.
  const files = `${process.env.GGFLOW_CATALOG}/*/${table.split('.')[1]}/data/*`;
  const [rows, ids] = await withDuck({}, async ({ connection }) => {
    const counts = await connection.runAndReadAll('SELECT count(*), count(DISTINCT event_id) FROM read_parquet($1)', [
      files,
    ]);
    return counts.getRows()[0]!.map(Number);
  });
  console.log(`Snapshots: ${snapshots}. Rows in the table's folder: ${rows}, with ${ids} distinct ids.`);
  return snapshots === 1 && rows === ROWS && ids === ROWS && writers.some(({ attempt }) => attempt! > 1);
}

await onTestbed('workers', async (bed) => {
  await ggflow('stop');
  const client = await connectClient(await ensureService(await clusterHome(), false));
  process.env.GGFLOW_DATA_SLOTS = '1';
  const workers = [...range(DATA_WORKERS).map(() => DATA_TASK_QUEUE), TASK_QUEUE].map((queue) =>
    ggflow('worker', '--queue', queue),
  );
  const ended = Promise.allSettled(workers);
  try {
    const queue = { namespace: 'default', taskQueue: { name: DATA_TASK_QUEUE }, taskQueueType: ACTIVITY_QUEUE };
    const allPoll = async (): Promise<boolean> => {
      const { pollers } = await client.workflowService.describeTaskQueue(queue);
      return workers.slice(0, -1).every(({ pid }) => pollers.some(({ identity }) => pidOf(identity) === pid));
    };
    await pollUntil(allPoll, { timeoutMs: 60_000 });
    return [await countRoundTrips(bed, client), await surviveKill(bed, client, workers[0]!.pid!)].every(Boolean);
  } finally {
    for (const worker of workers) worker.kill();
    await ended;
    await client.connection.close();
  }
});
