import { execa, type Options } from 'execa';
import { tailOf } from '../../base/log.js';
import { whileWaiting } from '../../base/progress.js';
import { shellQuote } from '../../base/shell.js';

/** How to reach the cluster's hosts. */
export interface Hosts {
  /**
   * Runs a bash script as the cluster's owner, with the server's programs on PATH, and returns what it printed.
   * `args` arrive as "$@" and are never parsed. The script puts "$ROOT" before each absolute path from the catalog.
   */
  run(address: string, script: string, args?: readonly string[], signal?: AbortSignal): Promise<string>;
  /** The name to open a TCP connection to. */
  resolve(address: string): string;
  isDead?(address: string): boolean;
}

/** Nothing is known about the host: this never means that a port is busy or a directory absent. */
export class HostUnreachable extends Error {
  override readonly name = 'HostUnreachable';
}

// Login scripts may print banners. Only what follows this line is ours.
const MARKER = '--- ggflow output ---\n';

export interface Shell {
  /** A command that ends in a bash reading its standard input. */
  readonly command: readonly [string, ...string[]];
  /** Shell code that sets ROOT and PATH. */
  readonly preamble: string;
  readonly options?: Pick<Options, 'env' | 'uid' | 'gid' | 'cwd'>;
}

export async function runScript(
  shell: Shell,
  ...[address, script, args = [], signal]: Parameters<Hosts['run']>
): Promise<string> {
  const input = [
    shell.preamble,
    'set -euo pipefail',
    'fail() { echo "$*" >&2; exit 1; }',
    `printf %s ${shellQuote(MARKER)}`,
    `main() {\n${script}\n}`,
    `main ${args.map(shellQuote).join(' ')} </dev/null`,
  ].join('\n');
  const [program, ...rest] = shell.command;
  const running = execa(program, rest, {
    ...shell.options,
    input,
    cancelSignal: signal,
    reject: false,
    stripFinalNewline: false,
  });
  const result = await whileWaiting(`a command on ${address}`, running);
  signal?.throwIfAborted();
  const cause = tailOf(result.stderr ?? '', 5) || result.shortMessage;
  const start = (result.stdout ?? '').indexOf(MARKER);
  if (start < 0 || result.exitCode === 255) throw new HostUnreachable(`Cannot reach ${address}: ${cause}`);
  if (result.failed) throw new Error(`On ${address}: ${cause}`);
  return result.stdout.slice(start + MARKER.length).replace(/\n$/, '');
}

/** Shell code that loads the server's environment script. */
export const serverEnvironment = (gphome: string): string =>
  `for script in ${shellQuote(gphome)}/green{gage,plum}_path.sh ${shellQuote(gphome)}/cloudberry-env.sh; do
     if [ -f "$script" ]; then . "$script"; break; fi
   done`;

export function sshHosts(gphome: string): Hosts {
  const settings = ['BatchMode=yes', 'ConnectTimeout=15', 'ServerAliveInterval=10', 'ServerAliveCountMax=3'];
  // The server's utilities accept unknown host keys too; a changed key is still refused.
  const flags = [...settings, 'StrictHostKeyChecking=accept-new'].flatMap((setting) => ['-o', setting]);
  return {
    resolve: (address) => address,
    run: (address, ...rest) =>
      runScript(
        {
          command: ['ssh', '-T', ...flags, '--', address, 'bash -s'],
          preamble: `ROOT=\n${serverEnvironment(gphome)}`,
          // The server's own libraries can break ssh.
          options: { env: { LD_LIBRARY_PATH: undefined } },
        },
        address,
        ...rest,
      ),
  };
}

/** The same hosts, but for those that are dead: these are never contacted. */
export const withoutDeadHosts = (hosts: Hosts, dead: readonly string[]): Hosts => ({
  resolve: (address) => hosts.resolve(address),
  isDead: (address) => dead.includes(address) || Boolean(hosts.isDead?.(address)),
  run: (address, ...rest) =>
    dead.includes(address) ? Promise.reject(new HostUnreachable(`${address} is dead`)) : hosts.run(address, ...rest),
});
