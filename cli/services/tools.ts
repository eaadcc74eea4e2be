import { mkdir } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import type { Command } from 'commander';
import { execa } from 'execa';
import { ggflowHome, toolsFolder } from '../../lib/base/programs.js';
import { EXIT, example } from '../shared/exit.js';

const SCRIPT = fileURLToPath(new URL('../../../scripts/tools.sh', import.meta.url));

async function install({ temporalOnly }: { temporalOnly?: boolean }): Promise<void> {
  await mkdir(ggflowHome(), { recursive: true, mode: 0o700 });
  const args = [SCRIPT, toolsFolder(), ...(temporalOnly ? ['temporal'] : [])];
  const { failed } = await execa('bash', args, { stdio: 'inherit', reject: false });
  if (failed) process.exitCode = EXIT.failed;
  else console.error('Every program that is needed is there.');
}

export function addToolsCommand(program: Command): void {
  program
    .command('tools')
    .description(
      "Install Temporal's CLI, and the sandbox's PostgreSQL and MinIO, from conda-forge unless they are on PATH.",
    )
    .option('--temporal-only', 'leave out what only the sandbox needs')
    .addHelpText('after', example('ggflow tools --temporal-only'))
    .action(install);
}
