import { expect, test } from '@jest/globals';
import { kindOf } from '../../../lib/iceberg/format/types.js';
import { TYPES, canLoad, sqlTypeOf, typeRecord } from '../../../lib/transfer/types/registry.js';

const sqlType = (builtin) => ({ builtin, sql: builtin, label: builtin, modifier: -1 });
const ICEBERG_TYPES = [
  ...'boolean int long float double date time timestamp timestamptz timestamp_ns timestamptz_ns'.split(' '),
  ...['string', 'uuid', 'binary', 'unknown', 'decimal(9, 2)', 'fixed[4]'],
];

test.each(ICEBERG_TYPES)('%s is declared as just one type, which can load it', (type) => {
  const declared = [...TYPES].filter(([, { declaredFor }]) => declaredFor?.includes(kindOf(type)));
  expect(declared).toHaveLength(1);
  const [[builtin, { spellings }]] = declared;
  expect(sqlTypeOf(type).replace(/\(.*/, '')).toBe(spellings[0]);
  expect(canLoad(type, sqlType(builtin))).toBe(true);
});

test.each([...TYPES.keys(), 'inet', ''])('what "%s" may be written to, it can load back', (builtin) => {
  const { writesTo, binaryCasts = {} } = typeRecord(builtin);
  const written = ICEBERG_TYPES.filter((type) => writesTo.includes(kindOf(type)));
  expect(written).toHaveLength(writesTo.length);
  expect(written.filter((type) => !canLoad(type, sqlType(builtin)))).toEqual([]);
  expect(writesTo).toEqual(expect.arrayContaining(Object.keys(binaryCasts)));
});

test('no two types share a spelling or an OID', () => {
  const keys = [...TYPES.values()].flatMap(({ spellings = [], filter }) => [...spellings, ...(filter?.oids ?? [])]);
  expect([...new Set(keys)]).toEqual(keys);
});
