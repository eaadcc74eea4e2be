import { CommanderError, type Command } from 'commander';
import { codeOf } from '../../lib/base/errors.js';
import { EXIT } from './exit.js';

async function enterSandboxIfSet(command: Command): Promise<void> {
  if (!process.env.GGFLOW_SANDBOX || command.parent?.name() === 'sandbox') return;
  const { enterSandbox, loadSandbox } = await import('../../sandbox/sandbox.js');
  enterSandbox(loadSandbox());
}

async function exitCodeOf(program: Command, error: unknown): Promise<number> {
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.refused;
  const { reportFailure } = await import('./failure.js');
  return reportFailure(program.name(), error);
}

const flush = (stream: NodeJS.WriteStream): Promise<unknown> => new Promise((resolve) => stream.write('', resolve));

/** Runs the command line, and ends the process with the exit code that the outcome calls for. */
export async function runCommand(program: Command): Promise<never> {
  process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? EXIT.done : EXIT.failed));
  program.hook('preAction', (_program, command) => enterSandboxIfSet(command));
  try {
    await program.parseAsync();
  } catch (error) {
    process.exitCode = await exitCodeOf(program, error);
  }
  // Open connections must not keep the process, and output to a pipe must not be cut short.
  await Promise.all([flush(process.stdout), flush(process.stderr)]);
  process.exit();
}
