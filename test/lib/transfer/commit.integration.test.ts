// The commit protocol against a catalog that misbehaves. The ledger is on a real server.
import { randomUUID } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { Refusal } from '../../../lib/base/errors.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { revalidate } from '../../../lib/iceberg/commit/revalidate.js';
import { CommitConflict, CommitUnknown } from '../../../lib/iceberg/format/errors.js';
import { currentSpec, snapshotOfRef } from '../../../lib/iceberg/format/metadata.js';
import { readManifestList } from '../../../lib/iceberg/table/table.js';
import { readReports } from '../../../lib/iceberg/write/staged-files.js';
import { withAttempt } from '../../../lib/transfer/once/attempt.js';
import {
  claimTicket,
  commitOnce,
  findEarlierReceipt,
  settleRequest,
  tableIdentity,
} from '../../../lib/transfer/once/commit-once.js';
import { writeRows } from '../../../lib/transfer/writer/rows.js';
import { startPostgres } from '../../support/iceberg/services.js';
import { filesOf, nameOf, straysOf } from '../../support/lake/lake.js';

const ID = { id: 1, name: 'id', required: false, type: 'long' };
let folder, postgres, ledger, catalog;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'ggflow-commit-'));
  postgres = await startPostgres();
  ledger = await postgres.connect();
  catalog = await openCatalog({ catalog: folder });
});

afterAll(async () => {
  await ledger.close();
  await postgres.stop();
  await rm(folder, { recursive: true });
});

async function newTable(definition = {}) {
  const name = nameOf(randomUUID());
  await catalog.createTable(name, { schema: { type: 'struct', 'schema-id': 0, fields: [ID] }, ...definition });
  const load = () => catalog.loadTable(name);
  const requestOf = async (id, fingerprint = 'same') => ({
    target: tableIdentity((await load()).metadata),
    id,
    label: 't',
    fingerprint,
  });
  const earlier = async (...args) => findEarlierReceipt(ledger, (await load()).metadata, await requestOf(...args));

  /** A run of a request that has written one file. */
  async function run(id = randomUUID(), rows = [['1']]) {
    await earlier(id);
    const table = await load();
    const ticket = await claimTicket(ledger, table.metadata, { ...(await requestOf(id)), holder: randomUUID() });
    const write = () =>
      withAttempt({ session: ledger, signal: new AbortController().signal }, table, ticket, 0, async (sink) => {
        const files = await writeRows(sink, [rows], {
          columns: [{ field: ID, sqlType: 'int8' }],
          spec: currentSpec(table.metadata),
        });
        return files.map((file) => ({ status: 'added', file }));
      });
    const report = await write();
    const commit = (send = catalog.commit, reports = [report], meanwhile = async () => undefined) =>
      commitOnce({ catalog: { ...catalog, commit: send }, name, ledger }, ticket, {
        writers: [report.token],
        async changeTo(now) {
          const added = (await readReports(now, ticket.prefix, reports)).map(({ file }) => file);
          await meanwhile();
          return { added };
        },
      });
    return { ticket, report, write, commit, settle: () => settleRequest({ catalog, name, ledger }, ticket) };
  }

  return {
    name,
    load,
    run,
    earlier,
    append: async () => {
      const other = await run();
      await other.commit();
      await other.settle();
    },
    async expireAllButCurrent() {
      const { metadata } = await load();
      const old = metadata.snapshots.filter((each) => each !== snapshotOfRef(metadata));
      await catalog.commit(
        name,
        [],
        [{ action: 'remove-snapshots', 'snapshot-ids': old.map((each) => each['snapshot-id']) }],
      );
    },
    async expectHolds(snapshots, files = snapshots) {
      const table = await load();
      expect([table.metadata.snapshots.length, (await filesOf(table)).length]).toEqual([snapshots, files]);
      expect(await straysOf(table)).toEqual([]);
    },
  };
}

const losingReply = async (...args) => {
  await catalog.commit(...args);
  throw new CommitUnknown('503');
};

/** A commit that times out on its way, and arrives when told to. */
function delayed() {
  let args;
  const send = (...given) => ((args = given), Promise.reject(new CommitUnknown('timeout')));
  return { send, arrive: () => catalog.commit(...args) };
}

test.each([1, 2])('a commit whose reply is lost is found and not repeated, in version %i', async (formatVersion) => {
  const table = await newTable({ formatVersion });
  const run = await table.run();
  await expect(run.commit(losingReply)).rejects.toThrow('503');
  expect(await run.commit()).toMatchObject({ snapshotId: run.ticket.snapshotId, addedRows: 1 });
  await run.settle();
  await table.expectHolds(1);
});

test('a run that gives up after a lost reply finds its commit, and deletes nothing', async () => {
  const table = await newTable();
  const run = await table.run();
  await expect(run.commit(losingReply)).rejects.toThrow('503');
  expect(await run.settle()).toMatchObject({ receipt: { addedRows: 1 } });
  await table.expectHolds(1);
});

test.each([1, 2])(
  'a commit that lands after the check for it is still the only one, in version %i',
  async (formatVersion) => {
    const table = await newTable({ formatVersion });
    const [run, first] = [await table.run(), delayed()];
    await expect(run.commit(first.send)).rejects.toThrow('timeout');
    await run.commit(async (...args) => (await first.arrive(), catalog.commit(...args)));
    await run.settle();
    await table.expectHolds(1);
  },
);

test('a commit that arrives after its retry is rejected', async () => {
  const table = await newTable();
  const [run, first] = [await table.run(), delayed()];
  await expect(run.commit(first.send)).rejects.toThrow('timeout');
  await run.commit();
  await run.settle();
  await expect(first.arrive()).rejects.toThrow(CommitConflict);
  await table.expectHolds(1);
});

test('a committer that thaws after the run has cleaned up leaves nothing', async () => {
  const table = await newTable();
  const run = await table.run();
  const finishMeanwhile = async () => void (await run.commit(), await run.settle());
  await run.commit(catalog.commit, [run.report], finishMeanwhile);
  await table.expectHolds(1);
});

test('a success that is reported as a conflict is not repeated', async () => {
  const table = await newTable();
  const run = await table.run();
  await run.commit(async (...args) => (await catalog.commit(...args), catalog.commit(...args)));
  await run.settle();
  await table.expectHolds(1);
});

test('files stay for as long as a commit may land, and a later run settles the request', async () => {
  const table = await newTable();
  const [run, frozen] = [await table.run('nightly'), delayed()];
  await expect(run.commit(frozen.send)).rejects.toThrow('timeout');
  expect(await run.settle()).toEqual({ inDoubt: true });
  await expect(table.earlier('nightly', 'other')).rejects.toThrow('different input');
  const rerun = await table.run('nightly', [['1'], ['2']]);
  await frozen.arrive();
  expect(await rerun.commit()).toMatchObject({ addedRows: 1 });
  await rerun.settle();
  await table.expectHolds(1);
});

test('an empty rerun shuts out a commit that is in doubt, before its files go', async () => {
  const table = await newTable();
  const [run, frozen] = [await table.run('nightly'), delayed()];
  await expect(run.commit(frozen.send)).rejects.toThrow('timeout');
  const rerun = await table.run('nightly', []);
  await rerun.commit();
  await rerun.settle();
  await expect(frozen.arrive()).rejects.toThrow(CommitConflict);
  await table.expectHolds(1, 0);
});

test('a rejected commit leaves nothing, a worker that thaws cannot commit, and the id is free again', async () => {
  const table = await newTable();
  const run = await table.run('nightly');
  await expect(run.commit(() => Promise.reject(new Refusal('403')))).rejects.toThrow('403');
  expect(await run.settle()).toEqual({});
  await table.expectHolds(0);
  await expect(run.write()).rejects.toThrow('has ended');
  await table.expectHolds(0);
  await expect(run.commit(catalog.commit, [])).rejects.toThrow('was given up');
  expect(await table.earlier('nightly', 'other')).toBeUndefined();
});

test('a run that was taken over can neither commit nor delete the files of its successor', async () => {
  const table = await newTable();
  const [old, successor] = [await table.run('nightly'), await table.run('nightly')];
  await expect(old.commit()).rejects.toThrow('taken over');
  await old.settle();
  await successor.commit();
  await successor.settle();
  await table.expectHolds(1);
});

test('a commit is remembered after its snapshot has expired, even before the ledger knew of it', async () => {
  const table = await newTable();
  const run = await table.run('nightly');
  await expect(run.commit(losingReply)).rejects.toThrow('503');
  await table.append();
  await table.expireAllButCurrent();
  expect(await run.commit()).toMatchObject({ snapshotId: run.ticket.snapshotId });
  await table.append();
  const now = await table.load();
  expect([(await filesOf(now)).length, Object.keys(now.metadata.properties).length]).toEqual([3, 1]);
  expect(await table.earlier('nightly')).toMatchObject({ snapshotId: run.ticket.snapshotId });
  await expect(table.earlier('nightly', 'other')).rejects.toThrow('different input');
  expect(await (await newTable()).earlier('nightly', 'other')).toBeUndefined();
});

test('a request that the ledger has lost is still known by its snapshot', async () => {
  const table = await newTable();
  await (await table.run('elsewhere')).commit();
  await ledger.execute(`DELETE FROM ggflow.request WHERE id = 'elsewhere'`);
  expect(await table.earlier('elsewhere')).toMatchObject({ addedRows: 1 });
  await expect(table.earlier('elsewhere', 'other')).rejects.toThrow('different input');
});

test("a file that is reported twice has one entry, and a lost attempt's files are removed", async () => {
  const table = await newTable();
  const run = await table.run();
  await run.write();
  await run.commit(catalog.commit, [run.report, run.report]);
  await run.settle();
  await table.expectHolds(1);
});

test.each([1, 2])(
  'small manifests are merged, and files keep their sequence numbers, in version %i',
  async (formatVersion) => {
    const table = await newTable({ formatVersion, properties: { 'commit.manifest.min-count-to-merge': '3' } });
    for (let count = 0; count < 4; count++) await table.append();
    const now = await table.load();
    const manifests = await readManifestList(now, snapshotOfRef(now.metadata));
    expect(manifests).toMatchObject([{ addedFiles: 1, existingFiles: 3, minSequenceNumber: formatVersion - 1 }]);
    await table.expectHolds(4);
  },
);

test('commit.manifest.min-count-to-merge may be 0', async () => {
  const table = await newTable({ properties: { 'commit.manifest.min-count-to-merge': '0' } });
  for (let count = 0; count < 3; count++) await table.append();
  const now = await table.load();
  expect(await readManifestList(now, snapshotOfRef(now.metadata))).toHaveLength(1);
  await table.expectHolds(3);
});

test('files suit a renamed, widened or extended schema, but not a dropped or newly required column', () => {
  const before = [
    { ...ID, type: 'int' },
    { id: 2, name: 'note', required: false, type: 'string' },
  ];
  const files = range(2).map((nulls) => ({
    content: 'data',
    nullCounts: new Map([
      [1, 0],
      [2, nulls],
    ]),
  }));
  const check = (fields) => () =>
    revalidate(
      't',
      {
        'current-schema-id': 1,
        schemas: [
          { 'schema-id': 0, type: 'struct', fields: before },
          { 'schema-id': 1, type: 'struct', fields },
        ],
      },
      0,
      files,
    );
  const extra = { id: 3, name: 'extra', required: false, type: 'int' };
  expect(check([{ ...ID, name: 'key', required: true }, before[1], extra])).not.toThrow();
  expect(check([ID])).toThrow('"note" was dropped');
  expect(check([ID, { ...before[1], required: true }])).toThrow('"note" of t became required');
  expect(check([...before, { ...extra, required: true }])).toThrow('"extra" of t became required');
});

test('a file that lands just after its request was cleaned up is removed by its writer', async () => {
  const name = nameOf(randomUUID());
  const table = await catalog.createTable(name, { schema: { type: 'struct', 'schema-id': 0, fields: [ID] } });
  const request = { target: tableIdentity(table.metadata), id: 'late', label: 't', fingerprint: '', holder: 'run' };
  await findEarlierReceipt(ledger, table.metadata, request);
  const ticket = await claimTicket(ledger, table.metadata, request);
  async function upload(...args) {
    await settleRequest({ catalog, name, ledger }, ticket);
    await table.storage.upload(...args);
  }
  const slow = { ...table, storage: { ...table.storage, upload } };
  const writing = withAttempt(
    { session: ledger, signal: new AbortController().signal },
    slow,
    ticket,
    0,
    async (store) => {
      await writeRows(store, [[['1']]], {
        columns: [{ field: ID, sqlType: 'int8' }],
        spec: currentSpec(table.metadata),
      });
      return [];
    },
  );
  await expect(writing).rejects.toThrow(/has ended/);
  expect(await straysOf(table)).toEqual([]);
});
