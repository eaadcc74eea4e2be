// What must hold on every version of the Hive Metastore, beyond the catalog suite.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { Refusal } from '../../lib/base/errors.js';
import { serversOf, withMetastore } from '../../lib/iceberg/catalog/hive/connection.js';
import { withLock } from '../../lib/iceberg/catalog/hive/lock.js';
import { alterEntry, createEntry, findEntry } from '../../lib/iceberg/catalog/hive/objects.js';
import { parametersOf } from '../../lib/iceberg/catalog/hive/table-entry.js';
import { asList, asStruct, i32, list, struct, text, textMap } from '../../lib/iceberg/catalog/hive/thrift.js';
import { securityOf } from '../../lib/iceberg/catalog/hive/transport.js';
import { alterTable } from '../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../lib/iceberg/evolve/change.js';
import { CommitConflict, CommitUnknown } from '../../lib/iceberg/format/errors.js';
import { catalogConformance, freshName } from '../support/iceberg/catalog-suite.js';
import { portOf, startRelay } from '../support/iceberg/relay.js';
import { freePort } from '../support/iceberg/services.js';
import { appendOf, definitionOf } from '../support/iceberg/tables.js';

export const metastoreAt = (uri, properties = {}) => ({
  label: 'hive',
  servers: serversOf(uri),
  user: 'tester',
  timeoutMs: 60_000,
  ...securityOf(properties),
});

export const entryOf = (uri, { namespace, name }, properties) =>
  withMetastore(metastoreAt(uri, properties), (call) => findEntry(call, namespace[0], name));

export async function locksOn(uri, { namespace, name }, properties) {
  const request = struct({ 1: text(namespace[0]), 2: text(name) });
  return asList(
    asStruct(await withMetastore(metastoreAt(uri, properties), (call) => call('show_locks', { 1: request })))[1],
  );
}

/** Takes a lock that gets no heartbeat, as if its holder's machine had gone. */
export function abandonedLock({ namespace, name }, agent) {
  const component = struct({ 1: i32(3), 2: i32(2), 3: text(namespace[0]), 4: text(name) });
  const request = { 1: list('struct', [component]), 3: text('someone'), 4: text('elsewhere'), 5: text(agent) };
  return (call) => call('lock', { 1: struct(request) });
}

/** `open` takes more properties and another URI. `uriOf` gives the metastore's own, and `keysOf` the keys that let us in. */
export function hiveConformance(open, uriOf, keysOf = () => ({})) {
  catalogConformance(open, { isHive: true });

  const connected = (work) => withMetastore(metastoreAt(uriOf(), keysOf()), work);
  async function created(options, columns = 'id long') {
    const name = freshName();
    const table = await open().createTable(name, definitionOf(columns, options));
    return { name, table, change: await appendOf(table, []) };
  }
  const locksOf = (name) => locksOn(uriOf(), name, keysOf());
  const snapshotsOf = async (name) => (await open().loadTable(name)).metadata.snapshots;
  const abandonLock = (name, agent) => connected(abandonedLock(name, agent));

  test('names ignore case, and those that Hive forbids are refused', async () => {
    const { name, change } = await created();
    await open().commit({ namespace: [name.namespace[0].toUpperCase()], name: 'T' }, ...change);
    expect(await snapshotsOf(name)).toHaveLength(1);
    await expect(open().createTable({ ...name, name: 'größe' }, definitionOf('id int'))).rejects.toThrow(Refusal);
    expect(await locksOf(name)).toEqual([]);
  });

  test('a table that is not Iceberg is not listed, read or replaced', async () => {
    const { name } = await created();
    const plain = { ...name, name: 'plain' };
    const entry = { ...(await entryOf(uriOf(), name, keysOf())), 1: text('plain'), 9: textMap({ EXTERNAL: 'TRUE' }) };
    await connected((call) => createEntry(call, { ...entry, 25: undefined }));
    expect(await open().listTables(name.namespace)).toEqual([name]);
    await expect(open().loadTable(plain)).rejects.toThrow('is not an Iceberg table');
    await expect(open().createTable(plain, definitionOf('id int'))).rejects.toThrow('is not an Iceberg table');
  });

  test("a commit keeps other engines' parameters, and drops the properties that were unset", async () => {
    const { name, table } = await created({ properties: { mine: 'é', long: 'x'.repeat(40_000) } });
    const entry = await entryOf(uriOf(), name, keysOf());
    expect(parametersOf(entry).mine).toBeDefined();
    const parameters = textMap({ ...parametersOf(entry), 'impala.events.catalogVersion': '7' });
    await connected((call) => alterEntry(call, { ...entry, 9: parameters }, table.metadataLocation));
    await commitChange(open(), name, (metadata) => alterTable(metadata, { unsetProperties: ['mine'] }));
    const after = parametersOf(await entryOf(uriOf(), name, keysOf()));
    expect(after).toMatchObject({
      'impala.events.catalogVersion': '7',
      previous_metadata_location: table.metadataLocation,
    });
    expect([after.mine, after.long]).toEqual([undefined, undefined]);
  });

  test('without locks, the conditional update lets one of several commits through', async () => {
    const { name, table } = await created({ properties: { 'engine.hive.lock-enabled': 'false' } });
    await abandonLock(name, 'Iceberg-1');
    const changes = await Promise.all(range(6).map(() => appendOf(table, [])));
    const outcomes = await Promise.allSettled(changes.map((change) => open().commit(name, ...change)));
    const winners = changes.filter((_, at) => outcomes[at].status === 'fulfilled');
    expect((await snapshotsOf(name)).map((each) => each['snapshot-id'])).toEqual(
      winners.map(([, [{ snapshot }]]) => snapshot['snapshot-id']),
    );
    expect(outcomes.filter(({ reason }) => reason instanceof CommitConflict)).toHaveLength(5);
  });

  test('the locks of dead ggflow committers, held or waiting, are taken over after their lease', async () => {
    const { name, change } = await created();
    for (const agent of ['ggflow-1000ms-held', 'ggflow-1000ms-waiting']) await abandonLock(name, agent);
    await open({ 'hive.lock-lease-ms': '4000' }).commit(name, ...change);
    expect(await locksOf(name)).toEqual([]);
  });

  test("another engine's lock is never taken, and its holder is named", async () => {
    const { name, change } = await created();
    await abandonLock(name, 'Iceberg-1');
    const impatient = open({ 'iceberg.hive.lock-timeout-ms': '1500', 'hive.lock-lease-ms': '1000' });
    await expect(impatient.commit(name, ...change)).rejects.toThrow('by someone@elsewhere');
    expect([await snapshotsOf(name), (await locksOf(name)).length]).toEqual([[], 1]);
  });

  const lockRequest = ({ namespace, name }) => ({
    metastore: metastoreAt(uriOf(), keysOf()),
    database: namespace[0],
    table: name,
    leaseMs: 3000,
    waitMs: 60_000,
  });

  test('a living holder keeps its lock beyond the lease', async () => {
    const { name, change } = await created();
    let commit;
    await withLock(lockRequest(name), async () => {
      commit = open({ 'hive.lock-lease-ms': '4000' }).commit(name, ...change);
      await sleep(6000);
      expect(await snapshotsOf(name)).toEqual([]);
    });
    expect((await commit).metadata.snapshots).toHaveLength(1);
  });

  test('a holder that lost its lock sends nothing, or does not claim success', async () => {
    const { name } = await created();
    const takeAway = async () => {
      const [lock] = await locksOf(name);
      await connected((call) => call('unlock', { 1: struct({ 1: asStruct(lock)[1] }) }));
    };
    const holding = (work) => withLock(lockRequest(name), (lock) => connected((call) => work(lock, call)));
    const early = holding(async (lock, call) => (await takeAway(), lock.around(call, () => Promise.reject('sent'))));
    await expect(early).rejects.toThrow('ran out before the commit was sent');
    await expect(holding((lock, call) => lock.around(call, takeAway))).rejects.toThrow(CommitUnknown);
  });

  test('a lost reply is found out, and leaves no lock', async () => {
    const relay = await startRelay(portOf(uriOf()));
    const catalog = open({}, `thrift://127.0.0.1:${await freePort()},thrift://127.0.0.1:${relay.port}`);
    const { name, change } = await created();
    try {
      relay.loseReplyTo = /\0{3}.lock\0{4}/;
      await expect(catalog.commit(name, ...change)).rejects.toThrow('did not answer lock');
      expect(await locksOf(name)).toEqual([]);
      relay.loseReplyTo = /alter_table/;
      await catalog.commit(name, ...change);
    } finally {
      await relay.stop();
    }
    expect([relay.loseReplyTo, (await snapshotsOf(name)).length]).toEqual([undefined, 1]);
    expect(await locksOf(name)).toEqual([]);
  });
}
