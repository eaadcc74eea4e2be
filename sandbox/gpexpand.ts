// A stand-in for gpexpand's set-up phase and its rollback, with the real one's flags, input and status file.
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { program } from 'commander';
import { messageOf } from '../lib/base/errors.js';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import { inTransaction, queryValue } from '../lib/postgres/session.js';
import { actingPairs } from '../lib/topology/model/acting-pairs.js';
import type { Role, Segment } from '../lib/topology/model/topology.js';
import { sandboxHosts } from './platform.js';
import { environmentOf, loadSandbox } from './sandbox.js';
import { buildMirror, connectTo, createPrimary, insertSegments } from './servers.js';

const flags = program
  .option('-i <file>')
  .option('-r')
  .option('-s')
  .option('--hba-hostnames')
  .parse()
  .opts<{ i?: string; r?: true }>();
const sandbox = loadSandbox();
const statusFile = join(environmentOf(sandbox).COORDINATOR_DATA_DIRECTORY!, 'gpexpand.status');
const catalog = await connectTo(sandbox, sandbox.coordinator);

const readInput = (file: string): Segment[] =>
  readFileSync(file, 'utf8')
    .trim()
    .split('\n')
    .map((line) => {
      const [host = '', address = '', port, datadir = '', dbid, content, letter] = line.split('|');
      const role = letter as Role;
      return {
        host,
        address,
        port: Number(port),
        datadir,
        dbid: Number(dbid),
        content: Number(content),
        role,
        preferredRole: role,
        mode: 'n',
        status: role === 'p' ? 'u' : 'd',
      };
    });

async function setUp(file: string): Promise<void> {
  if (existsSync(statusFile)) throw new Error('An expansion is unfinished: run gpexpand -r');
  if (await queryValue(catalog, `SELECT to_regnamespace('gpexpand') IS NOT NULL`)) return;
  const segments = readInput(file);
  const highest = Math.max(...(await readTopology(catalog)).map(({ dbid }) => dbid));
  if (segments.some(({ dbid }) => dbid <= highest || dbid > highest + segments.length)) {
    throw new Error('The new dbids must run on without gaps from the highest in use');
  }
  writeFileSync(statusFile, `EXPANSION_PREPARE_STARTED:${resolve(file)}\n`);
  const pairs = [...actingPairs(segments).values()];
  await Promise.all(pairs.map(({ primary }) => createPrimary(sandbox, primary)));
  await inTransaction(catalog, async () => {
    await catalog.execute('SELECT gp_expand_lock_catalog()');
    await insertSegments(catalog, segments);
  });
  await catalog.execute('CREATE SCHEMA gpexpand');
  await Promise.all(
    pairs.flatMap(({ primary, mirror }) => (mirror ? buildMirror(sandbox, primary, mirror, true) : [])),
  );
  rmSync(statusFile);
}

/** Like the real one, it deletes the directories without stopping the servers in them. */
async function rollBack(): Promise<void> {
  const file = readFileSync(statusFile, 'utf8').trim().replace(/^\w+:/, '');
  for (const { address, datadir } of readInput(file))
    await sandboxHosts(sandbox).run(address, 'rm -rf -- "$ROOT$1"', [datadir]);
  rmSync(statusFile);
}

/** As Greengage 7's does. */
async function requireNoRebalance(): Promise<void> {
  if (await queryValue(catalog, `SELECT to_regnamespace('ggrebalance') IS NULL`)) return;
  const latest = `SELECT state FROM ggrebalance.rebalance_status WHERE state_category = 'MAIN' ORDER BY updated DESC LIMIT 1`;
  if ((await queryValue(catalog, latest)) !== 'STATE_EXECUTOR_DONE') throw new Error('A rebalance is in progress');
}

try {
  await requireNoRebalance();
  if (flags.r) await rollBack();
  else await setUp(flags.i ?? '');
} catch (error) {
  console.log(`gpexpand failed: ${messageOf(error)}`);
  process.exitCode = 3;
} finally {
  await catalog.close();
}
