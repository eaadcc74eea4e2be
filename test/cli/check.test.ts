import { expect, test } from '@jest/globals';
import { checkOf, renderCheck } from '../../cli/rebalance/check.js';

const QUIET = { isUnfinished: false, secondsSinceProgress: 0, bytesLeft: 0, unmirroredContents: 0, publications: [] };
const running = (phase, failures = []) => ({ rebalance: { phase, failures } });
const backlog = (more) => ({
  cluster: { ...QUIET, publications: [{ pending: 1, failed: 0, oldestSeconds: 1, ...more }] },
});
const failedJob = (ageSeconds) => ({ icebergJobs: [{ state: 'failed', ageSeconds }] });
const UNMIRRORED = { cluster: { ...QUIET, unmirroredContents: 1 } };

test.each([
  ['OK', 'no rebalance is running', 'idle', { ...backlog(), ...failedJob(4000) }],
  ['OK', 'is working', 'working', { ...running('running'), ...UNMIRRORED }],
  ['OK', 'is working', 'working', { ...running('running'), cluster: undefined }],
  ['OK', 'is blocked', 'blocked', { ...running('running'), secondsBlocked: 30 }],
  ['OK', 'is paused', 'paused', running('paused')],
  ['WARNING', 'held up for 0:10:00', 'blocked', { ...running('running'), secondsBlocked: 600 }],
  ['WARNING', 'awaits approval', 'waiting', running('awaitingApproval')],
  ['WARNING', '1 Iceberg job failed', 'idle', failedJob(5)],
  ['WARNING', 'has waited 0:15:00', 'idle', backlog({ oldestSeconds: 900 })],
  ['CRITICAL', 'needs a decision on 1 step', 'waiting', running('parked', [{}])],
  ['CRITICAL', 'no worker', 'stopped', {}],
  ['CRITICAL', '1 content has no mirror', 'paused', { ...running('paused'), ...UNMIRRORED }],
  ['CRITICAL', 'could not be published', 'idle', backlog({ failed: 1 })],
  ['CRITICAL', 'does not answer', 'idle', { cluster: undefined }],
])('%s: %s, when %s', (verdict, reason, state, facts) => {
  const line = renderCheck(checkOf({ state, secondsBlocked: 0, cluster: QUIET, icebergJobs: [], ...facts }));
  expect(line).toMatch(new RegExp(`^GGFLOW ${verdict} - [^|]*${reason}[^|]* \\| (\\w+=\\d+ ?)+$`));
});
