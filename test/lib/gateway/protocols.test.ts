import { Readable } from 'node:stream';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Refusal } from '../../../lib/base/errors.js';
import { tuplesOfBody } from '../../../lib/gateway/gpfdist/body.js';
import { PostedStream } from '../../../lib/gateway/gpfdist/posts.js';
import { streamCapacity } from '../../../lib/gateway/http/capacity.js';
import { parsePxfFilter } from '../../../lib/gateway/pxf/filter-syntax.js';
import { pushDown } from '../../../lib/gateway/pxf/pushdown.js';
import { postedRows } from '../../../lib/gateway/pxf/rows.js';
import { isFilterComplete } from '../../../lib/gateway/pxf/statement.js';
import { addressList, admissionOf } from '../../../lib/gateway/shared/admission.js';
import { pickCatalog } from '../../../lib/gateway/shared/catalogs.js';
import { TRUE, matches } from '../../../lib/iceberg/expression/predicate.js';
import { tuplesOfText } from '../../../lib/postgres/tuples.js';
import { sentColumn } from '../../../lib/transfer/types/binary-cells.js';

const SEEDED = { seed: 9, numRuns: 1000 };
const sqlType = (builtin) => ({ builtin, sql: builtin, label: builtin, modifier: -1 });
const column = (id, type, builtin) => ({
  field: { id, name: `c${id}`, type, required: false },
  type: sqlType(builtin),
});
const constant = (oid, text) => `c${oid}s${Buffer.byteLength(text)}d${text}`;

function refusesOrReturns(work) {
  try {
    work();
  } catch (error) {
    expect(error).toBeInstanceOf(Refusal);
  }
}

describe('a PXF filter', () => {
  const COLUMNS = [column(1, 'int', 'int4'), column(2, 'string', 'text')];
  const pushed = (text, columns = COLUMNS) => pushDown(parsePxfFilter(text), (at) => columns[at]);
  const [numbers, words] = [fc.integer({ min: -2, max: 2 }), fc.constantFrom('', 'a', 'B', 'é1', 'o5l0', 'a%')];
  const order = (left, right) => (typeof left === 'string' ? left.localeCompare(right, 'en') : left - right);
  const VERDICTS = [(o) => o < 0, (o) => o > 0, (o) => o <= 0, (o) => o >= 0, (o) => o === 0, (o) => o !== 0];

  // Each filter comes with SQL's verdict on a row, where null is unknown.
  const comparisons = fc.tuple(fc.oneof(numbers, words), fc.nat(5), fc.boolean()).map(([value, op, isFirst]) => {
    const at = typeof value === 'string' ? 1 : 0;
    const sides = [`a${at}`, constant(at ? 25 : 23, String(value))];
    const judge = (row) => (row[at] === null ? null : VERDICTS[op](order(row[at], value) * (isFirst ? -1 : 1)));
    return { text: `${(isFirst ? sides.reverse() : sides).join('')}o${op + 1}`, judge };
  });
  const others = fc.oneof(
    fc.nat(1).map((at) => ({ text: `a${at}o8`, judge: (row) => row[at] === null })),
    fc.array(numbers, { minLength: 1 }).map((list) => ({
      text: `a0m1007${list.map((each) => `s${String(each).length}d${each}`).join('')}o10`,
      judge: ([value]) => (value === null ? null : list.includes(value)),
    })),
    fc.constant({ text: `a1${constant(25, 'a%')}o7`, judge: (row) => row[1]?.startsWith('a') ?? null }),
  );
  const { filters } = fc.letrec((tie) => ({
    filters: fc.oneof(
      { maxDepth: 4 },
      comparisons,
      others,
      tie('filters').map(({ text, judge }) => ({
        text: `${text}l2`,
        judge: (row) => (judge(row) === null ? null : !judge(row)),
      })),
      fc.tuple(tie('filters'), tie('filters'), fc.boolean()).map(([left, right, isOr]) => ({
        text: `${left.text}${right.text}l${Number(isOr)}`,
        judge(row) {
          const both = [left.judge(row), right.judge(row)];
          return both.includes(isOr) ? isOr : both.includes(null) ? null : !isOr;
        },
      })),
    ),
  }));

  test('never holds back a row that the server would keep, and on numbers is exact', () => {
    fc.assert(
      fc.property(filters, fc.tuple(fc.option(numbers), fc.option(words)), ({ text, judge }, row) => {
        const passes = matches(pushed(text), (id) => row[id - 1]);
        if (judge(row) === true || !text.includes('a1')) expect(passes).toBe(judge(row) === true);
      }),
      SEEDED,
    );
  });

  test('is refused or parsed however it is damaged', () => {
    const noise = fc.string({ unit: fc.constantFrom(...'acdlmos0123456789é-'), maxLength: 4 });
    fc.assert(
      fc.property(filters, fc.nat(), fc.nat(3), noise, ({ text }, cut, length, added) => {
        const at = cut % text.length;
        refusesOrReturns(() => {
          const filter = parsePxfFilter(text.slice(0, at) + added + text.slice(at + length));
          if (filter) pushDown(filter, (number) => COLUMNS[number]);
        });
      }),
      SEEDED,
    );
  });

  test('is of no use if its connectives do not add up, or it is very long', () => {
    for (const text of ['a0o8l0', 'a0o8a1o8', 'l2', `a0o8${'l2'.repeat(100_000)}`])
      expect(parsePxfFilter(text)).toBeUndefined();
  });

  test.each([
    ['double', 'float8', 701, '0.3'],
    ['date', 'date', 1082, '01/02/2024'],
    ['date', 'date', 1082, 'infinity'],
    ['date', 'timestamp', 1114, '2024-01-01 00:00:00'],
    ['string', 'bpchar', 1042, 'a'],
    ['string', 'numeric', 1700, '1'],
    ['int', 'int4', 20, '4294967296'],
    ['decimal(5, 2)', 'numeric', 1700, '1.001'],
  ])('lets every row through for %s as %s, against constant %d %s', (type, builtin, oid, text) => {
    for (const ending of ['o5', 'o5l2'])
      expect(pushed(`a0${constant(oid, text)}${ending}`, [column(1, type, builtin)])).toBe(TRUE);
  });

  test.each([
    [`SELECT * FROM ft WHERE a IS NULL AND b = 'this or that' -- or not`, 'a0o8', true],
    ['SELECT * FROM ft WHERE a IS NULL OR b IS NULL', 'a0o8a1o8l1', true],
    ['SELECT * FROM ft WHERE a IS NULL OR f(b)', 'a0o8', false],
    ['SELECT * FROM ft WHERE NOT (a IS NOT NULL AND f(b))', 'a0o8', false],
    [`SELECT E'\\'' FROM ft WHERE a IS NULL OR f(b, '')`, 'a0o8', false],
    ['SELECT * FROM ft WHERE (a IS NULL OR f(b)) AND a NOT BETWEEN 1 AND 2', 'a0o8a0o8a0o8l1l0', false],
    ['EXECUTE prepared', 'a0o8', false],
    [undefined, 'a0o8', false],
  ])('of %s is complete: %s %s', (text, filter, expected) => {
    expect(isFilterComplete(parsePxfFilter(filter), 'ft', { text, views: [], columns: [] })).toBe(expected);
  });
});

describe('the rows of a PXF write', () => {
  const read = async (chunks) => {
    const rows = [];
    for await (const batch of postedRows(Readable.from(chunks), 'csv')) rows.push(...batch);
    return rows;
  };
  const text = fc.string({ unit: fc.constantFrom(...'a,"\n\r\\.é\ufeff 😀'), maxLength: 6 });
  const csvCell = (cell) => (cell === null ? '' : /^$|[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);

  test('are the same wherever the chunks are cut', () =>
    fc.assert(
      fc.asyncProperty(
        fc.array(fc.array(fc.option(text), { minLength: 1, maxLength: 3 })),
        fc.integer({ min: 1, max: 9 }),
        async (rows, size) => {
          const bytes = Buffer.from(rows.map((row) => `${row.map(csvCell)}\n`).join(''));
          const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) =>
            bytes.subarray(at * size, (at + 1) * size),
          );
          expect(await read(chunks)).toEqual(rows);
        },
      ),
      { ...SEEDED, numRuns: 300 },
    ));

  test('are refused if they are cut short, not CSV, not UTF-8 or endless', async () => {
    for (const body of ['a,b', '"a\n', 'a"b"\n', Buffer.from([255, 10])])
      await expect(read([Buffer.from(body)])).rejects.toThrow(Refusal);
    await expect(read(Array(65).fill(Buffer.alloc(2 ** 20, 'a')))).rejects.toThrow(/over the limit/);
  });
});

describe("the body of an attached table's post", () => {
  const TAG = 'tag';
  const sent = (type, builtin, isArray = false) =>
    sentColumn(
      column(1, type).field,
      isArray ? { ...sqlType(`_${builtin}`), element: sqlType(builtin) } : sqlType(builtin),
    );
  const read = (body, columns, padding = 0) =>
    tuplesOfBody(Buffer.from(body), { tag: Buffer.from(TAG), columns, padding });
  const ESCAPES = { '\\': '\\\\', '\t': '\\t', '\n': '\\n', '\r': '\\r', '\b': '\\b', '\f': '\\f', '\v': '\\v' };
  const escaped = (text) => text && [...text].map((each) => ESCAPES[each] ?? each).join('');
  const lineOf = (cells) => `${[TAG, '-7', ...cells.map((cell) => cell ?? '\\N')].join('\t')}\n`;
  const texts = fc.option(fc.string({ unit: fc.constantFrom(...'Nnt\\\t\n\r\b\f\v é😀'), maxLength: 5 }));
  const COLUMNS = [sent('string', 'text'), sent('binary', 'bytea'), sent('double', 'float4')];
  const rows = fc.array(fc.tuple(texts, texts, fc.option(fc.float({ noNaN: true }))), { minLength: 1 });
  const floatHex = (value) => Buffer.from(Float32Array.of(value).buffer).reverse().toString('hex');
  const bodyOf = (values) =>
    values
      .map(([text, bytes, float]) =>
        lineOf([escaped(text), bytes && Buffer.from(bytes).toString('hex'), float === null ? null : floatHex(float)]),
      )
      .join('');

  test("has columns that can be sent to the writer's threads", () => {
    const wires = [...COLUMNS, sent('string', 'date', true)].map(({ wire }) => wire);
    expect(structuredClone(wires)).toEqual(wires);
  });

  test('gives the tuples of its values', () => {
    const floatText = (value) => (value === null ? null : Object.is(value, -0) ? '-0' : String(value));
    fc.assert(
      fc.property(rows, fc.nat(40), (values, padding) => {
        const expected = values.map(([text, bytes, float]) => [
          text,
          bytes,
          floatText(float),
          ...Array(padding).fill(null),
        ]);
        expect(read(bodyOf(values), COLUMNS, padding)).toEqual(tuplesOfText(expected));
      }),
      SEEDED,
    );
  });

  test('is refused, or gives as many tuples as it has lines, however it is damaged', () => {
    fc.assert(
      fc.property(
        rows,
        fc.nat(),
        fc.nat(2),
        fc.string({ unit: fc.constantFrom(...'\t\n\\0fx'), maxLength: 2 }),
        (values, cut, length, added) => {
          const whole = bodyOf(values);
          const body = whole.slice(0, cut % whole.length) + added + whole.slice((cut % whole.length) + length);
          let count;
          refusesOrReturns(() => ({ count } = read(body, COLUMNS)));
          expect([undefined, body.split('\n').length - 1]).toContain(count);
        },
      ),
      SEEDED,
    );
  });

  test("is refused or read, whatever an array's bytes", () => {
    const words = fc.array(fc.oneof(fc.integer({ min: -1, max: 4 }), fc.integer()));
    fc.assert(
      fc.property(fc.constantFrom('date', 'timestamp', 'float4', 'bytea'), words, (builtin, numbers) => {
        const hex = numbers.map((each) => (each >>> 0).toString(16).padStart(8, '0')).join('');
        refusesOrReturns(() => read(lineOf([hex]), [sent('string', builtin, true)]));
      }),
      SEEDED,
    );
    for (const hex of ['0', '000000', '0000000g'])
      expect(() => read(lineOf([hex]), [sent('date', 'date')])).toThrow(Refusal);
  });
});

describe('a stream of posts', () => {
  test('gives its consumer each acknowledged body once, in order, whatever is sent', () => {
    const posts = fc.array(
      fc.record({ step: fc.constantFrom(1, 1, 1, 0, 0, -1, 2), isDone: fc.nat(5).map((n) => n === 0) }),
      { maxLength: 15 },
    );
    return fc.assert(
      fc.asyncProperty(posts, async (script) => {
        const [taken, acknowledged] = [[], new Set()];
        let [last, isDurable] = [1, false];
        const stream = new PostedStream(async (bodies) => {
          for await (const body of bodies) taken.push(Number(body));
          isDurable = true;
        });
        for (const { step, isDone } of script) {
          const sequence = last + step;
          const body = Buffer.from(isDone || sequence === 1 ? '' : String(sequence));
          if (
            !(await stream.accept({ sequence, isDone, body }).then(
              () => true,
              () => false,
            ))
          )
            continue;
          last = sequence;
          if (body.length > 0) acknowledged.add(sequence);
          if (isDone) expect(isDurable).toBe(taken.length > 0);
        }
        expect(taken).toEqual([...acknowledged]);
        expect(taken).toEqual(taken.map((_, at) => at + 2));
      }),
      SEEDED,
    );
  });

  test('acknowledges nothing that its consumer has not got through', async () => {
    let [resume, answered] = [undefined, false];
    const stream = new PostedStream(async (bodies) => {
      for await (const body of bodies) await new Promise((resolve) => (resume = () => resolve(body)));
      throw new Error('The upload failed.');
    });
    const answer = stream.accept({ sequence: 2, isDone: false, body: Buffer.from('x') }).then(() => (answered = true));
    await new Promise((resolve) => setImmediate(resolve));
    expect(answered).toBe(false);
    resume();
    await answer;
    await expect(stream.accept({ sequence: 2, isDone: true, body: Buffer.alloc(0) })).rejects.toThrow('upload failed');
  });
});

test('the gateway admits the segments and the allowed ranges, and nobody else', async () => {
  const admits = admissionOf(addressList(['192.0.2.0/30', 'fd00::/64']), async () => ['10.0.0.2', 'fe80::1%eth0']);
  const verdicts = { '10.0.0.2': true, '::ffff:10.0.0.2': true, '192.0.2.3': true, 'fd00::9': true };
  for (const [address, verdict] of Object.entries({ ...verdicts, '192.0.2.4': false, '127.0.0.1': false, '': false }))
    expect([address, await admits(address)]).toEqual([address, verdict]);
  for (const item of ['sdw1', '10.0.0.0/33', '10.0.0.0/']) expect(() => addressList([item])).toThrow(Refusal);
});

test('a stream past the limit is refused until another ends', async () => {
  const within = streamCapacity(1);
  await within(() => expect(within(async () => 1)).rejects.toThrow(/limit of 1 streams/));
  expect(await within(async () => 2)).toBe(2);
});

test('a request picks among the served catalogs by name or by location', () => {
  const served = [
    { choice: { catalog: 'hive' }, uri: 'thrift://hdfs-node1:9083' },
    { choice: { catalog: 'sql' }, uri: 'postgresql+psycopg2://db/lake' },
    ...['a', 'b'].map((warehouse) => ({ choice: { catalog: warehouse }, uri: 'https://rest/', warehouse })),
  ];
  const pick = (catalog, warehouse) => pickCatalog(served, { catalog, warehouse }).catalog;
  expect(pick('thrift://hdfs-node1:9083', '/test-warehouse')).toBe('hive');
  expect([pick('jdbc:postgresql://db/lake'), pick('sql'), pick('https://rest', 'b')]).toEqual(['sql', 'sql', 'b']);
  expect(() => pick('https://rest', 'c')).toThrow(/does not serve/);
  expect(() => pick('https://rest')).toThrow(/Several catalogs/);
});
