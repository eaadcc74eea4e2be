// Which values fit a field, and what each remedy makes of those that do not.
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { formatValue } from '../../../lib/iceberg/format/value-text.js';
import { parseRecordText } from '../../../lib/postgres/record-text.js';
import { parseUnfit } from '../../../lib/transfer/types/unfit.js';
import { readValue, schemaOf } from '../../support/iceberg/tables.js';

const SEEDED = { seed: 6, numRuns: 300 };
const fieldOf = (type) => (typeof type === 'string' ? schemaOf(`v ${type}`).fields[0] : { id: 1, name: 'v', type });
const valueOf = (type, sqlType, text, remedies) =>
  readValue(
    { field: fieldOf(type), sqlType, source: sqlType === 'json' ? { builtin: 'json' } : undefined, remedies },
    text,
  );
const requiredInts = { type: 'list', 'element-id': 2, 'element-required': true, element: 'int' };

describe("the server's text", () => {
  test.each([
    ['int', 'int8', '2147483648'],
    ['long', 'numeric', '1.5'],
    ['decimal(10, 2)', 'numeric', 'NaN'],
    ['decimal(10, 2)', 'numeric', '100000000'],
    ['decimal(2, 2)', 'numeric', '1.00'],
    ['decimal(38, 9)', 'numeric', '0.1234567891'],
    ['float', 'float8', '0.1'],
    ['double', 'numeric', '0.33333333333333333333'],
    ['double', 'numeric', '9007199254740993'],
    ['float', 'numeric', '16777217'],
    ['date', 'date', 'infinity'],
    ['time', 'time', '24:00:00'],
    ['timestamp', 'timestamp', '-infinity'],
    ['timestamp', 'timestamp', '294276-12-31 23:59:59'],
    ['timestamp', 'timestamp', '2023-02-30 00:00:00'],
    ['binary', 'bytea', 'ab'],
    ['fixed[2]', 'bytea', '\\x00'],
    ['list<int>', 'int4', '{{1},{2}}'],
    ['list<list<int>>', 'int4', '{1}'],
    [requiredInts, 'int4', '{1,NULL}'],
    ['list<date>', 'date', '{infinity}'],
    ['list<string>', 'text', '{"a}'],
  ])('%j refuses the %s %s', (type, sqlType, text) => {
    expect(() => valueOf(type, sqlType, text)).toThrow(`Column "v" has the value ${text}, which`);
  });

  test.each([
    ['double', 'float4', '0.1', Math.fround(0.1)],
    ['float', 'float8', '0.5', 0.5],
    ['double', 'numeric', '0.100', 0.1],
    ['float', 'numeric', '0.1', Math.fround(0.1)],
    ['long', 'numeric', '7.000', 7n],
    ['decimal(4, 1)', 'numeric', '-0.500', -5n],
    ['timestamp', 'timestamptz', '1970-01-01 05:30:00+05:30', 0n],
    ['timestamptz', 'timestamptz', '0001-12-31 23:59:59+00 BC', -62_135_596_801_000_000n],
  ])('%s takes the %s %s exactly', (type, sqlType, text, value) => {
    expect(valueOf(type, sqlType, text)).toBe(value);
  });

  test('timestamps are exact on both sides of the years that are parsed quickly', () => {
    const micros = fc.bigInt(-4_000_000_000_000_000n, 10_000_000_000_000_000n);
    fc.assert(
      fc.property(micros, fc.constantFrom('', '+00'), (value, zone) => {
        const text = formatValue('timestamp', value)
          .replace('T', ' ')
          .replace(/\.?0*$/, '');
        expect(valueOf('timestamptz', 'timestamptz', text + zone)).toBe(value);
      }),
      SEEDED,
    );
  });

  test('a composite value gives its attributes, whatever they hold', () => {
    const attribute = fc.option(fc.string({ unit: fc.constantFrom(...'a "\\,()') }));
    const printed = (text) => (text === null ? '' : /^a+$/.test(text) ? text : `"${text.replace(/["\\]/g, '$&$&')}"`);
    fc.assert(
      fc.property(fc.array(attribute, { minLength: 1 }), (texts) => {
        expect(parseRecordText(`(${texts.map(printed)})`)).toEqual(texts);
      }),
      SEEDED,
    );
    for (const text of ['', '(', '(a', '("a)', '(a)b', 'a)']) expect(parseRecordText(text)).toBeUndefined();
  });
});

describe('JSON', () => {
  test.each([
    ['struct<a int>', '{"b": 1}', 'v has no field "b"'],
    ['struct<a int>', '{"a": 1, "A": 1}', 'v gets the field "A" twice'],
    ['struct<a int>', '[1]', 'v is struct<a: int>, and gets [1]'],
    ['struct<a int>', '{"a": 1.5}', 'a is int, and gets 1.5'],
    ['struct<a string>', '{"a": 1}', 'a is string, and gets 1'],
    ['struct<a boolean>', '{"a": "t"}', 'a is boolean, and gets "t"'],
    ['list<string>', '["\\ud800"]', 'element is string'],
    ['list<double>', '[0.1234567890123456789]', 'element is double'],
    ['list<double>', '[1e999]', 'element is double'],
    ['list<double>', '[1e-999]', 'element is double'],
    ['list<timestamptz>', '["2026-01-20T06:00:00"]', 'element is timestamptz'],
    ['list<timestamp>', '["2026-01-20T06:00:00Z"]', 'element is timestamp'],
    ['list<date>', '["2026-01-20T06:00:00"]', 'element is date'],
    ['list<int>', '[1,]', 'v gets text that cannot be read as JSON'],
    ['list<int>', '['.repeat(50_000) + ']'.repeat(50_000), 'v gets text that cannot be read as JSON'],
    ['map<string, int>', '{"k": 1, "k": 1}', 'v gets the key "k" twice'],
    ['map<int, int>', '{"1": 1, "01": 2}', 'v gets the key "01" twice'],
    ['map<double, int>', '{"0": 1, "-0": 2}', 'v gets the key "-0" twice'],
    [requiredInts, '[null]', 'element is required, and gets null'],
  ])('%j refuses a value, case %#', (type, text, fault) => {
    expect(() => valueOf(type, 'json', text)).toThrow(`cannot hold exactly: ${fault}`);
  });

  test.each([
    ['struct<a int, b long>', '{"B": 9007199254740993}', [null, 9007199254740993n]],
    ['struct<a int>', ' null ', null],
    [
      'map<string, int>',
      '{"2": 1, "__proto__": 2, "1": null}',
      [
        ['2', 1],
        ['__proto__', 2],
        ['1', null],
      ],
    ],
    ['list<double>', '[0.10000000000000001, 5e-324, -0, "NaN"]', [0.1, 5e-324, -0, NaN]],
    ['string', '{"a":  1}', '{"a":  1}'],
  ])('%s takes %s', (type, text, datum) => expect(valueOf(type, 'json', text)).toEqual(datum));

  test('every double is taken as JavaScript prints it, and to 17 digits', () => {
    fc.assert(
      fc.property(fc.double({ noNaN: true, noDefaultInfinity: true }).filter(Boolean), (value) => {
        expect(valueOf('list<double>', 'json', `[${value}, ${value.toPrecision(17)}]`)).toEqual([value, value]);
      }),
      SEEDED,
    );
  });
});

describe('remedies', () => {
  test.each([
    ['round', 'decimal(5, 2)', 'numeric', '0.33333333333333333333', 33n],
    ['round', 'decimal(5, 2)', 'numeric', '-0.125', -13n],
    ['round', 'int', 'numeric', '2.5', 3],
    ['round', 'float', 'float8', '0.1', Math.fround(0.1)],
    ['round', 'double', 'numeric', '0.33333333333333333333', 1 / 3],
    ['round', 'list<timestamp>', 'json', '["1970-01-01T00:00:00.0000015"]', [2n]],
    ['clamp', 'decimal(5, 2)', 'numeric', '999.995', 99_999n],
    ['clamp', 'int', 'int8', '-9999999999', -2_147_483_648],
    ['clamp', 'float', 'float8', '-1e+300', -3.4028234663852886e38],
    ['clamp', 'date', 'date', '-infinity', Date.parse('0001-01-01') / 86_400_000],
    ['clamp', 'timestamptz', 'timestamptz', 'infinity', BigInt(Date.parse('+010000-01-01')) * 1000n - 1n],
    ['clamp', 'time', 'time', '24:00:00', 86_399_999_999n],
    ['replace', 'list<string>', 'json', '["a\\ud800"]', ['a\ufffd']],
    ['null', 'decimal(5, 2)', 'numeric', 'NaN', null],
    ['null', 'list<int>', 'numeric', '{NaN,1}', [null, 1]],
    ['null', requiredInts, 'numeric', '{1,NaN}', null],
    ['null', 'struct<a int, b struct<c int>>', 'json', '{"a": 1, "b": {"d": 1}}', [1, null]],
  ])('%s makes %j take the %s %s, and no other remedy but null does', (remedy, type, sqlType, text, datum) => {
    expect(valueOf(type, sqlType, text, [remedy])).toEqual(datum);
    const others = ['round', 'clamp', 'replace'].filter((other) => other !== remedy);
    expect(() => valueOf(type, sqlType, text, others)).toThrow('Column "v" has');
  });

  const fields = schemaOf('id int, amount double, "a=b" date').fields;

  test('a named column goes before *, which leaves keys alone', () => {
    expect(parseUnfit(['*=null', 'AMOUNT = round, clamp'], fields, { keyIds: [1] })).toEqual({
      2: ['round', 'clamp'],
      3: ['null'],
    });
    expect(parseUnfit(['"a=b"=clamp'], fields, {})).toEqual({ 3: ['clamp'] });
  });

  test.each([
    ['id=round', 'is an identifier field'],
    ['nothing=null', 'There is no column "nothing"'],
    ['amount=floor', 'expected one of round, clamp, replace, null'],
    ['amount', 'expected ='],
  ])('%s is refused', (text, message) => expect(() => parseUnfit([text], fields, { keyIds: [1] })).toThrow(message));
});
