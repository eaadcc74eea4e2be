import { expect, test } from '@jest/globals';
import { bytesNeeded } from '../../../../lib/greengage/online/reclaim.js';

test('a segment needs what its rows would take on the densest one, with some slack', () => {
  const segments = [
    { rows: 100, bytes: 1500 },
    { rows: 200, bytes: 3000 },
    { rows: 100, bytes: 1000 },
    { rows: 0, bytes: 500 },
  ];
  expect(bytesNeeded(segments)).toEqual([1030, 2060, 1000, 0]);
});

test('an empty table needs nothing', () => {
  expect(bytesNeeded([{ rows: 0, bytes: 500 }])).toEqual([0]);
});
