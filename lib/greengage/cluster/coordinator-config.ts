// The lines that ggflow keeps for a while at the end of the coordinator's postgresql.conf.
import { readFile, realpath, rename, writeFile } from 'node:fs/promises';
import { queryValue } from '../../postgres/session.js';
import type { Cluster } from './cluster.js';

const MARK = ' # added by ggflow';

/** Latin-1 gives every other line back byte for byte, whatever its encoding. */
const ENCODING = 'latin1';

async function readConfig({ session }: Cluster): Promise<{ file: string; lines: string[] }> {
  const file = await realpath(await queryValue<string>(session, 'SHOW config_file'));
  return { file, lines: (await readFile(file, ENCODING)).replace(/\n$/, '').split('\n') };
}

export async function readOwnLines(cluster: Cluster): Promise<string[]> {
  const { lines } = await readConfig(cluster);
  return lines.filter((line) => line.endsWith(MARK)).map((line) => line.slice(0, -MARK.length));
}

/** Replaces our lines in one step. The server is not told. */
export async function writeOwnLines(cluster: Cluster, own: readonly string[]): Promise<void> {
  await cluster.guard();
  const { file, lines } = await readConfig(cluster);
  const text = [...lines.filter((line) => !line.endsWith(MARK)), ...own.map((line) => line + MARK), ''].join('\n');
  const draft = `${file}.ggflow`;
  await writeFile(draft, text, { encoding: ENCODING, mode: 0o600, flush: true });
  await rename(draft, file);
}
