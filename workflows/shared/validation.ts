import { ActivityFailure, ApplicationFailure, TimeoutFailure, rootCause } from '@temporalio/workflow';
import type { z } from 'zod';
import { messageOf } from '../../lib/base/errors.js';

/** Any other kind of error would stall a workflow instead of ending it. */
export const refusal = (message: string): ApplicationFailure => ApplicationFailure.nonRetryable(message, 'Refusal');

/** Whether it is an error of the class with this name, thrown here or in an activity. */
export function isFailureOf(type: string, error: unknown): boolean {
  const cause = error instanceof ActivityFailure ? error.cause : error;
  return cause instanceof ApplicationFailure && cause.type === type;
}

export const isRefusal = (error: unknown): boolean => isFailureOf('Refusal', error);

export const causeOf = (error: unknown): string =>
  error instanceof ActivityFailure && error.cause instanceof TimeoutFailure
    ? 'The worker stopped answering.'
    : (rootCause(error) ?? messageOf(error));

export const flagOf = (key: PropertyKey): string =>
  `--${String(key).replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

/** A missing input is an empty one. */
export function parseInput<Schema extends z.ZodType>(schema: Schema, input: unknown): z.infer<Schema> {
  const result = schema.safeParse(input ?? {});
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  throw refusal(`${path.length > 0 ? flagOf(path.at(-1)!) : 'The input'} is not valid. ${message.slice(0, 300)}.`);
}
