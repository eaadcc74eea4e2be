import { ApplicationFailure, rootCause } from '@temporalio/common';
import { Refusal, messageOf } from '../../lib/base/errors.js';
import { EXIT } from './exit.js';

/** A refusal may come wrapped in the failures of an activity and a workflow. */
function isRefused(error: unknown): boolean {
  if (error instanceof Refusal || (error instanceof ApplicationFailure && error.type === 'Refusal')) return true;
  return error instanceof Error && isRefused(error.cause);
}

/** Prints why a command failed, and returns its exit code. */
export function reportFailure(program: string, error: unknown): number {
  const cause = error instanceof Error && error.cause ? error.cause : error;
  console.error(`${program}: ${rootCause(cause) || messageOf(cause)}`);
  return isRefused(error) ? EXIT.refused : EXIT.failed;
}
