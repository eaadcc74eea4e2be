import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { gzipSync } from 'node:zlib';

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
