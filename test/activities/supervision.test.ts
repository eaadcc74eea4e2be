import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { Context } from '@temporalio/activity';
import { supervised } from '../../activities/shared/supervision.js';
import { noteProgress, whileWaiting } from '../../lib/base/progress.js';

const MINUTE = 60_000;
const never = () => new Promise(() => undefined);
let cancel, heartbeats;

beforeEach(() => {
  jest.useFakeTimers();
  [cancel, heartbeats] = [new AbortController(), []];
  const context = { cancellationSignal: cancel.signal, info: { heartbeatTimeoutMs: 30_000 } };
  jest.spyOn(Context, 'current').mockReturnValue({ ...context, heartbeat: (details) => heartbeats.push(details) });
});
afterEach(() => jest.useRealTimers());

function start(work) {
  const step = { outcome: 'running' };
  supervised((signal) => ((step.signal = signal), work())).catch(({ message }) => (step.outcome = message));
  return step;
}

test('work that neither moves nor waits fails after ten minutes, is told to stop, and heartbeats no more', async () => {
  const step = start(never);
  await jest.advanceTimersByTimeAsync(9 * MINUTE);
  expect(step.outcome).toBe('running');
  await jest.advanceTimersByTimeAsync(2 * MINUTE);
  expect([step.outcome, step.signal.aborted]).toEqual([expect.stringContaining('no progress for 600 s'), true]);
  heartbeats = [];
  await jest.advanceTimersByTimeAsync(MINUTE);
  expect(heartbeats).toEqual([]);
});

test('work that ignores a cancel is left after one heartbeat timeout', async () => {
  const step = start(never);
  cancel.abort();
  await jest.advanceTimersByTimeAsync(31_000);
  expect(step.outcome).toContain('no progress for 30 s');
});

test('slow work goes on, and so does a wait, which its heartbeats name', async () => {
  const slow = start(async () => {
    for (;;) await new Promise((resolve) => setTimeout(resolve, 5 * MINUTE)).then(noteProgress);
  });
  const waiting = start(() => whileWaiting('a lock', never()));
  await jest.advanceTimersByTimeAsync(30 * MINUTE);
  expect([slow.outcome, waiting.outcome]).toEqual(['running', 'running']);
  expect(heartbeats.slice(-2)).toEqual([{}, { waitingFor: 'a lock' }]);
});
