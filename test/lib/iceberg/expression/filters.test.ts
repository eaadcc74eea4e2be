import { expect, test } from '@jest/globals';
import { Refusal } from '../../../../lib/base/errors.js';
import { parseFilter } from '../../../../lib/iceberg/expression/bind.js';
import { TRUE } from '../../../../lib/iceberg/expression/predicate.js';
import { predicateSql } from '../../../../lib/iceberg/scan/duck-sql.js';
import { schemaOf } from '../../../support/iceberg/tables.js';

const schema = schemaOf(
  'id long, ok boolean, name string, date date, at timestamp, tz timestamptz, b binary, "Odd name" int, l list<int>',
);
const parse = (where) => parseFilter(where, schema);

test.each([
  ['ID==1', 'id = 1'],
  ["id != '1' -- why", 'id <> 1'],
  ['5 > id /* why */', 'id < 5'],
  ['NOT id < 5', 'id >= 5'],
  ['id < 4.5', 'id <= 4'],
  ['1 = 1 AND ok', 'ok = true'],
  ['NOT ok', "ok <> 't'"],
  ['id = 1 OR id = 2 AND ok', 'id = 1 OR (id = 2 AND ok)'],
  ["date = DATE '2024-03-01'", "date = '2024-03-01'"],
  ["at > CAST('2024-03-01 10:00' AS date)", "at > '2024-03-01T00:00:00'"],
  ["tz = TIMESTAMP WITH TIME ZONE '2024-03-01 05:30+05:30'", "tz = '2024-03-01'::timestamptz"],
  ["date(tz) = '2024-02-29'", "tz >= '2024-02-29' AND tz < '2024-03-01'"],
  ["b = X'6162'", "b = 'ab'"],
  ["name LIKE 'a\\%'", "name = 'a%'"],
  ['"odd name" = -1', '"Odd name" = - 1'],
])('%s is the same as %s', (where, plain) => expect(parse(where)).toEqual(parse(plain)));

test('no filter matches everything, and a 64-bit number keeps every digit', () => {
  expect(parse(undefined)).toBe(TRUE);
  expect(parse('id = 9007199254740993').value).toBe(9007199254740993n);
});

test.each([
  ['', 'expected a column or a value at its end'],
  ['idd = 1', 'There is no column "idd". Choose from: id, ok'],
  ['id = 1; DROP TABLE t', 'at character 7 (; DROP TABLE t)'],
  ["name = 'open", 'a closing quote'],
  ['id + 1 = 2', 'a comparison such as'],
  ['id IN ()', 'a column or a value'],
  ['id IN (SELECT 1)', 'a column or a value'],
  ['(id = 1', 'expected )'],
  ["lower(name) = 'a'", 'uses lower, which is not supported'],
  ['at > now()', 'uses now'],
  ['name = 5', 'Column name is of type string, and 5 is not'],
  ["id = 'x'", "and 'x' is not"],
  ["date = '2023-02-29'", "such as '2024-03-01'"],
  ["at = '2024-03-01 10:00+02'", 'with no zone'],
  ['id = name', 'Their types differ'],
  ["id LIKE '1%'", 'LIKE needs a string column'],
  ['l = 1', 'can only test with IS NULL'],
  [`${'('.repeat(5000)}ok`, 'less nesting'],
])('a bad filter is refused (%#)', (where, message) => {
  expect(() => parse(where)).toThrow(Refusal);
  expect(() => parse(where)).toThrow(message);
});

test("none of a filter's text reaches the query", () => {
  const sql = predicateSql(parse("name = 'x'') OR 1=1 --' OR name LIKE '%''; --%'"), ({ id }) => `c${id}`);
  expect(sql).toMatch(/^\(c3 = decode\(unhex\('[\da-f]+'\)\) or c3 LIKE decode\(unhex\('[\da-f]+'\)\) ESCAPE '\\'\)$/);
});
