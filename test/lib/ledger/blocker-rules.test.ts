import { expect, test } from '@jest/globals';
import { GRACE_MS, nextMeasure, noteBlockers } from '../../../lib/ledger/blocker-rules.js';

const by = (...sessions) => ({
  blocker: '',
  sessions: sessions.map(([pid, began]) => ({ pid, began, cause: 'a lock' })),
});
const seenAt = (...times) => times.reduce((known, now) => noteBlockers(known, 't', by([7, 'noon']), now), [])[0];

test('the time counts for one transaction, and not for the next of the same session', () => {
  const known = noteBlockers([seenAt(0, 50)], 'u', by([7, 'noon'], [7, 'night'], [0, '']), 90);
  expect(known).toMatchObject([
    { began: 'noon', since: 0, lastSeen: 90, holdsUp: 'u' },
    { began: 'night', since: 90, lastSeen: 90 },
  ]);
});

test('no session is ended without a limit or an order', () => {
  expect(nextMeasure(seenAt(0, 1e9), { orders: [] })).toBeUndefined();
});

test('a session is cancelled at the limit, and terminated only if it is seen again after the grace', () => {
  const rules = { afterMs: 1000, orders: [] };
  expect([999, 1000].map((now) => nextMeasure(seenAt(0, now), rules))).toEqual([undefined, 'cancel']);
  const cancelled = (lastSeen) => nextMeasure({ ...seenAt(0, lastSeen), cancelledAt: 1000 }, rules);
  expect([cancelled(1000), cancelled(999 + GRACE_MS), cancelled(1000 + GRACE_MS)]).toEqual([
    undefined,
    undefined,
    'terminate',
  ]);
});

test('an order is for the sessions that were in the way before it, and still are', () => {
  const measure = (order) => nextMeasure(seenAt(100, 200), { orders: [order] });
  expect([{ at: 150 }, { at: 150, pid: 7 }].map(measure)).toEqual(['cancel', 'cancel']);
  expect([{ at: 50 }, { at: 250 }, { at: 150, pid: 8 }].map(measure)).toEqual([undefined, undefined, undefined]);
});
