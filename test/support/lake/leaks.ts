import { readFile, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from '@jest/globals';

function textIn(value) {
  if (ArrayBuffer.isView(value)) return Buffer.from(value).toString('latin1');
  return value && typeof value === 'object' ? Object.values(value).map(textIn).join('\n') : String(value);
}

/** The text of every workflow's history, and of the logs of the worker and the Temporal server. */
export async function recordsOf(lake) {
  const records = [];
  for await (const { workflowId, runId } of lake.client.workflow.list()) {
    const history = await lake.client.workflow.getHandle(workflowId, runId).fetchHistory();
    records.push(textIn(history));
  }
  const logs = (await readdir(lake.stateDir)).filter((name) => name.endsWith('.log'));
  expect(logs).toContain('worker.log');
  for (const name of logs) records.push(await readFile(join(lake.stateDir, name)));
  return textIn(records);
}
