// Follows the guides on the sandbox that the first of them starts.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { hostRoot, loadSandbox } from '../../../sandbox/sandbox.js';
import { openTerminal } from '../../support/guides.js';
import { eventually } from '../../support/rig.js';

let folder, terminal;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'ggflow-guides-'));
  terminal = await openTerminal(folder, {
    HOME: folder,
    GGFLOW_HOME: folder,
    GGFLOW_SANDBOX: '',
    TEMPORAL_ADDRESS: '',
  });
});
afterAll(async () => {
  await terminal.type('ggflow sandbox down');
  await terminal.close();
  await rm(folder, { recursive: true });
});

const value = (query) => terminal.run(`psql -Atc "${query}"`);
const rowsOf = (table) => terminal.run(`ggflow iceberg scan ${table} --format jsonl | wc -l`);

test('a first rehearsal evens out the hosts', async () => {
  await terminal.follow('first-rehearsal');
  const perHost = `SELECT DISTINCT count(*) FROM gp_segment_configuration WHERE content >= 0 GROUP BY hostname, role`;
  expect([await value(perHost), await value('SELECT count(*) FROM t')]).toEqual(['3', '100000']);
});

test('a host is replaced, though the run parks on the way', async () => {
  const sandbox = loadSandbox(await terminal.run('echo "$GGFLOW_SANDBOX"'));
  const disk = join(hostRoot(sandbox, 'sdw4'), 'data1');
  const target = `${disk}/primary/gpseg0`;
  await terminal.follow('replace-a-host', async (command, printed) => {
    if (command.startsWith('ggrebalance --plan'))
      await terminal.run(`mkdir -p ${target} && touch ${target}/old.dump && chown -R --reference ${disk} ${disk}`);
    if (printed !== 'Round 1 is approved.') return;
    expect(await terminal.type('ggrebalance --quiet')).toMatchObject({ exitCode: 3 });
    await terminal.follow('parked-run', (each) => each === 'ggflow status' && terminal.run(`rm ${target}/old.dump`));
    await eventually('the run goes on', async () => !(await terminal.run('ggflow status')).includes('is parked'));
  });
  const hosts = `SELECT string_agg(DISTINCT hostname, ' ') FROM gp_segment_configuration WHERE content >= 0`;
  expect([await value(hosts), await value('SELECT count(*) FROM t')]).toEqual(['sdw2 sdw3 sdw4', '100000']);
});

test('a schema is mirrored', async () => {
  await terminal.follow('mirror-a-schema');
  await terminal.run('ggflow schedule delete sync-shop && ggflow schedule delete maintain-shop');
  expect([await rowsOf('shop.customers'), await rowsOf('shop.orders')]).toEqual(['999', '30000']);
});

test("a scheduler's task is done once", async () => {
  await terminal.follow('airflow-and-dbt');
  expect(await rowsOf('sales.daily')).toBe('1000');
});
