// Replays histories in a process of its own: the worker's isolates cannot run inside jest's.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import process from 'node:process';
import { gunzipSync } from 'node:zlib';
import { DefaultLogger, Runtime, Worker } from '@temporalio/worker';
import { WORKFLOW_BUNDLE } from '../../dist/workers/worker.js';

const [folder, ...files] = process.argv.slice(2);
Runtime.install({ logger: new DefaultLogger('ERROR') });
const histories = files.map((name) => ({
  workflowId: name,
  history: JSON.parse(gunzipSync(readFileSync(join(folder, name))).toString()),
}));
const outcomes = {};
for await (const { workflowId, error } of Worker.runReplayHistories(
  { workflowBundle: { codePath: WORKFLOW_BUNDLE } },
  histories,
))
  outcomes[workflowId] = error?.message ?? 'replayed';
process.stdout.write(JSON.stringify(outcomes), () => process.exit());
