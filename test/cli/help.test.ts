import { expect, test } from '@jest/globals';
import { execa } from 'execa';

import { commandTree, helpOf, pathOf } from '../support/commands.js';
import { built } from '../support/rig.js';

const COMMANDS = commandTree().map((command) => [pathOf(command), command]);

const examplesOf = (command) => /^Example:\n((?: {2}.*\n)+)/m.exec(helpOf(command))?.[1];

/** The arguments of each call of ggflow, as a shell splits them. Nothing else that the lines name can be run. */
async function callsIn(lines) {
  const script = `PATH=; command_not_found_handle() { :; }; ggrebalance() { ggflow rebalance "$@"; }
    ggflow() { printf '%s\\0' "$@" >&3; printf '\\1' >&3; }\n${lines}`;
  const { stdio } = await execa('bash', ['-euc', script], { stdio: ['ignore', 'pipe', 'pipe', 'pipe'] });
  return stdio[3]
    .split('\x01')
    .slice(0, -1)
    .map((call) => call.split('\0').slice(0, -1));
}

/** The command that would run, or show its help. */
async function parse(args) {
  const commands = commandTree();
  let reached;
  for (const command of commands) {
    command.configureOutput({ writeOut: () => (reached = pathOf(command)) });
    if (command.commands.length === 0) command.action(() => void (reached = pathOf(command)));
  }
  await commands[0]
    .parseAsync(args, { from: 'user' })
    .catch((error) => expect(error.code).toBe('commander.helpDisplayed'));
  return reached;
}

test.each(COMMANDS)('the help of %s has an example of it, and every example parses', async (path, command) => {
  const lines = examplesOf(command);
  expect(lines).toBeDefined();
  const reached = await Promise.all((await callsIn(lines)).map(parse));
  expect(reached).toContainEqual(expect.stringMatching(`^${path}\\b`));
});

test('bash completes every command and flag, and the choices of a value', async () => {
  const { stdout: script } = await execa(process.execPath, [built('cli/ggflow.js'), 'completion', 'bash']);
  async function complete(line) {
    const press = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ggflow; echo "${COMPREPLY[*]}"';
    const { stdout } = await execa('bash', ['-s', '--', ...line.split(' ')], { input: `${script}\n${press}` });
    return stdout.split(' ').filter(Boolean);
  }
  for (const [path, { commands, options }] of COMMANDS) {
    const words = [
      ...commands.map((each) => each.name()),
      ...options.flatMap((each) => (each.hidden ? [] : each.long)),
    ];
    expect(await complete(`${path} `)).toEqual(expect.arrayContaining(words));
  }
  expect(await complete('ggflow iceberg insert a.b --from scan --writer ')).toEqual(['fanout', 'clustered']);
  expect(await complete('ggflow iceberg insert --writer = c')).toEqual(['clustered']);
  expect(await complete('/usr/bin/ggrebalance -q --show')).toEqual(['--show-plan']);
  expect(await complete('ggflow decide sk')).toEqual(['skip']);
  expect(await complete('ggflow rebalance --topology ')).toEqual([]);
});
