import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { gzipSync } from 'node:zlib';
import { eventually } from './rig.js';

export const HISTORIES = new URL('../histories/', import.meta.url);

/** With RECORD_HISTORIES set, keeps a workflow's history for later versions to replay. */
export async function recordHistory(rig, name, workflowId = 'rebalance') {
  if (!process.env.RECORD_HISTORIES) return;
  const { stdout } = await rig.temporal('workflow', 'show', '-w', workflowId);
  // Replay needs neither this machine's name nor stack traces.
  const text = JSON.stringify(JSON.parse(stdout), (key, value) => {
    if (key === 'stackTrace') return undefined;
    if (key === 'identity') return 'worker';
    if (key === 'name' && /-[\da-f]{32}$/.test(value)) return 'sticky';
    return value;
  });
  const { version } = JSON.parse(await readFile(new URL('../../package.json', import.meta.url), 'utf8'));
  const folder = new URL(`${version}/`, HISTORIES);
  await mkdir(folder, { recursive: true });
  await writeFile(new URL(`${name}.json.gz`, folder), gzipSync(text));
}

/** The same for the newest workflow of a type that has completed, where a test does not know its id. */
export async function recordLatestHistory(rig, name, workflowType) {
  if (!process.env.RECORD_HISTORIES) return;
  const query = `WorkflowType = '${workflowType}' AND ExecutionStatus = 'Completed'`;
  const { execution } = await eventually(`a run of ${workflowType} is listed`, async () => {
    const { stdout } = await rig.temporal('workflow', 'list', '--query', query, '--limit', '1');
    return JSON.parse(stdout)[0];
  });
  await recordHistory(rig, name, execution.workflowId);
}
