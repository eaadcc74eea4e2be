import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ggflowHome = (): string => resolve(process.env.GGFLOW_HOME || join(homedir(), '.ggflow'));

/** Where `ggflow tools` installs. */
export const toolsFolder = (): string => join(ggflowHome(), 'tools');

/** Folders to look for programs in: PATH, what `ggflow tools` installed, and what `make` did beside the build. */
export const programFolders = (): string[] => [
  ...(process.env.PATH ?? '').split(delimiter).filter(Boolean),
  join(toolsFolder(), 'bin'),
  fileURLToPath(new URL('../../../.tools/bin', import.meta.url)),
];

export const packageVersion = (): string =>
  (JSON.parse(readFileSync(new URL('../../../package.json', import.meta.url), 'utf8')) as { version: string }).version;
