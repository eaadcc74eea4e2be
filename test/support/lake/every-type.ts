import { range } from '../../../lib/base/collections.js';
import { spreadBy } from './lake.js';

const same = (...texts) => texts.map((text) => [text, text]);
const UUID = 'f79c3e09-677c-4bbd-a479-3f349cb785e7';
const LONG = `${'z'.repeat(15)}\u{10ffff}and more`;

/** For each column: its SQL type, its Iceberg type, and values as typed and as PyIceberg must read them. */
// prettier-ignore
export const COLUMNS = {
  flag: ['boolean', 'boolean', [['t', true], ['f', false]]],
  small: ['smallint', 'int', same('-32768', '32767', '-1', '-12')],
  whole: ['int', 'int', same('-2147483648', '2147483647', '0', '34')],
  big: ['bigint', 'long', same('-9223372036854775808', '9223372036854775807', '6936299145864004987')],
  single: ['real', 'float', [['0.1', '0.10000000149011612'], ['-0', '-0.0'], ['NaN', 'nan'], ['3.4028234e38', '3.4028234663852886e+38'], ['-Infinity', '-inf']]],
  wide: ['float8', 'double', [...same('0.30000000000000004', '5e-324', '1.7976931348623157e+308'), ['-0', '-0.0'], ['NaN', 'nan'], ['Infinity', 'inf']]],
  price: ['numeric(5,2)', 'decimal(5, 2)', same('-1.28', '999.99', '0.00', '14.20')],
  middling: ['numeric(18,0)', 'decimal(18, 0)', same('-999999999999999999', '128')],
  huge: ['numeric(38,10)', 'decimal(38, 10)', same('-9999999999999999999999999999.9999999999', '0.0000000001')],
  free: ['numeric', 'decimal(38, 18)', [['0.1234567891', '0.123456789100000000'], ['7', '7.000000000000000000']]],
  vast: ['numeric(50,0)', 'string', same('9'.repeat(50))],
  day: ['date', 'date', [['1969-12-31', '-1'], ['0044-03-15 BC', '-735160'], ['2017-11-16', '17486'], ['10000-01-01', '2932897']]],
  clock: ['time', 'time', [['00:00', '0'], ['23:59:59.999999', '86399999999'], ['22:31:08', '81068000000']]],
  moment: ['timestamp', 'timestamp', [['1969-12-31 23:59:59', '-1000000'], ['0044-03-15 12:00 BC', '-63517780800000000'], ['2017-11-16 22:31:08.000001', '1510871468000001'], ['1900-01-01 00:00:00.5', '-2208988799500000']]],
  instant: ['timestamptz', 'timestamptz', [['2023-12-31 20:00Z', '1704052800000000'], ['1969-12-31 23:59:59.999999Z', '-1'], ['9999-12-31 23:59:59.999999+00', '253402300799999999']]],
  words: ['text', 'string', same('', 'N', '\\N', 'a"b,c\t\r\n\\', '\ufeffé😀', LONG, '\uff5e')],
  padded: ['char(4)', 'string', same('ab')],
  short: ['varchar(9)', 'string', same('x y', 'iceberg')],
  token: ['uuid', 'uuid', [[UUID, UUID.replaceAll('-', '')], ['0'.repeat(32), '0'.repeat(32)]]],
  bytes: ['bytea', 'binary', [['\\x', ''], ['\\x005c78ff', '005c78ff'], [`\\x${'ff'.repeat(20)}`, 'ff'.repeat(20)]]],
  doc: ['json', 'string', same('{"a":  [1, 2.50]}')],
  tree: ['jsonb', 'string', same('{"a": 1.50}')],
  span: ['interval', 'string', same('1 mon 2 days 00:00:03')],
  host: ['inet', 'string', same('10.0.0.1')],
  numbers: ['int[]', 'list<int>', [['{1,NULL,-3}', ['1', null, '-3']], ['{}', []]]],
  phrases: ['text[]', 'list<string>', [['{"a,b","","NULL",NULL,"q\\"\\\\","{é}"}', ['a,b', '', 'NULL', null, 'q"\\', '{é}']]]],
  grid: ['float8[][]', 'list<list<double>>', [['{{0.30000000000000004,NaN},{NULL,-0}}', [['0.30000000000000004', 'nan'], [null, '-0.0']]]]],
  moments: ['timestamptz[]', 'list<timestamptz>', [['{"1969-12-31 23:59:59Z"}', ['-1000000']]]],
  blobs: ['bytea[]', 'list<binary>', [['{"\\\\x00ff"}', ['00ff']]]],
  prices: ['numeric(5,2)[]', 'list<decimal(5, 2)>', [['{-1.28}', ['-1.28']]]],
};
export const ENTRIES = Object.entries(COLUMNS);
export const IDS = range(8);
export const EXPECTED = IDS.map((id) => [String(id), ...ENTRIES.map(([, [, , values]]) => values[id]?.[1] ?? null)]);

/** The table lake.every, whose rows PyIceberg must read as EXPECTED. */
export async function createEveryType(lake) {
  await lake.sql(
    `CREATE TABLE lake.every (id int, ${ENTRIES.map(([name, [sql]]) => `${name} ${sql}`)}) ${spreadBy('id')}`,
  );
  for (const id of IDS) {
    const values = [id, ...ENTRIES.map(([, [, , pairs]]) => pairs[id]?.[0])];
    await lake.sql(`INSERT INTO lake.every VALUES (${values.map((_, at) => `$${at + 1}`)})`, values);
  }
}
