import { describe, expect, test } from '@jest/globals';
import { alterTable } from '../../../../lib/iceberg/evolve/alter.js';
import { createRef, dropRef, fastForward, rollBack } from '../../../../lib/iceberg/evolve/refs.js';
import { currentSchema, currentSpec } from '../../../../lib/iceberg/format/metadata.js';
import { allFields } from '../../../../lib/iceberg/format/schema.js';
import { applyUpdates, newTableMetadata } from '../../../../lib/iceberg/format/updates.js';
import { TYPE_ALIASES } from '../../../../lib/transfer/types/registry.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

function tableOf() {
  const definition = definitionOf('id long, at date, n int, d decimal(5,2), s struct<a int>', {
    partitionBy: 'month(at)',
  });
  return newTableMetadata({ ...definition, schema: { ...definition.schema, 'identifier-field-ids': [1] } }, '/t');
}
const applied = (metadata, { updates }) => applyUpdates(metadata, updates, 'base');
const altered = (metadata, ...alterations) =>
  alterations.reduce(
    (current, each) => applied(current, alterTable(current, { ...each, typeAliases: TYPE_ALIASES })),
    metadata,
  );

describe('alter', () => {
  test('never gives an id twice', () => {
    const metadata = altered(
      tableOf(),
      { dropColumn: ['s'] },
      { addColumn: ['s text[], m map<int, double precision>'] },
    );
    expect(
      allFields(currentSchema(metadata))
        .map(({ id, name }) => `${id} ${name}`)
        .slice(4),
    ).toEqual(['7 s', '8 element', '9 m', '10 key', '11 value']);
  });

  test('gives a partition field a name that no other has had', () => {
    const metadata = altered(tableOf(), { partitionBy: 'bucket(4,id)' }, { partitionBy: 'bucket(8,id)' });
    expect(currentSpec(metadata).fields).toMatchObject([{ 'field-id': 1002, name: 'id_bucket_1002' }]);
  });

  test('has nothing to commit if nothing changes', () =>
    expect(alterTable(tableOf(), { partitionBy: 'month(at)' }).updates).toEqual([]));

  test.each([
    [{ dropColumn: ['id'] }, 'identifier fields'],
    [{ dropColumn: ['at'] }, 'partitioned by it'],
    [{ dropColumn: ['s.a'] }, 'the last column left'],
    [{ dropColumn: ['nope'] }, 'There is no column "nope"'],
    [{ addColumn: ['ID int'] }, 'already a column id'],
    [{ addColumn: ['at_month int'] }, 'the name of a partition field'],
    [{ addColumn: ['x numeric(39,0)'] }, 'from 1 to 38'],
    [{ addColumn: ['x int not null'] }, 'a comma or the end'],
    [{ addColumn: ['x'] }, 'expected a type'],
    [{ addColumn: ['n.x int'] }, 'n is not a struct'],
    [{ renameColumn: ['n=id'] }, 'already a column id'],
    [{ widenColumn: ['id int'] }, 'cannot go from long to int'],
    [{ widenColumn: ['d decimal(9,3)'] }, 'same scale'],
    [{ setProperties: { 'encryption.key-id': 'k' } }, 'is encrypted'],
    [{ setProperties: { 'format-version': '1' } }, 'fixed at creation'],
  ])('refuses %j', (alteration, message) =>
    expect(() => alterTable(tableOf(), { ...alteration, typeAliases: TYPE_ALIASES })).toThrow(message),
  );

  test('keeps a column that only an old spec uses', () =>
    expect(() => altered(tableOf(), { partitionBy: '' }, { dropColumn: ['at'] })).toThrow('was partitioned by it'));
});

describe('properties that name columns', () => {
  const METRICS = 'write.metadata.metrics.column.';
  const BLOOM = 'write.parquet.bloom-filter-enabled.column.';
  const MAPPING = 'schema.name-mapping.default';
  const withProperties = (properties, snapshots = []) => ({ ...tableOf(), properties, snapshots });

  test.each([
    [{ renameColumn: ['n=ssn'] }, { [`${METRICS}ssn`]: 'none', [`${METRICS}d`]: 'full', [`${BLOOM}s.a`]: 'true' }],
    [
      { renameColumn: ['n=x, d=n, x=d, s=t'] },
      { [`${METRICS}d`]: 'none', [`${METRICS}n`]: 'full', [`${BLOOM}t.a`]: 'true' },
    ],
    [{ dropColumn: ['n, s'], addColumn: ['n int'] }, { [`${METRICS}d`]: 'full' }],
    [
      {
        renameColumn: ['n=m, d=e'],
        dropColumn: ['s'],
        setProperties: { [`${METRICS}m`]: 'counts' },
        unsetProperties: [`${METRICS}e`],
      },
      { [`${METRICS}m`]: 'counts' },
    ],
  ])('follow %j', (alteration, expected) => {
    const before = withProperties({ [`${METRICS}n`]: 'none', [`${METRICS}d`]: 'full', [`${BLOOM}s.a`]: 'true' });
    expect(altered(before, alteration).properties).toEqual(expected);
  });

  const mapping = [
    { 'field-id': 3, names: ['n'] },
    { 'field-id': 5, names: ['s'], fields: [{ 'field-id': 6, names: ['a'] }] },
  ];
  const mapped = (snapshots, alteration) => {
    const before = withProperties({ [MAPPING]: JSON.stringify(mapping) }, snapshots);
    const change = alterTable(before, { ...alteration, typeAliases: TYPE_ALIASES });
    return { fields: JSON.parse(applied(before, change).properties[MAPPING]), warnings: change.warnings };
  };

  test('the name mapping gains new names and columns, and keeps the old ones', () =>
    expect(mapped([], { renameColumn: ['n=m, s.a=b'], addColumn: ['tags text[]'] }).fields).toEqual([
      { 'field-id': 3, names: ['n', 'm'] },
      { 'field-id': 5, names: ['s'], fields: [{ 'field-id': 6, names: ['a', 'b'] }] },
      { 'field-id': 7, names: ['tags'], fields: [{ 'field-id': 8, names: ['element'] }] },
    ]));

  test("a dropped column's name passes to a new one only if no file can have the old values", () => {
    const again = { dropColumn: ['n'], addColumn: ['n int'] };
    const holderOf = ({ fields }) => fields.filter(({ names }) => names.includes('n')).map((each) => each['field-id']);
    expect(holderOf(mapped([], again))).toEqual([7]);
    const withFiles = mapped([{ 'snapshot-id': 1n }], again);
    expect([holderOf(withFiles), withFiles.warnings]).toEqual([[3], [expect.stringContaining('"n" still means')]]);
  });
});

describe('refs', () => {
  // 1 <- 2 is main, and 1 <- 3 is side.
  const [root, tip, side] = [[1n], [2n, 1n], [3n, 1n]].map(([id, parent]) => ({
    'snapshot-id': id,
    'parent-snapshot-id': parent,
  }));
  const refs = {
    main: { type: 'branch', 'snapshot-id': 2n, 'min-snapshots-to-keep': 5 },
    side: { type: 'branch', 'snapshot-id': 3n },
    v1: { type: 'tag', 'snapshot-id': 1n },
  };
  const metadata = { ...tableOf(), snapshots: [root, tip, side], refs };

  test("a rollback keeps the branch's retention, and shows in the log that time travel reads", () => {
    const next = applied(metadata, rollBack(metadata, 'main', root));
    expect([next.refs.main, next['snapshot-log'].at(-1)['snapshot-id']]).toEqual([
      { ...refs.main, 'snapshot-id': 1n },
      1n,
    ]);
  });

  test.each([
    ['would lose', () => fastForward(metadata, 'main', side)],
    ['not in the history of main', () => rollBack(metadata, 'main', side)],
    ['a tag does not move', () => fastForward(metadata, 'v1', tip)],
    ['already has a branch or tag', () => createRef(metadata, 'side', 'tag', tip)],
    ['cannot be dropped', () => dropRef(metadata, 'main')],
    ['no branch or tag "toString"', () => dropRef(metadata, 'toString')],
  ])('a refusal says: %s', (message, change) => expect(change).toThrow(message));
});
