// Follows the guides that need a real cluster.
import { hostname } from 'node:os';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { queryValue, withSession } from '../../lib/postgres/session.js';
import { openTerminal } from '../support/guides.js';
import { eventually, openRig } from '../support/rig.js';
import { SERVER, testIf } from '../support/server.js';

const TABLES = `
  CREATE TABLE customers (id int, name text) DISTRIBUTED BY (id);
  INSERT INTO customers SELECT i, 'customer ' || i FROM generate_series(1, 10000) i;
  CREATE TABLE sales (id int, day date, customer int, amount numeric(9, 2)) WITH (appendonly = true) DISTRIBUTED BY (id)
    PARTITION BY RANGE (day) (START (date '2026-01-01') END (date '2026-07-01') EVERY (interval '1 month'));
  INSERT INTO sales SELECT i, date '2026-01-01' + i % 181, i % 10000 + 1, i % 500 FROM generate_series(1, 181000) i`;
let rig, terminal, totals;

const connect = () => rig.connect({ database: 'dw' });
const totalsOf = (table) =>
  withSession(connect(), (session) => queryValue(session, `SELECT ARRAY[count(*), sum(amount)]::int[] FROM ${table}`));
const segments = () => rig.value(`SELECT max(content) + 1 FROM gp_segment_configuration`);

async function followWithGateway(guide, table) {
  const listening = () => eventually('the gateway listens', () => terminal.run('grep Listening gateway.log'));
  try {
    await terminal.follow(guide, (command) => command.startsWith('ggflow gateway') && listening());
    return await totalsOf(table);
  } finally {
    await terminal.type('kill $!; wait; rm gateway.log');
  }
}

beforeAll(async () => {
  rig = await openRig();
  await rig.sql('CREATE DATABASE dw');
  await withSession(connect(), (session) => session.execute(TABLES));
  totals = await totalsOf('sales');
  terminal = await openTerminal(rig.folder, {
    ...rig.env,
    PGDATABASE: 'dw',
    GGFLOW_CATALOG: `${rig.folder}/warehouse`,
  });
});
afterAll(async () => {
  await terminal.close();
  await rig.ggflow('stop');
  await rig.sql('DROP DATABASE dw');
  await rig.sql('DROP SCHEMA IF EXISTS ggflow CASCADE').finally(rig.close);
});

test('a busy warehouse is shrunk', async () => {
  const idle = await rig.connect({ database: 'dw', application_name: 'psql' });
  await idle.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM sales');
  // A plan lists a transaction once it is some seconds old.
  await eventually('the session is in the way', async () =>
    (await rig.succeed('rebalance', '--show-plan', '-x', '4')).includes('IN THE WAY'),
  );
  await terminal.follow('shrink', async (command) => {
    if (!command.includes('--detach')) return;
    await eventually('only that session holds the run up', async () =>
      /has held up dw.public.customers[^]*In transit: dw.public.customers, dw.public.sales\n/.test(
        await rig.succeed('status'),
      ),
    );
  });
  await idle.close();
  expect([await segments(), await totalsOf('sales')]).toEqual([4, totals]);
});

test('it is expanded again', async () => {
  await terminal.follow('expand');
  expect([await segments(), await totalsOf('sales')]).toEqual([6, totals]);
});

const isMdw = hostname() === 'mdw';
const onMdw = testIf(isMdw, 'the guide calls the coordinator mdw');
const onMdwOf6 = testIf(isMdw && SERVER.isVersion6, 'the guide shows version 6, on a coordinator named mdw');

onMdwOf6('cold data is offloaded and recalled', async () => {
  expect(await followWithGateway('offload-cold-data', 'sales')).toEqual(totals);
});

onMdw('the lake is read and corrected from SQL', async () => {
  expect(await followWithGateway('query-the-lake', 'lake_sales')).toEqual([totals[0], totals[1] + 1000]);
});
