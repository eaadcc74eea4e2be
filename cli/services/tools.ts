import { mkdir } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { ggflowHome, toolsFolder } from '../../lib/base/programs.js';
import { EXIT } from '../shared/exit.js';

const SCRIPT = fileURLToPath(new URL('../../../scripts/tools.sh', import.meta.url));

export async function installTools({ temporalOnly }: { temporalOnly?: boolean }): Promise<void> {
  await mkdir(ggflowHome(), { recursive: true, mode: 0o700 });
  const args = [SCRIPT, toolsFolder(), ...(temporalOnly ? ['temporal'] : [])];
  const { failed } = await execa('bash', args, { stdio: 'inherit', reject: false });
  if (failed) process.exitCode = EXIT.failed;
  else console.error('Every program that is needed is there.');
}
