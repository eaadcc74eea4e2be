// The two ways in which a notice is delivered. An error says what went wrong, and quotes nothing of where.
import { unescape } from 'node:querystring';
import { execa } from 'execa';
import { codeOf } from '../base/errors.js';
import { textOf, type Notice } from './notice.js';

export const CHANNELS = ['url', 'command'] as const;

export type Channel = (typeof CHANNELS)[number];

type Body = Notice & { readonly cluster: string; readonly text: string };

const TIMEOUT_MS = 30_000;

async function post(address: string, body: Body): Promise<void> {
  const url = new URL(address);
  const headers: Record<string, string> = { 'Content-Type': 'application/json' };
  if (url.username || url.password) {
    headers.Authorization = `Basic ${Buffer.from(unescape(`${url.username}:${url.password}`)).toString('base64')}`;
    url.username = '';
    url.password = '';
  }
  // A redirect would make a GET of it, which succeeds and delivers nothing.
  const request = { method: 'POST', headers, body: JSON.stringify(body), redirect: 'manual' } as const;
  const response = await fetch(url, { ...request, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch((error: Error) => {
    throw new Error(`The notification URL could not be reached: ${codeOf(error.cause) ?? error.name}.`);
  });
  await response.body?.cancel();
  if (!response.ok) throw new Error(`The notification URL answered with status ${response.status}.`);
}

async function run(command: string, body: Body): Promise<void> {
  const { failed, timedOut, exitCode, signal } = await execa('sh', ['-c', command], {
    input: `${JSON.stringify(body)}\n`,
    env: { GGFLOW_EVENT: body.event, GGFLOW_TEXT: body.text },
    stdout: 'ignore',
    stderr: 'ignore',
    timeout: TIMEOUT_MS,
    reject: false,
  });
  if (timedOut) throw new Error(`The notification command took more than ${TIMEOUT_MS / 1000} s.`);
  if (failed) throw new Error(`The notification command ended with ${signal ?? `exit code ${exitCode}`}.`);
}

export const deliver = (channel: Channel, target: string, notice: Notice, cluster: string): Promise<void> =>
  (channel === 'url' ? post : run)(target, { ...notice, cluster, text: textOf(notice, cluster) });
