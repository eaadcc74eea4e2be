// Runs the real workflows over mocked activities, in a process of its own: the worker's isolates cannot run inside
// jest's. Each trial has its own model of a table and a ledger, and names the activities that fail.
import process from 'node:process';
import { Context } from '@temporalio/activity';
import { Client, Connection } from '@temporalio/client';
import { ApplicationFailure } from '@temporalio/common';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { WORKFLOW_BUNDLE } from '../../../dist/workers/worker.js';
import { DATA_TASK_QUEUE, TASK_QUEUE } from '../../../dist/workflows/shared/queues.js';

const [address, trials] = [process.argv[2], JSON.parse(process.argv[3])];
const RECEIPT = { snapshotId: '7', addedRows: 2, addedFiles: 2, addedBytes: 9, deletedRows: 0, deletedFiles: 0 };
const LOADED = { snapshotId: '7', rows: 2, created: false };
const worlds = trials.map(({ faults }) => ({ faults, failed: {}, commits: 0, generation: 0, isStaged: false }));

const commit = (world, result) => ((world.commits ||= 1), result);
const EFFECTS = {
  openExport(world, request) {
    const opened = { table: 'ns.t', warnings: [] };
    if (world.commits) return ((world.isStaged = false), { ...opened, receipt: RECEIPT });
    const merge = request.kind === 'merge' ? 'position-deletes' : undefined;
    return { ...opened, job: { merge, ticket: { generation: ++world.generation } } };
  },
  stageExport: (world) => ((world.isStaged = true), [0, 1].map((content) => ({ content, rows: 1, bytes: 1 }))),
  writeShare: () => ({ data: {}, keys: {} }),
  planMatch: (_world, _job, _keys, parts) => ({ parts: Math.min(parts, 2) }),
  matchKeys: () => ({ unchanged: {} }),
  // As if the table had a row twice, which takes a second round in one part.
  trimSource: (_world, _job, { parts }) => (parts === 1 ? {} : undefined),
  commitExport: (world) => commit(world, RECEIPT),
  dropStaging: (world) => void (world.isStaged = false),
  settleExport: (world) => (world.commits ? { receipt: RECEIPT } : {}),

  openLoad(world, { requestId }) {
    const [opened, leftovers] = [{ into: 't', warnings: [] }, { claim: { id: requestId } }];
    if (world.commits) return { ...opened, receipt: LOADED, leftovers };
    return { ...opened, job: { ...leftovers, scan: {}, parts: 2 } };
  },
  loadPart: (world) => ((world.isStaged = true), 1),
  publishLoad: (world) => commit(world, LOADED),
  settleLoad: (world) => ((world.isStaged = false), world.commits ? LOADED : undefined),

  sweepOutbox: (world) => (world.commits ? [] : ['0'.repeat(32)]),
  publishInsert: (world) => commit(world, { state: 'published', snapshotId: '7' }),
  settleInsert: () => undefined,
  refreshAttached: () => [],
};

const mocked =
  (name) =>
  async (_caller, ...args) => {
    const world = worlds[/trial(\d+)/.exec(Context.current().info.workflowExecution.workflowId)[1]];
    const failAt = (moment) => {
      const step = `${moment} ${name}`;
      if (!((world.failed[step] ?? 0) < world.faults[step])) return;
      world.failed[step] = (world.failed[step] ?? 0) + 1;
      throw ApplicationFailure.create({ message: `It failed ${step}.`, nextRetryDelay: '1ms' });
    };
    failAt('before');
    const result = EFFECTS[name](world, ...args);
    failAt('after');
    return result;
  };

Runtime.install({ logger: new DefaultLogger('ERROR') });
const activities = Object.fromEntries(Object.keys(EFFECTS).map((name) => [name, mocked(name)]));
activities.readNotifyPolicy = async () => ({ events: [] });
const connection = await NativeConnection.connect({ address });
for (const options of [
  { taskQueue: TASK_QUEUE, workflowBundle: { codePath: WORKFLOW_BUNDLE } },
  { taskQueue: DATA_TASK_QUEUE },
])
  void (await Worker.create({ connection, activities, ...options })).run();
const client = new Client({ connection: await Connection.connect({ address }) });

async function runOnce({ type, input }, at) {
  const database = `trial${at}`;
  const options = { taskQueue: TASK_QUEUE, workflowId: database, args: [{ ...input, database }] };
  const outcome = await client.workflow.execute(type, options).then(
    (result) => ({ result }),
    ({ cause }) => ({ failure: { type: cause.type, message: cause.cause?.message ?? cause.message } }),
  );
  if (outcome.result?.started) await client.workflow.getHandle(`icebergPublish/${database}/${'0'.repeat(32)}`).result();
  const { commits, isStaged, failed } = worlds[at];
  return { ...outcome, commits, isStaged, failed: Object.keys(failed) };
}

const outcomes = await Promise.all(
  trials.map(async (trial, at) => {
    const first = await runOnce(trial, at);
    worlds[at].faults = {};
    return { first, again: await runOnce(trial, at) };
  }),
);
process.stdout.write(JSON.stringify(outcomes), () => process.exit());
