// What every catalog must do. `open` gives a new client of the same catalog each time.
import { randomUUID } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { listCatalog } from '../../../lib/iceberg/catalog/listing.js';
import { alterTable } from '../../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../../lib/iceberg/evolve/change.js';
import { createRef, dropRef } from '../../../lib/iceberg/evolve/refs.js';
import { CommitConflict, NoSuchTable, TableExists } from '../../../lib/iceberg/format/errors.js';
import { ancestorsOf, currentSchema, currentSpec, snapshotOfRef } from '../../../lib/iceberg/format/metadata.js';
import { expireAll } from './maintenance.js';
import { appendOf, definitionOf } from './tables.js';

const COLUMNS = 'id long, at timestamptz, tags list<string>';
export const freshName = (name = 't') => ({ namespace: [`ns_${randomUUID().slice(0, 8)}`], name });

/** Hive's namespaces have one level, and its names are plain. */
export function catalogConformance(open, { isHive = false } = {}) {
  async function created(options, name = freshName()) {
    const catalog = await open();
    return { catalog, name, table: await catalog.createTable(name, definitionOf(COLUMNS, options)) };
  }

  test.each([1, 2])(
    'a table of version %i loads as it was created, in <namespace>.db/<table>',
    async (formatVersion) => {
      const { name, table } = await created({
        formatVersion,
        partitionBy: 'month(at),bucket(4,id)',
        properties: { a: 'b' },
      });
      const { metadata } = await (await open()).loadTable(name);
      expect(metadata).toMatchObject({
        'format-version': formatVersion,
        'table-uuid': table.metadata['table-uuid'],
        properties: { a: 'b' },
      });
      expect(metadata.location.endsWith(`/${name.namespace[0]}.db/t`)).toBe(true);
      expect(currentSchema(metadata).fields.map(({ id, name }) => [id, name])).toEqual([
        [1, 'id'],
        [2, 'at'],
        [3, 'tags'],
      ]);
      expect(
        currentSpec(metadata).fields.map((field) => [field['source-id'], field['field-id'], field.transform]),
      ).toEqual([
        [2, 1000, 'month'],
        [1, 1001, 'bucket[4]'],
      ]);
      expect(snapshotOfRef(metadata)).toBeUndefined();
    },
  );

  test('a missing table and a taken name are errors of their own', async () => {
    const { catalog, name } = await created();
    await expect(catalog.loadTable({ ...name, name: 'other' })).rejects.toThrow(NoSuchTable);
    await expect(catalog.loadTable(freshName())).rejects.toThrow(NoSuchTable);
    await expect(catalog.commit({ ...name, name: 'other' }, [], [])).rejects.toThrow(NoSuchTable);
    await expect(catalog.createTable(name, definitionOf(COLUMNS))).rejects.toThrow(TableExists);
  });

  test('tables and namespaces are listed, and odd names stay as they are', async () => {
    const { catalog, name } = await created();
    const names = ['t', 'u', 'v', ...(isHive ? ['t_1'] : ["it's", 'Größe', 't_%'])];
    for (const each of names.slice(1)) await catalog.createTable({ ...name, name: each }, definitionOf(COLUMNS));
    for (const each of names) await catalog.loadTable({ ...name, name: each });
    expect((await catalog.listTables(name.namespace)).map((each) => each.name).sort()).toEqual(names.toSorted());
    expect(await catalog.listNamespaces()).toContainEqual(name.namespace);
    expect(await catalog.listTables(['nothing'])).toEqual([]);
  });

  test(`a namespace may ${isHive ? 'not ' : ''}have several levels`, async () => {
    const name = { namespace: [...freshName().namespace, 'inner'], name: 't' };
    if (isHive) return expect(created({}, name)).rejects.toThrow('has no nested namespaces');
    const { catalog } = await created({}, name);
    expect(await catalog.listTables(name.namespace)).toEqual([name]);
    expect(await listCatalog(catalog, name.namespace.slice(0, 1))).toEqual([
      { namespace: name.namespace.slice(0, 1), tables: [] },
      { namespace: name.namespace, tables: [name] },
    ]);
  });

  test('a table is renamed, dropped and registered with its files, unless it is its folder', async () => {
    const { catalog, name, table } = await created();
    const { metadataLocation } = await catalog.commit(name, ...(await appendOf(table, [])));
    const [renamed, registered] = [freshName('u'), freshName('v')];
    if (/\/v2\.metadata/.test(metadataLocation)) {
      await expect(catalog.renameTable(name, renamed)).rejects.toThrow('a table is its folder');
      await expect(catalog.dropTable(name)).rejects.toThrow('Add --purge');
      await catalog.dropTable(name, true);
      return expect(catalog.loadTable(name)).rejects.toThrow(NoSuchTable);
    }
    await expect(catalog.renameTable(name, (await created()).name)).rejects.toThrow(TableExists);
    await catalog.renameTable(name, renamed);
    await expect(catalog.renameTable(name, registered)).rejects.toThrow(NoSuchTable);
    expect((await catalog.loadTable(renamed)).metadataLocation).toBe(metadataLocation);
    await catalog.dropTable(renamed);
    await expect(catalog.dropTable(renamed)).rejects.toThrow(NoSuchTable);
    const back = await catalog.registerTable(registered, metadataLocation);
    await expect(catalog.registerTable(registered, metadataLocation)).rejects.toThrow(TableExists);
    expect((await catalog.commit(registered, ...(await appendOf(back, [])))).metadata.snapshots).toHaveLength(2);
  });

  test('several tables are committed all or none, where the catalog offers that', async () => {
    const [one, two] = [await created(), await created()];
    const { commitTogether } = one.catalog;
    const isFolders = /\/v1\.metadata/.test(one.table.metadataLocation);
    if (isHive || isFolders) return expect(commitTogether).toBeUndefined();
    const commitOf = async ({ name, table }) => {
      const [requirements, updates] = await appendOf(table, []);
      return { name, requirements, updates };
    };
    const counts = () =>
      Promise.all([one, two].map(async ({ name }) => (await one.catalog.loadTable(name)).metadata.snapshots.length));
    const moved = await two.catalog.commit(two.name, ...(await appendOf(two.table, [])));
    await expect(commitTogether([await commitOf(one), await commitOf(two)])).rejects.toThrow(CommitConflict);
    expect(await counts()).toEqual([0, 1]);
    await commitTogether([await commitOf(one), await commitOf({ ...two, table: moved })]);
    expect(await counts()).toEqual([1, 2]);
  });

  test('snapshots expire in one commit', async () => {
    const { catalog, name, table } = await created();
    const first = await catalog.commit(name, ...(await appendOf(table, [])));
    const t = { name, table: await catalog.commit(name, ...(await appendOf(first, []))) };
    expect(await expireAll(catalog, t)).toMatchObject([{ files: 1 }]);
    expect(t.table.metadata.snapshots).toHaveLength(1);
  });

  test.each([1, 2])(
    'a snapshot of version %i keeps its 64-bit id, and a stale one is a conflict',
    async (formatVersion) => {
      const { catalog, name, table } = await created({ formatVersion });
      const [first, stale] = [await appendOf(table, []), await appendOf(table, [])];
      const committed = await catalog.commit(name, ...first);
      await expect(catalog.commit(name, ...stale)).rejects.toThrow(CommitConflict);
      for (const { metadata } of [committed, await (await open()).loadTable(name)])
        expect(metadata.snapshots.map((snapshot) => snapshot['snapshot-id'])).toEqual([
          first[1][0].snapshot['snapshot-id'],
        ]);
    },
  );

  test('a commit that lost its sequence number to another branch is a conflict', async () => {
    const { catalog, name, table } = await created();
    const base = await catalog.commit(name, ...(await appendOf(table, [])));
    const [toMain, toBranch] = [await appendOf(base, []), await appendOf(base, [], 'audit')];
    await catalog.commit(name, ...toBranch);
    await expect(catalog.commit(name, ...toMain)).rejects.toThrow(CommitConflict);
  });

  test('of racing creators, one wins', async () => {
    const { name: sibling } = await created();
    const name = { ...sibling, name: 'raced' };
    const outcomes = await Promise.allSettled(
      range(6).map(async () => (await open()).createTable(name, definitionOf(COLUMNS))),
    );
    const winners = outcomes.filter(({ status }) => status === 'fulfilled');
    expect(winners).toHaveLength(1);
    expect((await (await open()).loadTable(name)).metadata['table-uuid']).toBe(winners[0].value.metadata['table-uuid']);
  });

  test('racing writers keep every commit that was acknowledged, and no other', async () => {
    const { name } = await created();
    const acknowledged = [];
    const write = async () => {
      const catalog = await open();
      for (let left = 3; left > 0;) {
        const change = await appendOf(await catalog.loadTable(name), []);
        try {
          await catalog.commit(name, ...change);
          acknowledged.push(change[1][0].snapshot['snapshot-id']);
          left--;
        } catch (error) {
          if (!(error instanceof CommitConflict)) throw error;
        }
      }
    };
    await Promise.all(range(5).map(write));
    const { metadata } = await (await open()).loadTable(name);
    const line = ancestorsOf(metadata, snapshotOfRef(metadata)['snapshot-id']);
    expect(line.map((snapshot) => snapshot['snapshot-id']).sort()).toEqual(acknowledged.sort());
    expect(metadata.snapshots).toHaveLength(15);
  });

  test.each([1, 2])(
    'columns, specs, properties and refs change in version %i, and change back',
    async (formatVersion) => {
      const { catalog, name, table } = await created({ formatVersion, partitionBy: 'month(at)' });
      await catalog.commit(name, ...(await appendOf(table, [])));
      const alter = async (alteration) =>
        (await commitChange(catalog, name, (metadata) => alterTable(metadata, alteration))).metadata;
      const changed = await alter({
        addColumn: ['kind string'],
        dropColumn: ['tags'],
        partitionBy: 'kind,day(at)',
        setProperties: { x: '1' },
      });
      expect(currentSchema(changed).fields.map(({ id, name }) => `${id} ${name}`)).toEqual(['1 id', '2 at', '5 kind']);
      expect(currentSpec(changed).fields.map((field) => `${field['field-id']} ${field.transform}`)).toEqual([
        ...(formatVersion === 1 ? ['1000 void'] : []),
        '1001 identity',
        '1002 day',
      ]);
      await alter({ renameColumn: ['id=key'] });
      const back = await alter({ renameColumn: ['key=id'], partitionBy: 'month(at)', unsetProperties: ['x'] });
      expect(currentSchema(back)).toEqual(currentSchema(changed));
      expect(currentSpec(back).fields.at(-1)['field-id']).toBe(formatVersion === 1 ? 1003 : 1000);
      expect(back.properties.x).toBeUndefined();

      const tagged = await commitChange(catalog, name, (metadata) =>
        createRef(metadata, 'v1', 'tag', snapshotOfRef(metadata)),
      );
      expect(tagged.metadata.refs.v1).toEqual({ type: 'tag', 'snapshot-id': back.refs.main['snapshot-id'] });
      expect(
        Object.keys((await commitChange(catalog, name, (metadata) => dropRef(metadata, 'v1'))).metadata.refs),
      ).toEqual(['main']);
    },
  );

  test('a change of columns that rests on an old schema is a conflict', async () => {
    const { catalog, name, table } = await created();
    const [first, second] = ['a int', 'b int'].map((column) => alterTable(table.metadata, { addColumn: [column] }));
    await catalog.commit(name, first.requirements, first.updates);
    await expect(catalog.commit(name, second.requirements, second.updates)).rejects.toThrow(CommitConflict);
  });
}
