// What each thread of threads.ts runs.
import { Piscina, move } from 'piscina';
import { Refusal } from './errors.js';

export interface Task {
  readonly module: string;
  readonly name: string;
  readonly input: unknown;
  readonly lent: ArrayBuffer[];
}

/** A copy of an error would lose its class. */
export type Answer = { readonly result: unknown; readonly lent: ArrayBuffer[] } | { readonly refusal: string };

export default async function run({ module, name, input, lent }: Task): Promise<unknown> {
  const work = ((await import(module)) as Record<string, (input: unknown) => unknown>)[name]!;
  try {
    const answer: Answer = { result: work(input), lent };
    return move({ [Piscina.transferableSymbol]: lent, [Piscina.valueSymbol]: answer } as never);
  } catch (error) {
    if (error instanceof Refusal) return { refusal: error.message } satisfies Answer;
    throw error;
  }
}
