import { ActivityFailure, ApplicationFailure, TimeoutFailure, rootCause } from '@temporalio/workflow';
import type { z } from 'zod';
import { messageOf } from '../../lib/base/errors.js';
import { TARGET_KEYS, rebalanceInput, type RebalanceInput } from '../rebalance/contracts.js';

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

const flagOf = (key: PropertyKey): string =>
  `--${String(key).replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

/** A missing input is an empty one. */
export function parseInput<Schema extends z.ZodType>(schema: Schema, input: unknown): z.infer<Schema> {
  const result = schema.safeParse(input ?? {});
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  throw refusal(`${path.length > 0 ? flagOf(path.at(-1)!) : 'The input'} is not valid. ${message.slice(0, 300)}.`);
}

const EXCLUSIONS: readonly (readonly [string, readonly string[]])[] = [
  ['duration', ['end']],
  ['clean', [...TARGET_KEYS, 'plan', 'rollback', 'showPlan']],
  ['rollback', [...TARGET_KEYS, 'plan', 'showPlan']],
  ['plan', TARGET_KEYS],
  ['detailedProgress', ['simpleProgress', 'noProgress']],
  ['simpleProgress', ['noProgress']],
  ['verbose', ['quiet']],
];

export function parseRebalanceInput(raw: unknown): RebalanceInput {
  const input = parseInput(rebalanceInput, raw);
  const given = new Set(
    Object.entries(input).flatMap(([key, value]) => (value === undefined || value === false ? [] : key)),
  );
  for (const [key, rivals] of EXCLUSIONS) {
    const rival = given.has(key) && rivals.find((other) => given.has(other));
    if (rival) throw refusal(`${flagOf(key)} cannot be used with ${flagOf(rival)}. Drop one of them.`);
  }
  if (input.maxRate && input.moveMethod !== 'staged') {
    throw refusal(
      '--max-rate limits only staged copies, since gprecoverseg has no such limit. Add --move-method staged.',
    );
  }
  return input;
}
