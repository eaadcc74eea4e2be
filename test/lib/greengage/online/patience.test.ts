import { expect, test } from '@jest/globals';
import { nextPatience } from '../../../../lib/greengage/online/patience.js';

const writers = (...seconds) => ({ sessions: seconds.map((at) => ({ began: new Date(at * 1000).toISOString() })) });

test('one long writer is never waited for at length', () => {
  const first = nextPatience(undefined, writers(0), 5000);
  expect(nextPatience(first, writers(0, 8), 9000).timeoutMs).toBeUndefined();
});

test('writers that take turns are waited for twice as long as one lasted, but only once in vain', () => {
  const first = nextPatience(undefined, writers(0, 15), 28_000);
  const turned = nextPatience(first, writers(15, 30), 33_000);
  expect(turned.timeoutMs).toBe(56_000);
  expect(nextPatience(turned, writers(15), 92_000).timeoutMs).toBeUndefined();
});
