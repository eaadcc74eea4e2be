// Deletes from SQL, published in whatever order, beside other writers.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { rollBack } from '../../../../lib/iceberg/evolve/refs.js';
import { ensureRequestLedger, readRequest } from '../../../../lib/ledger/requests.js';
import { expireSnapshots } from '../../../../lib/transfer/maintain/expiry.js';
import { removeOrphans } from '../../../../lib/transfer/maintain/orphans.js';
import { tableIdentity } from '../../../../lib/transfer/once/commit-once.js';
import { awaitCommittedDeletes } from '../../../../lib/transfer/publication/pending.js';
import { publishInsert } from '../../../../lib/transfer/publication/publish.js';
import { openStatements } from '../../../support/gateway/statements.js';
import { runs } from '../../../support/iceberg/arbitraries.js';
import { commitFileChange, compact, expireAll } from '../../../support/iceberg/maintenance.js';

let rig, maintainer;
beforeAll(async () => {
  rig = await openStatements();
  await ensureRequestLedger(rig.ledger);
  const { signal } = new AbortController();
  maintainer = { session: rig.ledger, connect: rig.postgres.connect, signal, run: 'run', hasEnded: async () => true };
});
afterAll(() => rig.close());

const modeOf = (mode) => ({ properties: { 'write.delete.mode': mode } });
const row = (id, note = 'old') => [id, id % 2, note];

async function attached(options, ...files) {
  const t = await rig.createTable(options);
  for (const rows of files) await t.append(rows);
  return { t, view: await rig.attach(t) };
}

async function maintain(t) {
  const maintenance = { ...rig.choice, table: t.label, maxAgeMs: 0, orphanAgeMs: -1000 };
  await removeOrphans(maintainer, maintenance);
  return expireSnapshots(maintainer, maintenance);
}

/** As another engine would replace all of the table's files. */
async function overwrite(t, rows, summary) {
  await t.reload();
  await commitFileChange(rig.catalog, t, { added: await t.write(rows), removes: () => true, summary });
}

const stateOf = async (id) => (await rig.sql(`SELECT state, error FROM ggflow.publications WHERE id = '${id}'`))[0];
const hasEnded = (promise) => Promise.race([promise.then(() => true), sleep(400, false)]);

describe('against a model', () => {
  // Few values, so that equal rows are common.
  const rows = fc.array(fc.tuple(fc.nat(3), fc.nat(1), fc.constantFrom('a', null)), { minLength: 1, maxLength: 4 });
  const FILTERS = {
    true: () => true,
    'part = 1': ([, part]) => part === 1,
    'id < 2': ([id]) => id < 2,
    "id = 3 OR note <> 'a'": ([id]) => id === 3,
    'note IS NULL AND id IN (0, 2)': ([id, , note]) => note === null && id % 2 === 0,
  };
  const statement = fc.record({
    change: fc.oneof(rows, fc.constantFrom(...Object.keys(FILTERS))),
    isUndone: fc.constantFrom(false, false, false, true),
  });
  const transaction = fc.record({
    statements: fc.array(statement, { minLength: 1, maxLength: 4 }),
    ending: fc.constantFrom('COMMIT', 'COMMIT', 'COMMIT', 'ROLLBACK'),
  });
  const step = fc.oneof(
    { arbitrary: transaction, weight: 3 },
    fc.record({ appended: rows }),
    fc.constant({ compacts: true }),
    fc.record({ publishes: fc.nat() }),
  );
  const tables = fc.constantFrom(modeOf('copy-on-write'), modeOf('merge-on-read'));
  const specs = fc.constantFrom(undefined, 'part');

  test('the table ends as if each transaction had been published when it committed', async () => {
    async function play(mode, partitionBy, steps) {
      const { t, view } = await attached({ ...mode, partitionBy });
      const ids = [];
      let model = [];
      for (const { statements, ending, appended, compacts, publishes } of steps) {
        await t.reload();
        if (appended) await t.append(appended);
        if (appended) model.push(...appended);
        if (compacts && t.table.metadata.refs.main) await compact(rig.duck, rig.catalog, t);
        if (publishes !== undefined && ids.length > 0) await rig.publish(ids[publishes % ids.length]);
        if (!statements) continue;
        const open = await rig.begin(view);
        let seen = [...model];
        for (const { change, isUndone } of statements) {
          const isDelete = typeof change === 'string';
          await open.session.execute('SAVEPOINT s');
          ids.push(await (isDelete ? open.delete(change) : open.insert(change)));
          await open.session.execute(isUndone ? 'ROLLBACK TO s' : 'RELEASE s');
          if (!isUndone) seen = isDelete ? seen.filter((each) => !FILTERS[change](each)) : [...seen, ...change];
        }
        await open.end(ending);
        if (ending === 'COMMIT') model = seen;
      }
      for (const id of ids.toReversed()) await rig.publish(id);
      await rig.expectRows(t, model);
    }
    const property = fc.asyncProperty(tables, specs, fc.array(step, { minLength: 6, maxLength: 9 }), play);
    await fc.assert(property, { ...runs(8), endOnFailure: true });
  });
});

describe.each(['copy-on-write', 'merge-on-read'])('a table that is %s', (mode) => {
  test('gets one snapshot for a transaction, in the order of its statements, however many publish it', async () => {
    const { t, view } = await attached(modeOf(mode), [row(1), row(2), row(3)]);
    const ids = await rig.commit(
      view,
      [row(4), row(5)],
      'id IN (1, 4)',
      [row(1, 'new'), row(6)],
      'id = 6 OR id = 1 AND part = 0',
    );
    await Promise.all(ids.map((id) => rig.publish(id)));
    await rig.expectRows(t, [row(1, 'new'), row(2), row(3), row(5)]);
    const [, { summary }, ...more] = t.table.metadata.snapshots;
    expect([more, summary['added-position-deletes']]).toEqual([[], mode === 'copy-on-write' ? undefined : '1']);
  });

  test('keeps an equal row that came later, though compactions have mixed it with the deleted one', async () => {
    const { t, view } = await attached(modeOf(mode), [row(1), row(2)], [row(1), row(3)]);
    await rig.commit(view, 'id = 1');
    for (const later of [row(1), row(1, 'new')]) {
      await t.append([later]);
      await compact(rig.duck, rig.catalog, t);
    }
    await rig.expectRows(t, [row(1), row(1, 'new'), row(2), row(3)]);
  });
});

test('a delete reaches an earlier insert that is unpublished, and not a later one that is published first', async () => {
  const { t, view } = await attached();
  await rig.commit(view, [row(1), row(2)]);
  const [deletion] = await rig.commit(view, 'id = 1');
  const [later] = await rig.commit(view, [row(1, 'new')]);
  await rig.publish(later);
  expect(await rig.publish(deletion)).toBe('published');
  await rig.expectRows(t, [row(1, 'new'), row(2)]);
});

test('a delete waits for open inserts into its branch, through any view, and they wait for it', async () => {
  const { t, view } = await attached();
  const other = await rig.attach(t, { name: 'other_view', ref: 'main' });
  const [first, second, third] = [await rig.begin(other), await rig.begin(view), await rig.begin(other)];
  await first.insert([row(1)]);
  const deleting = second.delete('true');
  expect(await hasEnded(deleting)).toBe(false);
  await first.end();
  await deleting;
  const inserting = third.insert([row(2)]);
  expect(await hasEnded(inserting)).toBe(false);
  await second.end();
  await inserting;
  await third.end();
  await rig.expectRows(t, [row(2)]);
});

test("a delete waits for another database's committed insert, and a merge for the delete", async () => {
  const { t, view } = await attached();
  await rig.sql('CREATE DATABASE elsewhere');
  const [insert] = await rig.commit(await rig.attach(t, { database: 'elsewhere' }), [row(1), row(2)]);
  const deleting = rig.commit(view, 'id = 1');
  expect(await hasEnded(deleting)).toBe(false);
  await rig.publish(insert, 'elsewhere');
  await deleting;
  const merging = awaitCommittedDeletes(maintainer, { target: tableIdentity(t.table.metadata), branch: 'main' });
  expect(await hasEnded(merging)).toBe(false);
  await rig.expectRows(t, [row(2)]);
  await merging;
});

test("a delete goes by the view's names, though columns are renamed and widened before and after it", async () => {
  const { t, view } = await attached({}, [row(1), row(2), row(3)]);
  await t.alter({ renameColumn: ['id=key'] });
  await t.alter({ renameColumn: ['part=id'] });
  await rig.commit(view, 'id IN (2, 7) OR id > 2');
  await t.alter({ widenColumn: ['key long'] });
  await rig.expectRows(t, [row(1)]);
});

test("another engine's overwrite with equal rows is settled by a person, unless the snapshot says what it did", async () => {
  for (const [said, summary, left] of [
    ['copies', {}, [row(2, 'new')]],
    ['new', {}, [row(1), row(2, 'new')]],
    [undefined, { 'replace-partitions': 'true' }, [row(1), row(2, 'new')]],
  ]) {
    const { t, view } = await attached({}, [row(1), row(2)]);
    const [id] = await rig.commit(view, 'true');
    await overwrite(t, [row(1), row(2, 'new')], summary);
    if (said) {
      const property = `ggflow.rewrite.${t.snapshotId()}`;
      await expect(rig.publish(id)).rejects.toThrow(property);
      await t.alter({ setProperties: { [property]: said } });
    }
    await rig.publish(id);
    await rig.expectRows(t, left);
  }
});

test('maintenance leaves the files and the snapshots that a committed transaction needs', async () => {
  const { t, view } = await attached({}, [row(1)], [row(2)]);
  const [insert] = await rig.commit(view, [row(3), row(4)], 'part = 1', [row(5)]);
  await compact(rig.duck, rig.catalog, t);
  await t.append([row(7)]);
  expect((await maintain(t)).warnings).toEqual([expect.stringMatching(/keeps 2 old snapshots/)]);
  await rig.inDatabase('postgres', (sessions) => publishInsert(sessions, insert));
  await maintain(t);
  expect(await t.rows()).toEqual([row(2), row(4), row(5), row(7)].map(String));
});

test('a worker that dies just after the commit leaves all files in place, and no second snapshot', async () => {
  const { t, view } = await attached({}, [row(1)]);
  const [, id] = await rig.commit(view, 'id = 1', [row(1, 'new')]);
  const execute = (sql, values) =>
    /state = 'done'/.test(sql) && values[1] === `sql-${id}`
      ? Promise.reject(new Error('killed'))
      : rig.ledger.execute(sql, values);
  const dying = rig.inDatabase('postgres', (sessions) =>
    publishInsert({ ...sessions, ledger: { ...rig.ledger, execute } }, id),
  );
  await expect(dying).rejects.toThrow('killed');
  await removeOrphans(maintainer, { ...rig.choice, table: t.label, orphanAgeMs: -1000 });
  await rig.expectRows(t, [row(1, 'new')]);
  expect(t.table.metadata.snapshots).toHaveLength(2);
});

test('a transaction whose rows cannot be traced fails whole, holds up later deletes, and is abandoned whole', async () => {
  const { t, view } = await attached({}, [row(1)]);
  const [first] = t.table.metadata.snapshots;
  await t.append([row(2)]);
  const [deletion, insert] = await rig.commit(view, 'id = 1', [row(3)]);
  await t.change((metadata) => rollBack(metadata, 'main', first));
  const [later] = await rig.commit(view, 'id < 9');
  await expect(rig.publish(insert)).rejects.toThrow(/rolled back since the delete/);
  expect([await stateOf(deletion), await rig.publish(later), await stateOf(later)]).toEqual([
    expect.objectContaining({ state: 'failed' }),
    'committed',
    { state: 'pending', error: expect.stringMatching(/It waits for/) },
  ]);
  await expect(rig.commit(view, 'true')).rejects.toThrow(/would miss .* committed and not published/);
  await rig.sql(`SELECT ggflow.abandon(id) FROM ggflow.publications WHERE state = 'failed'`);
  await rig.expectRows(t, []);
  const request = await readRequest(rig.ledger, { target: tableIdentity(t.table.metadata), id: `sql-${insert}` });
  expect(request.state).toBe('abandoned');
});

test("a delete fails, and guesses nothing, if another engine's expiry has taken its snapshot", async () => {
  const { t, view } = await attached({}, [row(1)]);
  const [id] = await rig.commit(view, 'true');
  await t.append([row(2)]);
  await expireAll(rig.catalog, t);
  await expect(rig.publish(id)).rejects.toThrow(/snapshots have expired/);
  await rig.sql(`SELECT ggflow.abandon('${id}')`);
  await rig.expectRows(t, [row(1), row(2)]);
});

test('the statement itself fails without the grants, on a read-only or an old view, and with a bad filter', async () => {
  const { t, view } = await attached({}, [row(1)]);
  await rig.attach(t, { name: 'pinned', isWritable: false });
  await rig.attach(t, { name: 'old', takesDeletes: false });
  await rig.sql(`CREATE ROLE reader; CREATE ROLE eraser; CREATE ROLE editor; GRANT SELECT, INSERT ON ${view.name} TO reader;
                 GRANT DELETE ON ${view.name} TO eraser; GRANT SELECT, DELETE ON ${view.name} TO editor`);
  const call = `SELECT ggflow.delete('${view.name}', 'true')`;
  for (const [statement, message] of [
    [`SET ROLE reader; ${call}`, /permission denied: .* needs DELETE and SELECT/],
    [`SET ROLE eraser; ${call}`, /permission denied/],
    [`SET ROLE reader; SELECT ggflow.send_delete('${view.name}', 'true', '')`, /permission denied/],
    [`SELECT ggflow.delete('pinned', 'true')`, /public.pinned is read-only/],
    [`SELECT ggflow.delete('old', 'true')`, /earlier release.* --replace/],
    [`SELECT ggflow.delete('pg_class', 'true')`, /not an attached/],
    [`SELECT ggflow.delete('${view.name}', NULL)`, /needs a view and a filter/],
  ])
    await expect(rig.sql(statement)).rejects.toThrow(message);
  await rig.sql(`BEGIN; SET ROLE editor; ${call}; ROLLBACK`);
  await expect(rig.commit(view, 'other = 1')).rejects.toThrow('There is no column "other"');
  await expect(rig.commit(view, '')).rejects.toThrow('Cannot read the filter');
  await rig.expectRows(t, [row(1)]);
});

test("a refusal is shown to its login's other sessions, for a week, and to no other login", async () => {
  const { t, view } = await attached();
  await rig.sql('CREATE ROLE ann; CREATE ROLE bob');
  await expect(rig.commit(view, [['x', 1, 'a']])).rejects.toThrow();
  const lost = { ...view, path: view.path.replace(/.{16}$/, '0'.repeat(16)) };
  await expect(rig.commit(lost, [row(1)])).rejects.toThrow();
  const recent = `SELECT login, relation, iceberg_table, cause FROM ggflow.refusals ORDER BY refused_at DESC LIMIT 2`;
  expect(await rig.sql(recent)).toEqual([
    { login: 'tester', relation: null, iceberg_table: null, cause: expect.stringMatching(/is not attached/) },
    {
      login: 'tester',
      relation: view.name,
      iceberg_table: t.label,
      cause: expect.stringMatching(/"id" has the value x/),
    },
  ]);

  await rig.sql(`INSERT INTO ggflow.refusal SELECT 'ann' || i, '', 'No.', now() - i * interval '1 minute', 'ann' FROM generate_series(1, 1010) i;
                 INSERT INTO ggflow.refusal SELECT 'bob' || i, '', 'No.', now() - i * interval '6 days', 'bob' FROM generate_series(1, 2) i`);
  await rig.sweep();
  const seenBy = (login) =>
    rig.sql(`SET SESSION AUTHORIZATION ${login}; SELECT login, count(*)::int FROM ggflow.refusals GROUP BY 1`);
  expect([await seenBy('ann'), await seenBy('bob')]).toEqual([
    [{ login: 'ann', count: 1000 }],
    [{ login: 'bob', count: 1 }],
  ]);
});
