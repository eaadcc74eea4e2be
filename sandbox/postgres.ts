import { existsSync } from 'node:fs';
import { readdir, realpath } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { Refusal } from '../lib/base/errors.js';
import { programFolders } from '../lib/base/programs.js';
import type { Sandbox } from './sandbox.js';

/** A cluster's environment script puts its own, older libraries first. */
const PROBING = { reject: false, env: { LD_LIBRARY_PATH: undefined } };

async function isSuitable(bin: string): Promise<boolean> {
  if (!existsSync(join(bin, 'postgres'))) return false;
  const version = await execa(join(bin, 'postgres'), ['--version'], PROBING);
  if (!(Number(/\(PostgreSQL\) (\d+)/.exec(version.stdout)?.[1]) >= 14)) return false;
  const share = await execa(join(bin, 'pg_config'), ['--sharedir'], PROBING);
  return ['postgres_fdw', 'dblink'].every((name) => existsSync(`${share.stdout}/extension/${name}.control`));
}

/** The folder of a PostgreSQL server's programs. Distributions keep it off PATH, so their places are tried too. */
export async function findPostgres(): Promise<string> {
  const list = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);
  const debian = (await list('/usr/lib/postgresql')).map((version) => `/usr/lib/postgresql/${version}/bin`);
  const redHat = (await list('/usr')).filter((name) => name.startsWith('pgsql-')).map((name) => `/usr/${name}/bin`);
  for (const bin of [...programFolders(), ...debian, ...redHat]) {
    if (await isSuitable(bin)) return dirname(await realpath(join(bin, 'postgres')));
  }
  throw new Refusal(
    'The sandbox needs PostgreSQL 14 or later with its contrib modules. Run "ggflow tools", or put its programs on PATH.',
  );
}

/** An install under root's home is closed to the servers' user, who then gets a copy. */
export async function reachableBy(sandbox: Sandbox, bin: string): Promise<string> {
  const { failed } = await execa(join(bin, 'postgres'), ['--version'], { ...sandbox.owner, cwd: '/', ...PROBING });
  if (!failed) return bin;
  const copy = join(sandbox.folder, 'postgresql');
  await execa('cp', ['-a', dirname(bin), copy]);
  await execa('chmod', ['-R', 'a+rX', copy]);
  return join(copy, 'bin');
}
