import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { throttle } from '../../../lib/base/throttle.js';

const isHeld = (taking) => Promise.race([taking.then(() => false), sleep(150, true)]);

test('a piece waits for the one before it, until the limit is lifted', async () => {
  let rate = 1;
  const limit = throttle(() => rate);
  await limit.take(1e6);
  const next = limit.take(1);
  expect(await isHeld(next)).toBe(true);
  rate = 0;
  await next;
});

test('work that was not done costs nothing, and a cancel ends the wait', async () => {
  const stop = new AbortController();
  const limit = throttle(() => 1, stop.signal);
  await limit.take(1e6);
  limit.giveBack(1e6);
  await limit.take(1e6);
  const next = limit.take(1);
  stop.abort();
  await expect(next).rejects.toThrow(/aborted/);
});
