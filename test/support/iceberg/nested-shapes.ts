// Random types of any nesting, with rows for them, as JSON and as PyIceberg and Spark must read them.
import fc from 'fast-check';
import { range } from '../../../lib/base/collections.js';
import { childrenOf, isPrimitive } from '../../../lib/iceberg/format/types.js';

/** Each type's name in Spark, and some values: as JSON, as witness.py gives them, and in Spark's SQL. */
const LEAVES = {
  boolean: ['boolean', ['true', true, 'true'], ['false', false, 'false']],
  int: ['int', ['0', '0', '0'], ['-2147483648', '-2147483648', "'-2147483648'"], ['7', '7', '7']],
  long: ['bigint', ['9007199254740993', '9007199254740993', '9007199254740993'], ['-1', '-1', '-1']],
  float: ['float', ['0.5', '0.5', '0.5'], ['"-Infinity"', '-inf', "'-Infinity'"]],
  double: [
    'double',
    ['0.30000000000000004', '0.30000000000000004', '0.30000000000000004D'],
    ['1e300', '1e+300', '1e300'],
  ],
  'decimal(4, 2)': ['decimal(4,2)', ['-1.28', '-1.28', '-1.28'], ['"99.5"', '99.50', '99.5']],
  'decimal(12, 1)': ['decimal(12,1)', ['-99999999999.9', '-99999999999.9', '-99999999999.9'], ['1e2', '100.0', '100']],
  'decimal(30, 2)': [
    'decimal(30,2)',
    ['-1234567890123456789012345.67', '-1234567890123456789012345.67', '-1234567890123456789012345.67'],
    ['0.01', '0.01', '0.01'],
  ],
  date: ['date', ['"1969-12-31"', '-1', "'1969-12-31'"], ['"2023-12-31"', '19722', "'2023-12-31'"]],
  timestamp: ['timestamp_ntz', ['"1969-12-31T23:59:59.999999"', '-1', "'1969-12-31 23:59:59.999999'"]],
  timestamptz: ['timestamp', ['"1970-01-01T03:00:01+03:00"', '1000000', "'1970-01-01 00:00:01Z'"]],
  string: [
    'string',
    ['""', '', "''"],
    ['"__proto__"', '__proto__', "'__proto__'"],
    ['"\\ufeff\\"é😀, and longer"', '\ufeff"é😀, and longer', "'\\uFEFF\"é😀, and longer'"],
  ],
  uuid: [
    'string',
    [
      '"f79c3e09-677c-4bbd-a479-3f349cb785e7"',
      'f79c3e09677c4bbda4793f349cb785e7',
      "'f79c3e09-677c-4bbd-a479-3f349cb785e7'",
    ],
  ],
  binary: ['binary', ['""', '', "X''"], ['"\\\\x4142"', '4142', "X'4142'"]],
  'fixed[2]': ['binary', ['"4344"', '4344', "X'4344'"]],
};
const NAMES = ['a', 'B', 'element', 'key', 'list', 'with space'];
const DEPTH = 4;
const ROWS = 12;

function typeOf(depth, isNested = false) {
  const leaf = fc.constantFrom(...Object.keys(LEAVES));
  if (depth === 0) return leaf;
  const [inner, required] = [typeOf(depth - 1), fc.constantFrom(false, false, true)];
  const member = (name) => fc.record({ id: fc.constant(0), name: fc.constant(name), required, type: inner });
  const nested = fc.oneof(
    fc
      .shuffledSubarray(NAMES, { minLength: 1, maxLength: 3 })
      .chain((names) => fc.tuple(...names.map(member)))
      .map((fields) => ({ type: 'struct', fields })),
    fc
      .tuple(inner, required)
      .map(([element, is]) => ({ type: 'list', 'element-id': 0, 'element-required': is, element })),
    fc
      .tuple(fc.oneof(leaf, leaf, typeOf(Math.min(depth - 1, 1))), inner, required)
      .map(([key, value, is]) => ({ type: 'map', 'key-id': 0, key, 'value-id': 0, 'value-required': is, value })),
  );
  return isNested ? nested : fc.oneof(leaf, nested, nested);
}

/** A leaf is one of its type's values, a struct its fields, a list its elements, and a map its pairs. */
function itemOf({ type, required }) {
  const parts = childrenOf(type).map(itemOf);
  const kinds = {
    struct: () => fc.tuple(...parts),
    list: () => fc.array(parts[0], { maxLength: 3 }),
    map: () => fc.uniqueArray(fc.tuple(...parts), { maxLength: 3, selector: ([key]) => JSON.stringify(key) }),
  };
  const present = isPrimitive(type) ? fc.constantFrom(...LEAVES[type].slice(1)) : kinds[type.type]();
  return required ? present : fc.option(present, { freq: 5 });
}

const holdsStructs = (type) => (type.element ?? type.value)?.type === 'struct';

function render(style, type, item) {
  if (item === null) return style.losesNulls && holdsStructs(type) ? [] : style.null;
  if (isPrimitive(type)) return style.leaf(item, type);
  if (type.type === 'struct')
    return style.struct(type.fields.map((field, at) => [field.name, render(style, field.type, item[at])]));
  const inner = { ...style, losesNulls: style.losesNulls && holdsStructs(type) };
  if (type.type === 'list') return style.list(item.map((each) => render(inner, type.element, each)));
  return style.map(item.map(([key, value]) => [render(inner, type.key, key), render(inner, type.value, value)]));
}

const object = (pairs) => `{${pairs.map(([key, value]) => `${key}: ${value}`)}}`;
const JSON_TEXT = {
  null: 'null',
  leaf: ([text]) => text,
  list: (items) => `[${items}]`,
  struct: (pairs) => object(pairs.map(([name, value]) => [JSON.stringify(name), value]).reverse()),
  map: (pairs) => object(pairs.map(([key, value]) => [key[0] === '"' ? key : JSON.stringify(key), value])),
};
const WITNESSED = {
  null: null,
  leaf: (texts) => texts[1],
  list: (items) => items,
  struct: (pairs) => pairs.map(([, value]) => value),
  map: (pairs) => pairs,
};
/** PyIceberg 0.12 rebuilds a list or a map of structs without its nulls, whoever wrote it. */
const IN_PYICEBERG = { ...WITNESSED, losesNulls: true };
const joined = (open, texts, close) => `concat('${open}', concat_ws(', ', array(${texts})), '${close}')`;
/** SQL for the text that a cast to string gives. Spark's own `map` takes no map as a key. */
const SPARK = {
  null: "'null'",
  leaf: (texts, type) => `string(CAST(${texts[2]} AS ${LEAVES[type][0]}))`,
  list: (items) => joined('[', items, ']'),
  struct: (pairs) =>
    joined(
      '{',
      pairs.map(([, value]) => value),
      '}',
    ),
  map: (pairs) =>
    joined(
      '{',
      pairs.map(([key, value]) => `concat(${key}, ' -> ', ${value})`),
      '}',
    ),
};

/** A table's columns, `id` and then nested ones, whose field ids a catalog is to give. */
export function nestedShapes(seed, columns) {
  const fields = fc
    .sample(typeOf(DEPTH, true), { seed, numRuns: columns })
    .map((type, at) => ({ id: 0, name: `v${at}`, required: at % 4 === 3, type }));
  const items = fields.map((field, at) => fc.sample(itemOf(field), { seed: seed + at, numRuns: ROWS }));
  const rowsAs = (style) =>
    range(ROWS).map((row) => [String(row), ...fields.map(({ type }, at) => render(style, type, items[at][row]))]);
  return {
    schema: { type: 'struct', 'schema-id': 0, fields: [{ id: 1, name: 'id', required: true, type: 'int' }, ...fields] },
    json: rowsAs(JSON_TEXT),
    arrow: rowsAs(WITNESSED),
    pyiceberg: rowsAs(IN_PYICEBERG),
    spark: rowsAs(SPARK),
  };
}
