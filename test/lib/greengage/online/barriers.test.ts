import { expect, test } from '@jest/globals';
import { checkBarrier, raiseBarrier } from '../../../../lib/greengage/online/barriers.js';

const open = (id, horizon, ...relations) => ({ id, horizon, relations });
const census = (at, transactions, lastExport = '09:00') => ({ at, transactions, lastExport });
const behind = (barrier, now) => checkBarrier(barrier, now).blockers.map(({ id }) => id);
const BEFORE = census('10:00', [open('idle', null, 7), open('report', '500', 8), open('reader', '501', 7)]);

test('plans are those of the transactions that have locked the table, until each ends', () => {
  const barrier = raiseBarrier('', ['plans'], new Set([7]), BEFORE);
  expect(behind(barrier, BEFORE)).toEqual(['idle', 'reader']);
  expect(behind(barrier, census('10:01', [open('reader', null, 7), open('later', '501', 7)]))).toEqual(['reader']);
});

test('snapshots count on any table, and only until their transaction is once seen without one', () => {
  const barrier = raiseBarrier('', ['snapshots'], new Set([7]), BEFORE);
  expect(behind(barrier, BEFORE)).toEqual(['report', 'reader']);
  const next = checkBarrier(barrier, census('10:01', [open('report', '500'), open('reader', null)])).barrier;
  expect(behind(next, census('10:02', [open('report', '500'), open('reader', '502')]))).toEqual(['report']);
});

test('a later transaction counts if it may have imported an older snapshot', () => {
  const barrier = raiseBarrier('', ['snapshots'], new Set(), BEFORE);
  const later = [open('job', '500'), open('other', '502')];
  expect(behind(barrier, census('10:05', later))).toEqual([]);
  const { barrier: next, blockers } = checkBarrier(barrier, census('10:05', later, '10:03'));
  expect(blockers).toEqual([open('job', '500')]);
  expect(behind(next, census('10:06', [...later, open('newer', '500')], '10:03'))).toEqual(['job']);
});
