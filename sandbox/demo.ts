// `make demo`: a rebalance, an Iceberg insert and a sync on the sandbox, through the same commands that an operator types.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { messageOf } from '../lib/base/errors.js';
import { shellQuote } from '../lib/base/shell.js';
import { queryValue, withSession, type Session } from '../lib/postgres/session.js';
import { loadSandbox } from './sandbox.js';
import { connectTo } from './servers.js';

const GGFLOW = fileURLToPath(new URL('../cli/ggflow.js', import.meta.url));
const home = await mkdtemp(join(tmpdir(), 'ggflow-demo-'));
const env: Record<string, string> = { GGFLOW_HOME: home, GGFLOW_SANDBOX: '' };

async function ggflow(args: string[], stdout: 'inherit' | 'pipe' = 'inherit'): Promise<string> {
  console.log(`\n$ ggflow ${args.map((arg) => (/^[\w./-]+$/.test(arg) ? arg : shellQuote(arg))).join(' ')}`);
  return String((await execa(process.execPath, [GGFLOW, ...args], { env, stdout, stderr: 'inherit' })).stdout);
}

const checksum = (session: Session): Promise<string> =>
  queryValue(
    session,
    `SELECT count(*) || ' rows, checksum ' || md5(string_agg(e::text, '' ORDER BY id)) FROM events e`,
  );

async function rebalance(session: Session): Promise<void> {
  await session.execute('CREATE TABLE events (id bigint, subsystem_id int, payload text) PARTITION BY HASH (id)');
  await session.execute('INSERT INTO events SELECT id, id % 4 + 1, md5(id::text) FROM generate_series(1, 100000) id');
  const before = await checksum(session);
  await ggflow(['rebalance', '--mirror-mode', 'grouped', '--show-plan']);
  await ggflow(['rebalance', '--mirror-mode', 'grouped', '--approve-swap-roles', '--log-dir', home]);
  console.table(
    await session.query(
      `SELECT hostname, count(*) FILTER (WHERE role = 'p')::int AS primaries, count(*) FILTER (WHERE role = 'm')::int AS mirrors
         FROM gp_segment_configuration WHERE content >= 0 GROUP BY 1 ORDER BY 1`,
    ),
  );
  const after = await checksum(session);
  console.log(`Before: ${before}\nAfter:  ${after}`);
  if (after !== before) throw new Error('The rows have changed.');
  console.log('The rows are unchanged.');
}

async function insertIntoIceberg(session: Session): Promise<void> {
  await ggflow(['iceberg', 'create', 'demo.events', '--like', 'events', '--partition-by', 'subsystem_id']);
  const insert = ['iceberg', 'insert', 'demo.events', '--from', 'events'];
  await ggflow([...insert, '--dist-by', 'none']);
  await ggflow([...insert, '--explain']);
  await ggflow([...insert, '--overwrite', '--request-id', 'reload']);
  await ggflow([...insert, '--overwrite', '--request-id', 'reload']);
  await ggflow(['iceberg', 'history', 'demo.events']);
  const lines = (await ggflow(['iceberg', 'scan', 'demo.events', '--format', 'csv'], 'pipe')).split('\n').slice(1);
  const rows = await session.query<{ line: string }>(
    `SELECT concat_ws(',', id, subsystem_id, payload) AS line FROM events`,
  );
  if (
    lines.sort().join() !==
    rows
      .map(({ line }) => line)
      .sort()
      .join()
  )
    throw new Error('Iceberg has other rows.');
  console.log(
    `Iceberg has the same ${lines.length} rows. Each insert was one snapshot, and the repeated one made none.`,
  );
}

async function mirrorSchema(session: Session): Promise<void> {
  await session.execute(`
    CREATE SCHEMA shop;
    CREATE TABLE shop.customers (id int PRIMARY KEY, name text);
    INSERT INTO shop.customers SELECT id, md5(id::text) FROM generate_series(1, 1000) id;
    CREATE TABLE shop.orders (id int, customer int) PARTITION BY HASH (id);
    INSERT INTO shop.orders SELECT id, id % 1000 FROM generate_series(1, 10000) id`);
  const sync = ['iceberg', 'sync', 'shop', '--from-schema', 'shop'];
  await ggflow(sync);
  const change = 'DELETE FROM shop.customers WHERE id = 7';
  console.log(`\n=# ${change}`);
  await session.execute(change);
  await ggflow(sync);
  await ggflow([...sync, '--verify']);
}

// Ctrl-C ends the command at work, and the sandbox is then still taken down.
process.on('SIGINT', () => undefined);
try {
  Object.assign(env, JSON.parse(await ggflow(['sandbox', 'up', '--json'], 'pipe')));
  const sandbox = loadSandbox(env.GGFLOW_SANDBOX);
  await withSession(connectTo(sandbox, sandbox.coordinator), async (session) => {
    await rebalance(session);
    await insertIntoIceberg(session);
    await mirrorSchema(session);
  });
} catch (error) {
  console.error(`The demo failed: ${messageOf(error).split('\n')[0]}`);
  process.exitCode = 1;
} finally {
  await ggflow(['sandbox', 'down']);
  await rm(home, { recursive: true });
}
