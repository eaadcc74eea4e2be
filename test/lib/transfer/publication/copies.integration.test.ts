// A database that is dumped, restored or renamed while its inserts are on their way.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { openStatements } from '../../../support/gateway/statements.js';

let rig;
beforeAll(async () => void (rig = await openStatements()));
afterAll(() => rig.close());

const row = (id) => [id, 0, 'x'];

function run(program, ...args) {
  const { bin, port } = rig.postgres;
  const connection = ['-h', '127.0.0.1', '-p', String(port), '-U', 'tester'];
  return execa(join(bin, program), [...connection, ...args], { env: { LD_LIBRARY_PATH: undefined } });
}

async function attachedIn(database) {
  await rig.sql(`CREATE DATABASE ${database}`);
  const t = await rig.createTable();
  return { t, view: await rig.attach(t, { database }) };
}

/** Returns a function that restores the dump, or a part of it. */
async function dump(database) {
  const file = join(rig.postgres.folder, `${database}.dump`);
  await run('pg_dump', '-Fc', '-f', file, database);
  return (into, ...flags) => run('pg_restore', '-d', into, ...flags, file);
}

async function copy(database, into) {
  await rig.sql(`CREATE DATABASE ${into}`);
  await (
    await dump(database)
  )(into);
}

/** As release 0.1.0 recorded them. */
const makeOld = (database) =>
  rig.sql(`UPDATE ggflow.publication SET format = 1, job = (job::jsonb - 'origin')::text`, database);

test.each(['new', 'old'])('a copy leaves the files of an open insert with a record that is %s', async (age) => {
  const database = `open_${age}`;
  const { t, view } = await attachedIn(database);
  const open = await rig.begin(view);
  const id = await open.insert([row(1)]);
  if (age === 'old') await makeOld(database);
  await copy(database, `${database}_copy`);
  expect([await rig.sweep(`${database}_copy`), await rig.publish(id, `${database}_copy`)]).toEqual([[], 'open']);
  await open.end();
  await rig.expectRows(t, [row(1)], database);
  await rig.expectRows(t, [row(1)], `${database}_copy`);
  expect(await rig.sql('SELECT id FROM ggflow.publication WHERE NOT settled', `${database}_copy`)).toEqual([]);
});

test('a failed insert that is abandoned in a copy can still be published by the original', async () => {
  const { t, view } = await attachedIn('failing');
  const [id] = await rig.commit(view, [row(1)]);
  await rig.sql(`UPDATE ggflow.publication SET state = 'failed'`, 'failing');
  await copy('failing', 'failing_copy');
  await rig.sql(`SELECT ggflow.abandon('${id}')`, 'failing_copy');
  expect([await rig.sweep('failing_copy'), await rig.publish(id, 'failing')]).toEqual([[id], 'published']);
  await rig.expectRows(t, [row(1)], 'failing');
});

test('what is committed is published once, by the original and its copy together', async () => {
  const { t, view } = await attachedIn('shared');
  await rig.commit(view, [row(1), row(2)]);
  await rig.commit(view, 'id = 1', [row(3)]);
  await copy('shared', 'shared_copy');
  for (const database of ['shared_copy', 'shared']) await rig.expectRows(t, [row(2), row(3)], database);
  expect(t.table.metadata.snapshots).toHaveLength(2);
});

test.each([
  ['outbox', 'publication', 'stream'],
  ['publication', 'stream', 'outbox'],
])('with the original gone, a restore of %s, %s and %s publishes all, though sweeps run between', async (...order) => {
  const database = `gone_${order[0]}`;
  const { t, view } = await attachedIn(database);
  await rig.commit(view, [row(1), row(2)]);
  await rig.commit(view, [row(3), row(4)], 'id IN (1, 3)');
  await rig.sql(`UPDATE ggflow.publication SET state = 'committed' WHERE id < '8'`, database);
  const restore = await dump(database);
  await rig.sql(`DROP DATABASE ${database} WITH (FORCE)`);
  await rig.sql(`CREATE DATABASE ${database}`);
  await restore(database, '--section', 'pre-data');
  for (const table of order) {
    await restore(database, '--data-only', '--table', table);
    await rig.sweep(database);
  }
  await rig.expectRows(t, [row(2), row(4)], database);
  expect(t.table.metadata.snapshots).toHaveLength(2);
});

test('on a cluster whose ledger has never had them, what was published stays so, and the rest is published', async () => {
  const { t, view } = await attachedIn('lost');
  const [first] = await rig.commit(view, [row(1), row(2)]);
  await rig.commit(view, 'id = 1', [row(3)]);
  await copy('lost', 'found');
  await rig.publish(first, 'lost');
  await rig.sql('DROP DATABASE lost WITH (FORCE)');
  await rig.sql('DROP TABLE ggflow.request');
  await rig.expectRows(t, [row(2), row(3)], 'found');
  expect(t.table.metadata.snapshots).toHaveLength(2);
});

test("a sweep drops the outbox row of an insert without rows, and keeps one that may be another cluster's", async () => {
  const { view } = await attachedIn('pruned');
  await rig.sql(
    `SELECT ggflow.mark('${view.id}', '${view.secret}'); INSERT INTO ggflow.outbox VALUES ('far', '1 1000', 1, 'x')`,
    'pruned',
  );
  await rig.sweep('pruned');
  expect(await rig.sql('SELECT id FROM ggflow.outbox', 'pruned')).toEqual([{ id: 'far' }]);
});

test('a renamed database publishes what was committed, removes what was not, and says why it takes no more', async () => {
  const { t, view } = await attachedIn('before_rename');
  await rig.commit(view, [row(1)]);
  const open = await rig.begin(view);
  await open.insert([row(2)]);
  await open.end('ROLLBACK');
  await rig.sql('ALTER DATABASE before_rename RENAME TO renamed');
  await rig.expectRows(t, [row(1)], 'renamed');
  await expect(rig.commit({ ...view, database: 'renamed' }, [row(3)])).rejects.toThrow(/database of another name/);
  expect(await rig.sql('SELECT cause FROM ggflow.refusals', 'renamed')).toHaveLength(1);
});

test('an insert that release 0.1.0 recorded is published or discarded as before', async () => {
  const { t, view } = await attachedIn('upgraded');
  await rig.commit(view, [row(1)]);
  const open = await rig.begin(view);
  await open.insert([row(2)]);
  await open.end('ROLLBACK');
  expect(await rig.sql('SELECT DISTINCT format FROM ggflow.publication', 'upgraded')).toEqual([{ format: 2 }]);
  await makeOld('upgraded');
  await rig.expectRows(t, [row(1)], 'upgraded');
});
