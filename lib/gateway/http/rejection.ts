import { Refusal, messageOf } from '../../base/errors.js';

/** A refusal with a status of its own. Never 408, which makes a segment send its request again. */
export class Rejection extends Refusal {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function httpStatusOf(error: unknown): number {
  if (error instanceof Rejection) return error.status;
  return error instanceof Refusal ? 400 : 500;
}

const LONGEST_MESSAGE = 1000;

/** One line for a person at an SQL prompt, to whom advice about the command line's flags is no help. */
export const explanationOf = (error: unknown): string =>
  messageOf(error)
    .slice(0, LONGEST_MESSAGE)
    .replace(/\p{Cc}+/gu, ' ')
    .replace(/(?<=\.) [^.]* --(?:query|where|select|branch|catalog)\.$/, '');
