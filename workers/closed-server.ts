// Closes the local Temporal server to other users. It has no login, and opens more ports than it is told to. So it lives in a
// network namespace of its own, which any user may make, and relay.ts lets its owner in.
import { execFile } from 'node:child_process';
import { closeSync, existsSync, openSync } from 'node:fs';
import type { Server } from 'node:net';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startDaemon, type Daemon } from '../lib/base/daemon.js';
import { Refusal } from '../lib/base/errors.js';
import { SOCKET_TABLES } from '../lib/base/socket-owner.js';

/** The first two are lists of file descriptors. */
export interface RelaySetup {
  readonly listeners: readonly number[];
  readonly socketTables: readonly number[];
  readonly uids: readonly number[];
}

const RELAY = fileURLToPath(new URL('./relay.js', import.meta.url));
const FIRST_INHERITED = 3;

const run = promisify(execFile);

/** Arguments for unshare. */
const inNamespace = (script: string): string[] => [
  '-rn',
  'bash',
  '-c',
  `PATH=$PATH:/usr/sbin:/sbin ip link set lo up || exit; ${script}`,
  'ggflow',
];

/** The server takes over the shell's process. It holds the relay's input open, and the relay is restarted until that ends. */
const SERVE = `exec "\${@:4}" 9> >(until "$1" "$2" "$3"; do sleep 1; done) 3<&- 4<&-`;

export const canCloseServer = (): Promise<boolean> =>
  run('unshare', inNamespace('true')).then(
    () => true,
    () => false,
  );

async function uidOf(name: string): Promise<number> {
  const { stdout } = await run('id', ['-u', '--', name]).catch(() => {
    throw new Refusal(`GGFLOW_TEMPORAL_USERS names "${name}", who is no user of this machine. Correct it.`);
  });
  return Number(stdout);
}

export async function admittedUids(): Promise<number[]> {
  const others = (process.env.GGFLOW_TEMPORAL_USERS ?? '').split(/[\s,]+/).filter(Boolean);
  return [process.getuid!(), ...(await Promise.all(others.map(uidOf)))];
}

/** Node has no public way to hand a listening socket to a program that is not Node. */
const descriptorOf = (listener: Server): number => (listener as unknown as { _handle: { fd: number } })._handle.fd;

/** The `command` must listen on the same two ports as the `listeners`, which the caller closes afterwards. */
export async function startClosedServer(
  daemon: Daemon,
  command: readonly string[],
  listeners: readonly Server[],
  uids: readonly number[],
): Promise<void> {
  const tables = SOCKET_TABLES.filter(existsSync).map((file) => openSync(file, 'r'));
  const setup: RelaySetup = {
    listeners: listeners.map((_, at) => FIRST_INHERITED + at),
    socketTables: tables.map((_, at) => FIRST_INHERITED + listeners.length + at),
    uids,
  };
  try {
    const args = [...inNamespace(SERVE), process.execPath, RELAY, JSON.stringify(setup), ...command];
    await startDaemon(daemon, 'unshare', args, process.env, [...listeners.map(descriptorOf), ...tables]);
  } finally {
    for (const fd of tables) closeSync(fd);
  }
}
