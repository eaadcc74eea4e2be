import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Refusal } from '../lib/base/errors.js';

/** What `sandbox up` decided. It is kept in the sandbox's folder as sandbox.json. */
export interface Sandbox {
  readonly folder: string;
  /** Each host has a loopback address of its own, so that hosts can use the same ports. */
  readonly addresses: Readonly<Record<string, string>>;
  readonly coordinator: { readonly address: string; readonly port: number; readonly datadir: string };
  /** PostgreSQL refuses to run as root, so a root sandbox runs its servers as this user. */
  readonly owner?: { readonly uid: number; readonly gid: number };
}

export const SUPERUSER = 'gpadmin';

export const descriptionFile = (folder: string): string => join(folder, 'sandbox.json');
export const gphomeOf = (sandbox: Sandbox): string => join(sandbox.folder, 'gphome');

/** The folder that stands for a host's `/`. A file `down` in it makes the host unreachable. */
export const hostRoot = (sandbox: Sandbox, address: string): string =>
  join(sandbox.folder, 'hosts', sandbox.addresses[address] ?? 'unknown');

export function loadSandbox(folder = process.env.GGFLOW_SANDBOX ?? ''): Sandbox {
  if (!existsSync(descriptionFile(folder))) {
    throw new Refusal(`There is no sandbox in "${folder}". Run "ggflow sandbox up", or unset GGFLOW_SANDBOX.`);
  }
  return JSON.parse(readFileSync(descriptionFile(folder), 'utf8')) as Sandbox;
}

export function environmentOf(sandbox: Sandbox): Record<string, string> {
  const { address, port, datadir } = sandbox.coordinator;
  return {
    GGFLOW_SANDBOX: sandbox.folder,
    PGHOST: sandbox.addresses[address]!,
    PGPORT: String(port),
    PGUSER: SUPERUSER,
    PGDATABASE: 'postgres',
    GPHOME: gphomeOf(sandbox),
    COORDINATOR_DATA_DIRECTORY: join(hostRoot(sandbox, address), datadir),
  };
}

/** Aims this process at the sandbox alone, whatever its environment says of other clusters and Temporal servers. */
export function enterSandbox(sandbox: Sandbox): void {
  for (const name of Object.keys(process.env)) {
    if (/^(PG|TEMPORAL_|MASTER_DATA_DIRECTORY$|GGFLOW_SQL_USER$)/.test(name)) delete process.env[name];
  }
  Object.assign(process.env, environmentOf(sandbox));
}
