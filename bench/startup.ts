// What it costs to start the command, beside a Node that runs nothing.
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { sum } from '../lib/base/collections.js';
import { median } from './meter.js';

const ROUNDS = 21;
const MOST_TIMES_BARE = 5;
const GGFLOW = fileURLToPath(new URL('../cli/ggflow.js', import.meta.url));

/** User and system time. The environment is empty, since settings such as NODE_EXTRA_CA_CERTS slow a bare Node. */
async function cpuMs(...args: string[]): Promise<number> {
  const script = `TIMEFORMAT='%3U %3S'; time "$@" >/dev/null`;
  const { stderr } = await execa('/bin/bash', ['--norc', '-c', script, 'bash', process.execPath, ...args], {
    extendEnv: false,
    env: {},
  });
  return Math.round(1000 * sum(stderr.split(' ').map(Number)));
}

const bare: number[] = [];
const help: number[] = [];
for (let round = 0; round < ROUNDS; round++) {
  bare.push(await cpuMs('-e', ''));
  help.push(await cpuMs(GGFLOW, '--help'));
}
const ratio = median(help) / median(bare);
console.log(
  `CPU, medians of ${ROUNDS}: node ${median(bare)} ms, ggflow --help ${median(help)} ms, ${ratio.toFixed(1)} times as much.`,
);
if (!(ratio <= MOST_TIMES_BARE)) process.exitCode = 1;
