import { ApplicationFailure, rootCause } from '@temporalio/common';
import { CommanderError, type Command } from 'commander';
import { Refusal, codeOf, messageOf } from '../../lib/base/errors.js';
import { enterSandbox, loadSandbox } from '../../sandbox/sandbox.js';

export const EXIT = { done: 0, failed: 1, refused: 2, waiting: 3, detached: 130 } as const;

export const example = (...lines: string[]): string => `\nExample:\n${lines.map((line) => `  ${line}`).join('\n')}`;

export const printJson = (value: unknown): void => console.log(JSON.stringify(value, null, 2));

/** A refusal may come wrapped in the failures of an activity and a workflow. */
function isRefusal(error: unknown): boolean {
  if (error instanceof Refusal || (error instanceof ApplicationFailure && error.type === 'Refusal')) return true;
  return error instanceof Error && isRefusal(error.cause);
}

/** Runs the command line, and ends the process with the exit code that the outcome calls for. */
export async function runCommand(program: Command): Promise<never> {
  process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? EXIT.done : EXIT.failed));
  program.hook('preAction', (_program, command) => {
    if (process.env.GGFLOW_SANDBOX && command.parent?.name() !== 'sandbox') enterSandbox(loadSandbox());
  });
  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.refused;
    else {
      const cause = error instanceof Error && error.cause ? error.cause : error;
      console.error(`${program.name()}: ${rootCause(cause) || messageOf(cause)}`);
      process.exitCode = isRefusal(error) ? EXIT.refused : EXIT.failed;
    }
  }
  // Open connections must not keep the process, and output to a pipe must not be cut short.
  await Promise.all(
    [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write('', resolve))),
  );
  process.exit();
}
