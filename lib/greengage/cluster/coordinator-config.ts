// The lines that ggflow keeps for a while at the end of the coordinator's postgresql.conf.
import { readFile, realpath, rename, writeFile } from 'node:fs/promises';
import { queryValue } from '../../postgres/session.js';
import type { Cluster } from './cluster.js';

export const MARK = '# added by ggflow';

/** What a group of lines is there for. */
type Purpose = 'ORCA' | 'a reload';

const markOf = (purpose: Purpose): string => ` ${MARK} for ${purpose}`;

/** Latin-1 gives every other line back byte for byte, whatever its encoding. */
const ENCODING = 'latin1';

export const readLines = async (file: string): Promise<string[]> =>
  (await readFile(file, ENCODING)).replace(/\n$/, '').split('\n');

/** In one step, since a session may read the file at any moment. */
export async function writeLines(file: string, lines: readonly string[]): Promise<void> {
  const draft = `${file}.ggflow`;
  await writeFile(draft, [...lines, ''].join('\n'), { encoding: ENCODING, mode: 0o600, flush: true });
  await rename(draft, file);
}

export const configFile = async ({ session }: Cluster): Promise<string> =>
  realpath(await queryValue<string>(session, 'SHOW config_file'));

/** What `writeOwnLines` was last given to remember. */
export async function readOwnState<State>(cluster: Cluster, purpose: Purpose): Promise<State | undefined> {
  const mark = markOf(purpose);
  const lines = await readLines(await configFile(cluster));
  const state = lines.find((line) => line.startsWith('# {') && line.endsWith(mark));
  return state === undefined ? undefined : (JSON.parse(state.slice(2, -mark.length)) as State);
}

/** Replaces our lines for the purpose, or removes them. The server is not told. */
export async function writeOwnLines(
  cluster: Cluster,
  purpose: Purpose,
  own?: { readonly state: object; readonly settings: readonly string[] },
): Promise<void> {
  await cluster.guard();
  const file = await configFile(cluster);
  const mark = markOf(purpose);
  const others = (await readLines(file)).filter((line) => !line.endsWith(mark));
  const lines = own ? [`# ${JSON.stringify(own.state)}`, ...own.settings] : [];
  await writeLines(file, [...others, ...lines.map((line) => line + mark)]);
}
