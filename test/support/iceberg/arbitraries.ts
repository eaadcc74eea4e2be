// Random columns, values, specs and filters. Values are PostgreSQL's text, drawn from few enough to collide.
import fc from 'fast-check';

const integers = [0, 1, -1, 9, 10, 11, -10, -12, 100, 2147483647, -2147483648, -2147483641].map(String);
const floats = ['0', '-0', '0.5', '-1.5', '3', '100', 'NaN', 'Infinity', '-Infinity'];
const days = ['1969-12-31', '1970-01-01', '1968-02-29', '2023-12-31', '2024-01-01', '2024-01-02', '2024-02-29'];
const moments = days.flatMap((day) =>
  ['00:00:00', '00:00:00.0005', '00:00:00.999999', '00:59:59.999999', '01:00:00', '23:59:59.999999'].map(
    (time) => `${day} ${time}`,
  ),
);
const long = 'abcdefghijklmnop';
const decimals = ['0.00', '-1.28', '1.28', '10.65', '10.50', '-0.01', '999.99'];
const sized = ['bucket(3,#)', 'truncate(10,#)'];
const calendar = ['year(#)', 'month(#)', 'day(#)', 'bucket(3,#)'];

export const TYPES = {
  boolean: { sql: 'boolean', values: ['t', 'f'], transforms: [] },
  int: { sql: 'int', values: integers, transforms: sized, wider: 'long', bare: ['1.5', '-0.5', '1e1', '3000000000'] },
  long: {
    sql: 'bigint',
    values: [...integers, '9007199254740993', '-9223372036854775808'],
    transforms: sized,
    bare: ['9.5', '-1e30'],
  },
  float: { sql: 'real', values: floats, transforms: [], wider: 'double' },
  double: { sql: 'float8', values: [...floats, '0.30000000000000004'], transforms: [], bare: ['0.3'] },
  'decimal(5,2)': {
    sql: 'numeric(5,2)',
    values: decimals,
    transforms: sized,
    wider: 'decimal(30,2)',
    bare: ['1.285', '-1.275', '1000'],
  },
  'decimal(30,2)': { sql: 'numeric(30,2)', values: [...decimals, '-123456789012345678901234.56'], transforms: sized },
  date: { sql: 'date', values: [...days, '0044-03-15 BC'], transforms: calendar },
  time: { sql: 'time', values: ['00:00:00', '12:30:00.000001', '23:59:59.999999'], transforms: ['bucket(3,#)'] },
  timestamp: { sql: 'timestamp', values: moments, transforms: [...calendar, 'hour(#)'] },
  timestamptz: {
    sql: 'timestamptz',
    values: moments.map((moment) => `${moment}+00`),
    transforms: [...calendar, 'hour(#)'],
  },
  string: {
    sql: 'text',
    // U+FF21 follows U+1F600 in UTF-16, and precedes it in UTF-8.
    values: [
      '',
      'a',
      'ab',
      'abc',
      'B',
      "o'k",
      'a%',
      'Ａ',
      '😀',
      '😀😀😀',
      '\ufeffa',
      `${long}q`,
      `${long}z`,
      '\u{10ffff}'.repeat(17),
    ],
    transforms: ['bucket(3,#)', 'truncate(2,#)'],
  },
  uuid: {
    sql: 'uuid',
    values: [
      '00000000-0000-0000-0000-000000000001',
      '00000000-0000-0000-8000-000000000000',
      '7fffffff-ffff-4fff-8fff-ffffffffffff',
      'f79c3e09-677c-4bbd-a479-3f349cb785e7',
    ],
    transforms: ['bucket(3,#)'],
  },
  binary: {
    sql: 'bytea',
    values: ['\\x', '\\x00', '\\x00ff01', '\\x80', `\\x${'ff'.repeat(17)}`],
    transforms: ['bucket(3,#)', 'truncate(2,#)'],
  },
};

export const typeArbitrary = fc.constantFrom(...Object.keys(TYPES));
const valueOf = (type) => fc.option(fc.constantFrom(...TYPES[type].values), { freq: 6 });
export const rowOf = (columns) => fc.tuple(...columns.map(({ type }) => valueOf(type)));

/** The text of --partition-by, perhaps empty. */
export const specOver = (columns) =>
  fc
    .shuffledSubarray(columns, { maxLength: Math.min(2, columns.length) })
    .chain((chosen) =>
      fc.tuple(
        ...chosen.map(({ name, type }) =>
          fc.constantFrom('#', ...TYPES[type].transforms).map((each) => each.replace('#', name)),
        ),
      ),
    )
    .map((terms) => terms.join(','));

const quoted = (text) => `'${text.replaceAll("'", "''")}'`;
const comparison = fc.constantFrom('=', '<>', '<', '<=', '>', '>=');
const maybeNot = fc.constantFrom('', 'NOT ');
const joined = (...parts) =>
  fc
    .tuple(...parts.map((part) => (typeof part === 'string' ? fc.constant(part) : part)))
    .map((texts) => texts.join(''));

function testOf({ name, type }, columns) {
  const literal = fc.constantFrom(...TYPES[type].values.map(quoted), ...(TYPES[type].bare ?? []));
  const item = fc.oneof({ weight: 9, arbitrary: literal }, { weight: 1, arbitrary: fc.constant('NULL') });
  const twins = columns.filter((column) => column.type === type).map((column) => column.name);
  const patterns = ['a%', 'ab%', 'abc%', '%b%', 'a_', 'a\\%', '😀%', '😀😀😀%', `${long}q%`, '%', '_'].map(quoted);
  return fc.oneof(
    { weight: 4, arbitrary: joined(`${name} `, comparison, ' ', item) },
    joined(literal, ' ', comparison, ` ${name}`),
    joined(`${name} IS `, maybeNot, 'NULL'),
    joined(`${name} IS `, maybeNot, 'DISTINCT FROM ', item),
    joined(`${name} `, maybeNot, 'IN (', item, ', ', item, ')'),
    joined(`${name} `, maybeNot, 'BETWEEN ', literal, ' AND ', literal),
    joined(`${name} `, comparison, ' ', fc.constantFrom(...twins)),
    ...(type === 'string'
      ? [
          {
            weight: 4,
            arbitrary: joined(
              `${name} `,
              maybeNot,
              fc.constantFrom('LIKE ', 'LIKE ', 'ILIKE '),
              fc.constantFrom(...patterns),
            ),
          },
        ]
      : []),
    ...(type.startsWith('timestamp')
      ? [joined(`${name}::date `, comparison, ' ', fc.constantFrom(...days.map(quoted)))]
      : []),
  );
}

/** SQL that means the same to PostgreSQL, in the C collation and UTC. */
export function filterOver(columns) {
  const test = fc.oneof(...columns.map((column) => testOf(column, columns)));
  const combined = (inner) =>
    fc.oneof(
      inner,
      joined(maybeNot, '(', inner, fc.constantFrom(' AND ', ' OR '), inner, ')'),
      joined('((', inner, ') IS ', maybeNot, fc.constantFrom('TRUE', 'FALSE'), ')'),
    );
  return fc.oneof(test, combined(test), combined(combined(test)));
}

const SEED = Number(process.env.SEED ?? 20260120);
/** RUNS=10 makes each property try ten times as many cases. */
export const runs = (count) => ({ seed: SEED, numRuns: count * Number(process.env.RUNS ?? 1) });
