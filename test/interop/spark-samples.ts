// Tables for Spark to write, and the rows that they must then hold, as `scan --format jsonl` gives them.

export const FORMATS = ['parquet', 'avro', 'orc'];

const TYPES = `id int, flag boolean, big bigint, single float, wide double, price decimal(9,2), huge decimal(38,10),
  day date, at timestamp_ntz, zoned timestamp, note string, bytes binary, tags array<string>, grid array<array<int>>,
  lookup map<string,double>, pairs map<int,struct<a:decimal(9,2),b:array<date>>>, place struct<x:int,in:struct<y:string>>`;

const TYPE_VALUES = `
  (1, true, 9223372036854775807, float('0.1'), 0.30000000000000004D, -1.28, 9999999999999999999999999999.9999999999,
   DATE '2026-01-20', TIMESTAMP_NTZ '2026-01-20 06:00:00.123456', TIMESTAMP '2026-01-20 06:00:00.000001+03',
   concat('\\uFEFFé😀', chr(0), '"'), X'00FF', array('a', NULL, ''), array(array(1), array(), NULL, array(NULL, 2)),
   map('constructor', 1.5D, 'n', NULL), map(2, named_struct('a', 1.5, 'b', array(DATE '1969-12-31')), 1, NULL),
   named_struct('x', NULL, 'in', named_struct('y', 'deep'))),
  (2, false, -9223372036854775808, float('NaN'), double('-Infinity'), 9999999.99, -0.0000000001,
   DATE '0001-01-01', TIMESTAMP_NTZ '1500-03-01 23:59:58.5', TIMESTAMP '1969-12-31 23:59:58.000001Z',
   '', X'', array(), array(), map(), map(), named_struct('x', -1, 'in', NULL)),
  (3${', NULL'.repeat(16)})`;

const first = {
  id: 1,
  flag: true,
  big: 9223372036854775807n,
  single: 0.1,
  wide: 0.30000000000000004,
  price: '-1.28',
  huge: '9999999999999999999999999999.9999999999',
  day: '2026-01-20',
  at: '2026-01-20T06:00:00.123456',
  zoned: '2026-01-20T03:00:00.000001+00:00',
  note: '\ufeffé😀\0"',
  bytes: '00ff',
  tags: ['a', null, ''],
  grid: [[1], [], null, [null, 2]],
  lookup: { constructor: 1.5, n: null },
  pairs: { 2: { a: '1.50', b: ['1969-12-31'] }, 1: null },
  place: { x: null, in: { y: 'deep' } },
};

const TYPE_ROWS = [
  first,
  {
    ...{ id: 2, flag: false, big: -9223372036854775808n, single: 'NaN', wide: '-Infinity' },
    ...{ price: '9999999.99', huge: '-0.0000000001', day: '0001-01-01' },
    ...{ at: '1500-03-01T23:59:58.500000', zoned: '1969-12-31T23:59:58.000001+00:00' },
    ...{ note: '', bytes: '', tags: [], grid: [], lookup: {}, pairs: {}, place: { x: -1, in: null } },
  },
  { ...Object.fromEntries(Object.keys(first).map((key) => [key, null])), id: 3 },
];

export const createSql = (table, columns, properties, partitioning = '') =>
  `CREATE TABLE ${table} (${columns}) USING iceberg ${partitioning && `PARTITIONED BY (${partitioning})`}
   TBLPROPERTIES (${Object.entries(properties).map(([key, value]) => `'${key}' = '${value}'`)})`;

export const writingAs = (format) => ({ 'write.format.default': format });

export const MERGE_ON_READ = Object.fromEntries(
  ['delete', 'update', 'merge'].map((verb) => [`write.${verb}.mode`, 'merge-on-read']),
);

const setSql = (table, key, value) => `ALTER TABLE ${table} SET TBLPROPERTIES ('${key}' = '${value}')`;

const ENCODED_ROWS = 3000;
/** Numbers that lead ORC's writer to each kind of run: repeats, steps, deltas, patches and plain ones. */
const encodedRow = (id) => ({
  id,
  repeats: Math.floor(id / 5) - 100,
  falling: 0 - id * id,
  spiky: id % 97 ? ((id * 7) % 13) - 500 : 2 ** 40 + id,
  scattered: id < 200 ? ((id * 2654435761) % 2 ** 32) * (id % 2 ? -(2 ** 20) : 1) : null,
  word: id % 11 ? `w${id % 4}` : null,
  flag: id % 3 === 0,
});

const encoded = (properties) => ({
  statements: (table) => [
    createSql(table, 'id int, repeats int, falling bigint, spiky bigint, scattered bigint, word string, flag boolean', {
      ...writingAs('orc'),
      ...properties,
    }),
    `INSERT INTO ${table} SELECT id, id DIV 5 - 100, -id * id, if(id % 97 > 0, id * 7 % 13 - 500, 1099511627776 + id),
       if(id < 200, id * 2654435761 % 4294967296 * if(id % 2 > 0, -1048576, 1), NULL),
       if(id % 11 > 0, concat('w', id % 4), NULL), id % 3 = 0 FROM range(0, ${ENCODED_ROWS}, 1, 1)`,
  ],
  rows: Array.from({ length: ENCODED_ROWS }, (_, id) => encodedRow(id)),
});

export const everyType = (properties) => ({
  statements: (table) => [
    createSql(table, TYPES, properties),
    `INSERT INTO ${table} SELECT /*+ COALESCE(1) */ * FROM VALUES ${TYPE_VALUES}`,
  ],
  rows: TYPE_ROWS,
});

/** Data and delete files in each format, through changes of the schema. */
const mixed = {
  statements: (table) => [
    createSql(table, 'id int, gone string, old float, kind string', MERGE_ON_READ),
    ...FORMATS.flatMap((format, at) => [
      setSql(table, 'write.format.default', format),
      `INSERT INTO ${table} SELECT id, 'gone', 0.5, '${format}' FROM range(${at * 3}, ${at * 3 + 3}, 1, 1)`,
    ]),
    `ALTER TABLE ${table} DROP COLUMN gone`,
    `ALTER TABLE ${table} ADD COLUMN gone string`,
    `ALTER TABLE ${table} RENAME COLUMN old TO new`,
    `ALTER TABLE ${table} ALTER COLUMN new TYPE double`,
    `ALTER TABLE ${table} ALTER COLUMN id TYPE bigint`,
    `DELETE FROM ${table} WHERE id IN (1, 3)`,
    setSql(table, 'write.format.default', 'avro'),
    `UPDATE ${table} SET gone = 'back' WHERE id = 8`,
  ],
  rows: [0, 2, 4, 5, 6, 7, 8].map((id) => ({
    id,
    new: 0.5,
    kind: FORMATS[Math.floor(id / 3)],
    gone: id === 8 ? 'back' : null,
  })),
};

/** Those that test/lib/iceberg/scan/fixtures keeps, for `make test`. */
export const KEPT = {
  avro_types: everyType(writingAs('avro')),
  orc_types: everyType(writingAs('orc')),
  orc_runs: encoded({ 'orc.compress.size': 1024, 'orc.stripe.row.count': 1000, 'orc.rows.between.memory.checks': 100 }),
  orc_old_runs: encoded({ 'orc.write.format': '0.11' }),
  mixed,
};
