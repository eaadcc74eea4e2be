// docs/commands.md is made from the commands' own definitions. `make docs` writes it again.
import { readFile, writeFile } from 'node:fs/promises';
import { expect, test } from '@jest/globals';
import { commandTree, helpOf, pathOf } from '../support/commands.js';

const PAGE = new URL('../../docs/commands.md', import.meta.url);
const INTRODUCTION = `# Commands and flags

This is the \`--help\` of every command, and \`make docs\` writes it. \`ggrebalance\` is short for \`ggflow rebalance\`.`;

function pageOf(commands) {
  const index = commands.map((command) => {
    const path = pathOf(command);
    const purpose = command.description().split(/(?<=\.) /)[0];
    return `- [\`${path}\`](#${path.replaceAll(' ', '-')}): ${purpose}`;
  });
  const sections = commands.map((command) => {
    const help = helpOf(command).replace(/^ {2}-h, --help .*\n/m, '');
    return `## ${pathOf(command)}\n\n\`\`\`text\n${help.replace(/^Options:\n\n/m, '').trim()}\n\`\`\``;
  });
  return `${[INTRODUCTION, index.join('\n'), ...sections].join('\n\n')}\n`;
}

test('the reference has the help of every command as it is now', async () => {
  const page = pageOf(commandTree().filter(({ commands }) => commands.length === 0));
  if (process.env.WRITE_REFERENCE) await writeFile(PAGE, page);
  expect(await readFile(PAGE, 'utf8')).toBe(page);
});
