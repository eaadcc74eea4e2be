// The threads on which a process does its heavy computing. They start when they are needed, and end when they are not.
import { availableParallelism } from 'node:os';
import type { Piscina } from 'piscina';
import { Refusal } from './errors.js';
import type { Answer, Task } from './thread.js';

export const THREADS = availableParallelism();

const IDLE_MS = 30_000;
/** Their work makes little garbage, so a larger nursery would only hold memory. */
const NURSERY_MB = 4;

let starting: Promise<Piscina> | undefined;

async function startPool(): Promise<Piscina> {
  const { Piscina } = await import('piscina');
  const resourceLimits = { maxYoungGenerationSizeMb: NURSERY_MB };
  return new Piscina({
    filename: import.meta.resolve('#built/base/thread'),
    minThreads: 0,
    maxThreads: THREADS,
    idleTimeout: IDLE_MS,
    recordTiming: false,
    // A thread that waits on an atomic never frees what native code has allocated for it.
    atomics: 'disabled',
    resourceLimits,
  });
}

/** A function of a built module, which runs on a thread. Its input and result are copied, but `lent` memory goes there and back. */
export function onThread<Work extends (input: never) => unknown>(module: string, name: string) {
  return async (input: Parameters<Work>[0], lent: ArrayBuffer[]) => {
    starting ??= startPool();
    const task: Task = { module, name, input, lent };
    const answer = (await (await starting).run(task, { transferList: lent })) as Answer;
    if ('refusal' in answer) throw new Refusal(answer.refusal);
    return { result: answer.result as ReturnType<Work>, lent: answer.lent };
  };
}
