import { expect, test } from '@jest/globals';
import { parseTableOrder } from '../../../lib/topology/files/table-order.js';

const TABLES = [
  'dw.public.orders',
  'dw.public.items',
  'dw.archive.orders_2019',
  'crm.public.orders',
  'dw.public."Big Table"',
];

function ordered(text) {
  const order = parseTableOrder(text, 'order.txt');
  const rankOf = (table) => order.rankOf(...table.split(/\.(.*)/, 2));
  return TABLES.toSorted((a, b) => rankOf(a) - rankOf(b));
}

test('a list without ranks goes first, in its own order', () => {
  expect(ordered('"big table"\ncrm.public.orders\npublic.items').slice(0, 3)).toEqual([
    TABLES[4],
    TABLES[3],
    TABLES[1],
  ]);
});

test('other tables have rank 2, and the first line that fits counts', () => {
  expect(ordered('archive.* 10\ndw.*.ord* 0\norders 3\n')).toEqual([0, 1, 4, 3, 2].map((at) => TABLES[at]));
});

test.each([
  'fq_name,rank\r\npublic.items,1\r\narchive.*,9\r\n,\r\n',
  '"table";"rank"\n"public.items";"1"\n"archive.*";"9"\n',
  '# nightly\npublic.items\t1\t\n\narchive.*   9  # cold\n',
  'table,rank,\npublic.items,1.0,\narchive.*,9.0,\n',
  'public.items|1\narchive.*|9',
])('%j is read as people save it', (text) => {
  const order = ordered(text);
  expect([order[0], order.at(-1)]).toEqual([TABLES[1], TABLES[2]]);
});

test.each([
  ['', 'order.txt names no table'],
  ['a 1\nb first', 'order.txt, line 2'],
  ['a 1.5', 'order.txt, line 1'],
  ['a,b,3', 'order.txt, line 1'],
  ['a'.repeat(1e6), 'too long'],
  ['a*\n'.repeat(1001), 'more than 1000 lines'],
])('bad input %# is refused', (text, message) => {
  expect(() => parseTableOrder(text, 'order.txt')).toThrow(message);
});

test('lines that fit no table are named', () => {
  const order = parseTableOrder('orders\nodrers 1\nz*z*z', 'order.txt');
  order.rankOf('dw', 'public.orders');
  order.rankOf('dw', 'public.zz');
  expect(order.unused()).toEqual(['odrers', 'z*z*z']);
});
