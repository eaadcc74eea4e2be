// What a person does after a command was cut off, or did more than they meant.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { startRelay } from '../../support/iceberg/relay.js';
import { startPostgres } from '../../support/iceberg/services.js';
import { definitionOf } from '../../support/iceberg/tables.js';
import { nameOf, openLake, spreadBy } from '../../support/lake/lake.js';
import { built } from '../../support/rig.js';
import { refusal } from '../../support/runs.js';

let lake;
const FROM = ['--from', 'lake.source', '--worker-timeout', '3'];
const totals = (name) => lake.ask('totals', name, 'id');
const ONCE = { rows: 100, distinct: 100 };

/** Starts a command, and returns it once its workflow waits at `step`. */
async function startHeld(step, ...args) {
  const hold = await lake.hold(step);
  const command = lake.iceberg(...args);
  await hold.reached();
  return { command, hold };
}

beforeAll(async () => {
  lake = await openLake();
  await lake.sql(`CREATE TABLE lake.source (id int) ${spreadBy('id')}`);
  await lake.sql('INSERT INTO lake.source SELECT generate_series(1, 100)');
});
afterAll(() => lake.close());

test('a commit whose reply is lost while the catalog stays down is called unknown, and a rerun finds it', async () => {
  const postgres = await startPostgres();
  const relay = await startRelay(postgres.port);
  const warehouse = `file://${lake.folder}/jdbc`;
  const catalog = await openCatalog({ catalog: postgres.url(), warehouse });
  try {
    await catalog.createTable(nameOf('lost'), definitionOf('id int'));
    const place = ['--catalog', `postgresql://tester@127.0.0.1:${relay.port}/postgres`, '--warehouse', warehouse];
    const insert = () => lake.iceberg('insert', 'ns.lost', ...FROM, '--retries', '1', ...place);
    relay.loseReplyTo = /UPDATE iceberg_tables/;
    relay.staysDown = true;
    const failed = await insert();
    expect(failed).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/may have landed.*--request-id \S+/) });

    relay.staysDown = false;
    expect(await insert()).toMatchObject({ exitCode: 0, stderr: expect.stringContaining('is taken up') });
    expect(await lake.witness.ask('totals', await catalog.loadTable(nameOf('lost')), 'id')).toEqual(ONCE);
  } finally {
    await Promise.all([catalog.close(), relay.stop()]);
    await postgres.stop();
  }
});

test.each([
  ['SIGTERM', 'insert'],
  ['SIGKILL', 'insert'],
  ['SIGTERM', 'merge'],
])('after %s, the same %s takes up the request that finished unseen, and the next is new', async (signal, kind) => {
  const name = `${kind}_${signal}`.toLowerCase();
  await lake.create(name, 'lake.source', { key: 'id' });
  const args = [kind, `ns.${name}`, ...FROM];
  const { command, hold } = await startHeld('after.writeShare', ...args);
  command.kill(signal);
  const [, id] = /Request (\S+) has started/.exec((await command).stderr);
  await hold.release();
  for await (const { workflowId } of lake.client.workflow.list())
    if (workflowId.endsWith(id)) await lake.client.workflow.getHandle(workflowId).result();

  expect(await lake.iceberg(...args)).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining(`${id} was cut off`),
  });
  expect(await lake.snapshots(name)).toHaveLength(1);
  // A merge of the same rows would make no snapshot.
  await lake.sql('INSERT INTO lake.source VALUES (0)');
  await lake.succeed('iceberg', ...args).finally(() => lake.sql('DELETE FROM lake.source WHERE id = 0'));
  expect(await lake.snapshots(name)).toHaveLength(2);
});

test('an overwrite from an empty source warns, prints a command that undoes it, and obeys --require-rows', async () => {
  await lake.create('emptied', 'lake.source');
  await lake.insert('emptied', { from: 'lake.source' });
  const overwrite = ['insert', 'ns.emptied', '--overwrite', '--query', 'SELECT * FROM lake.source WHERE id < 0'];
  expect(await refusal(lake.iceberg(...overwrite, '--require-rows'))).toContain('The source has no rows');
  expect(await totals('emptied')).toEqual(ONCE);

  const { exitCode, stderr } = await lake.iceberg(...overwrite);
  expect([exitCode, stderr]).toEqual([0, expect.stringContaining('deleted 100 rows and added none')]);
  expect(await lake.files('emptied')).toEqual([]);
  const undo = /run: ggflow (.*)/.exec(stderr)[1];
  await execa('sh', ['-c', `"$0" "$1" ${undo}`, process.execPath, built('cli/ggflow.js')], { env: lake.env });
  expect(await totals('emptied')).toEqual(ONCE);
});

// Last, since it restarts the service under the lake's client.
test('each command that "ggflow stop" cut off takes up its own request, whichever restarts the service', async () => {
  for (const name of ['first', 'second', 'detached', 'loaded']) await lake.create(name, 'lake.source');
  await lake.insert('loaded', { from: 'lake.source' });
  const waiting = [
    ['insert', 'ns.first', ...FROM],
    ['insert', 'ns.second', ...FROM],
    ['load', 'ns.loaded', '--into', 'lake.copy', '--worker-timeout', '3'],
  ];
  const detached = ['insert', 'ns.detached', ...FROM];
  const holds = [await lake.hold('before.commitExport'), await lake.hold('before.publishLoad')];
  const commands = waiting.map((args) => lake.iceberg(...args));
  await Promise.all(commands.map(({ stderr }) => new Promise((started) => stderr.once('data', started))));
  await lake.succeed('iceberg', ...detached, '--detach');
  for (const hold of holds) await hold.reached();
  await lake.succeed('stop');
  for (const { exitCode } of await Promise.all(commands)) expect(exitCode).toBe(3);
  for (const hold of holds) await hold.release();

  for (const args of [...waiting, detached])
    expect(await lake.iceberg(...args)).toMatchObject({ exitCode: 0, stderr: expect.stringContaining('is taken up') });
  for (const name of ['first', 'second', 'detached']) expect(await totals(name)).toEqual(ONCE);
  expect(await lake.value('SELECT count(*)::int FROM lake.copy')).toBe(100);
});
