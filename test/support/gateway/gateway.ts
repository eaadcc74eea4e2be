import { hostname } from 'node:os';
import { expect } from '@jest/globals';
import { pollUntil } from '../../../lib/base/poll.js';
import { straysOf } from '../lake/lake.js';
import { IS_REAL, eventually } from '../rig.js';

/** Runs `ggflow gateway` where the rig's segments can reach it. */
export async function startGateway(rig, { host = IS_REAL ? hostname() : '127.0.0.1', port = 0, flags = [] } = {}) {
  const child = rig.ggflow('gateway', '--listen', `${host}:${port}`, ...flags);
  let [said, log] = ['', ''];
  child.stdout.on('data', (text) => (said += text));
  child.stderr.on('data', (text) => (log += text));
  await eventually('the gateway listens', () => said.includes('\n') || child.exitCode !== null);
  const bound = Number(/^Listening on \S+:(\d+) /.exec(said)?.[1]);
  if (!bound) throw new Error(`The gateway did not start: ${log}`);
  return {
    host,
    port: bound,
    address: `${host}:${bound}`,
    pid: child.pid,
    log: () => log,
    kill: () => (child.kill('SIGKILL'), child),
  };
}

/** Every insert into the table is published or discarded, and has left no other file. */
export async function expectSettled(lake, name) {
  const left = async () => [
    ...(await lake.sql('SELECT id, state, error FROM ggflow.publication WHERE label = $1 AND NOT settled', [
      `ns.${name}`,
    ])),
    ...(await straysOf(await lake.table(name))),
  ];
  await pollUntil(
    () =>
      left().then(
        ({ length }) => length === 0,
        () => false,
      ),
    { timeoutMs: 90_000, intervalMs: 300 },
  );
  expect(await left()).toEqual([]);
}
