import { expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { NOTHING_IN_USE, planExpiry } from '../../../../lib/iceberg/maintain/retention.js';

const DAY = 86_400_000;
const NOW = 10.5 * DAY;

/** Snapshots 1 to 8 are main's, one a day. 20 and 21 branch off 2, and 30 and 31 belong to no ref. */
const SNAPSHOTS = [
  ...range(8).map((at) => [at + 1, at || undefined, at + 1]),
  [20, 2, 3],
  [21, 20, 4],
  [30, 1, 2],
  [31, 7, 9],
].map(([id, parent, day]) => ({
  'snapshot-id': BigInt(id),
  'parent-snapshot-id': parent && BigInt(parent),
  'timestamp-ms': day * DAY,
}));
const branch = (id, more) => ({ type: 'branch', 'snapshot-id': BigInt(id), ...more });
const tag = (id, more) => ({ ...branch(id, more), type: 'tag' });

function expiring({ refs, properties = {}, asked = {}, inUse }) {
  const metadata = { snapshots: SNAPSHOTS, refs: { main: branch(8), ...refs }, properties };
  const expiry = planExpiry(metadata, asked, { ...NOTHING_IN_USE, ...inUse }, NOW);
  return [...expiry.snapshots.map((each) => Number(each['snapshot-id'])), ...expiry.refs];
}

const OLD_REFS = { 'history.expire.max-ref-age-ms': String(DAY) };

test.each([
  ['five days are kept by default', {}, [1, 2, 3, 4, 5, 20, 21, 30]],
  ['the head stays at any age', { asked: { maxAgeMs: 0 } }, [1, 2, 3, 4, 5, 6, 7, 20, 21, 30, 31]],
  ["the table's age", { properties: { 'history.expire.max-snapshot-age-ms': String(8 * DAY) } }, [1, 2, 30]],
  ["the table's count", { properties: { 'history.expire.min-snapshots-to-keep': '6' } }, [1, 2, 20, 21, 30]],
  [
    "flags come before the table's properties",
    { properties: { 'history.expire.min-snapshots-to-keep': '6' }, asked: { minSnapshots: 4 } },
    [1, 2, 3, 4, 20, 21, 30],
  ],
  ['a tag keeps one snapshot, and a branch its head', { refs: { t: tag(3), b: branch(21) } }, [1, 2, 4, 5, 20, 30]],
  [
    "a branch's own retention comes before the flags",
    {
      refs: {
        b: branch(21, { 'min-snapshots-to-keep': 3 }),
        main: branch(8, { 'max-snapshot-age-ms': 7n * BigInt(DAY) }),
      },
      asked: { maxAgeMs: 0 },
    },
    [1, 3, 30, 31],
  ],
  [
    "refs expire by their own age or the table's, but main never does",
    { refs: { t: tag(3), kept: tag(4, { 'max-ref-age-ms': 9 * DAY }) }, properties: OLD_REFS },
    [1, 2, 3, 5, 20, 21, 30, 't'],
  ],
  [
    'what is in use stays',
    { refs: { t: tag(3) }, properties: OLD_REFS, inUse: { refs: ['t'], snapshotIds: ['1'], historyFrom: ['4', '99'] } },
    [2, 20, 30],
  ],
])('%s', (_name, given, expected) => expect(expiring(given)).toEqual(expected));

test('a retention that is no number is refused, and not taken for zero', () => {
  expect(() => expiring({ properties: { 'history.expire.max-snapshot-age-ms': '5 days' } })).toThrow(
    'Set it to a whole number',
  );
});
