import { expect, test } from '@jest/globals';
import { retry } from '../../../lib/base/retry.js';

const POLICY = { pausesMs: [1, 1], isTransient: (error) => error.message === 'busy' };

/** Work that fails with these messages in turn, and then succeeds. */
function failing(...messages) {
  const tries = [];
  const work = async (isLastTry) => {
    tries.push(isLastTry);
    if (tries.length <= messages.length) throw new Error(messages[tries.length - 1]);
    return 'done';
  };
  return { tries, work };
}

test('transient errors are tried again, and the last try knows that it is', async () => {
  const { tries, work } = failing('busy', 'busy');
  expect(await retry(POLICY, work)).toBe('done');
  expect(tries).toEqual([false, false, true]);
});

test.each([
  ['a lasting error', ['busy', 'broken'], 'broken', 2],
  ['the end of the pauses', ['busy', 'busy', 'busy'], 'busy', 3],
])('%s ends the tries', async (_name, messages, thrown, count) => {
  const { tries, work } = failing(...messages);
  await expect(retry(POLICY, work)).rejects.toThrow(thrown);
  expect(tries).toHaveLength(count);
});

test('a cancel ends a pause', async () => {
  const { tries, work } = failing('busy');
  await expect(retry({ ...POLICY, pausesMs: [1e6], signal: AbortSignal.timeout(5) }, work)).rejects.toThrow('abort');
  expect(tries).toHaveLength(1);
});
