// Types a guide's commands into a shell, and compares what they print with what the guide shows.
//
// A `console` block has commands after "$ ". One goes on after a backslash, or to the end of its here-document. The
// lines below it must be printed, in that order. "..." stands for any text, and numbers, sizes and ids may differ.
import { readFileSync } from 'node:fs';
import { chmod, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect } from '@jest/globals';
import { execa } from 'execa';
import { built } from './rig.js';

/** Each list has a test file that follows its guides. */
export const SANDBOX_GUIDES = ['first-rehearsal', 'replace-a-host', 'parked-run', 'mirror-a-schema', 'airflow-and-dbt'];
export const CLUSTER_GUIDES = ['shrink', 'expand', 'offload-cold-data', 'query-the-lake'];

const STEP = /^\$ (.*<<'(\w+)'\n[^]*?\n\2$|(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)/gm;
const END = 'the command ended with ';
const WAITS_FOR_A_PERSON = 3;

const stepsOf = (guide) =>
  Array.from(
    readFileSync(new URL(`../../docs/guides/${guide}.md`, import.meta.url), 'utf8').matchAll(
      /^```console\n(.*?)^```/gms,
    ),
  ).flatMap(([, block]) =>
    Array.from(block.matchAll(STEP), ([, command, , shown]) => ({ command, shown: shown.split('\n').filter(Boolean) })),
  );

const shapeOf = (line) =>
  line
    .replace(/\(user \w+/, '(user')
    .replace(/(?<=\d{8}-)[\da-f]{8}|\d+([.,]\d+)*( [kMG]?B)?/g, '0')
    .replace(/([\s-])\1+/g, '$1')
    .trim();

function isShownBy(shown, printed) {
  const parts = shown.split('...').map((part) => shapeOf(part).replace(/[^\w\s]/g, '\\$&'));
  return new RegExp(`^${parts.join('.*')}$`).test(shapeOf(printed));
}

function firstMissing(shown, printed) {
  let at = -1;
  return shown
    .filter((line) => line !== '...')
    .find((line) => (at = printed.findIndex((each, place) => place > at && isShownBy(line, each))) < 0);
}

/** A PATH on which `ggflow` and `ggrebalance` are this build's. */
export async function pathWithCommands(folder) {
  const bin = join(folder, 'bin');
  await mkdir(bin);
  for (const name of ['ggflow', 'ggrebalance']) {
    await writeFile(join(bin, name), `#!/bin/sh\nexec '${process.execPath}' '${built(`cli/${name}.js`)}' "$@"\n`);
    await chmod(join(bin, name), 0o755);
  }
  return `${bin}:${process.env.PATH}`;
}

export async function openTerminal(folder, env) {
  const options = { cwd: folder, env: { ...env, PATH: await pathWithCommands(folder) }, buffer: false, reject: false };
  const shell = execa('bash', options);
  const lines = createInterface({ input: shell.stdout })[Symbol.asyncIterator]();

  async function type(command) {
    shell.stdin.write(`{ ${command}\n} </dev/null 2>&1; echo "${END}$?"\n`);
    const printed = [];
    for (;;) {
      const { value } = await lines.next();
      if (value.startsWith(END)) return { exitCode: Number(value.slice(END.length)), printed };
      printed.push(value);
    }
  }

  return {
    /** What a command that must succeed prints. */
    async run(command) {
      const { exitCode, printed } = await type(command);
      expect({ command, exitCode, printed }).toMatchObject({ exitCode: 0 });
      return printed.join('\n');
    },
    type,
    /** `after` does what the guide's story needs between its commands. */
    async follow(guide, after = () => undefined) {
      const steps = stepsOf(guide);
      expect(steps.length).toBeGreaterThan(0);
      for (const { command, shown } of steps) {
        const { exitCode, printed } = await type(command);
        const isRight = [0, WAITS_FOR_A_PERSON].includes(exitCode) || command === 'ggflow status --check';
        const problem = isRight ? firstMissing(shown, printed) : `exit code ${exitCode}`;
        expect(problem && `${problem}\n\n$ ${command}\n${printed.join('\n')}`).toBeUndefined();
        await after(command, printed.join('\n'));
      }
    },
    async close() {
      shell.stdin.end('kill $(jobs -p) 2>/dev/null; wait\n');
      await shell;
    },
  };
}
