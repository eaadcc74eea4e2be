// A cluster to run whole commands against: a new sandbox, or under `make test-cluster` the environment's own.
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from '@jest/globals';
import { execa } from 'execa';
import { pollUntil } from '../../lib/base/poll.js';
import { readTopology } from '../../lib/greengage/cluster/catalog.js';
import { serverPlatform } from '../../lib/greengage/platform.js';
import { openSession, queryValue, withSession } from '../../lib/postgres/session.js';
import { layoutOf } from '../../sandbox/layout.js';
import { sandboxPlatform } from '../../sandbox/platform.js';
import { hostRoot, loadSandbox } from '../../sandbox/sandbox.js';
import { requireDisposable } from '../cluster/support/disposable.js';
import { IS_REAL, SERVER } from './server.js';

export { IS_REAL };
export const DATADIRS = ['--target-datadirs', '/data1/primary,/data1/mirror'];
export const built = (path) => fileURLToPath(new URL(`../../dist/${path}`, import.meta.url));

/** `perHost` primaries on each of sdw1, sdw2 and sdw3, with their mirrors on the next host. */
export function grouped(perHost) {
  const count = 3 * perHost;
  const host = (index) => `sdw${(index % 3) + 1}`;
  return layoutOf(
    Array.from({ length: count }, (_, content) => {
      const [index, slot] = [Math.floor(content / perHost), content % perHost];
      return [host(index), content + 2, 6000 + slot, host(index + 1), count + content + 2, 7000 + slot];
    }),
  );
}

export async function eventually(what, check, timeoutMs = 300_000) {
  let value;
  let cause;
  const holds = async () =>
    (value = await Promise.resolve()
      .then(check)
      .catch((error) => void (cause = error)));
  if (await pollUntil(holds, { timeoutMs, intervalMs: 300 })) return value;
  throw new Error(`Timed out waiting until ${what}.`, { cause });
}

export const dump = (topology) =>
  topology
    .map((s) => [s.dbid, s.content, s.role, s.role, 's', 'u', s.host, s.address, s.port, s.datadir].join('|'))
    .join('\n');

/** With `release`, commands are those of that release until `upgrade` is called. See scripts/release.sh. */
export async function openRig(layout = grouped(2), extraEnv = {}, { iceberg = false, release } = {}) {
  let program = built(release ? `../.tools/release-${release}/dist/cli/ggflow.js` : 'cli/ggflow.js');
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-test-'));
  const env = { GGFLOW_HOME: folder, GGFLOW_SANDBOX: '', TEMPORAL_ADDRESS: '', ...extraEnv };
  const children = new Set();
  const ggflow = (...args) => {
    const child = execa(process.execPath, [program, ...args], {
      env,
      reject: false,
      stdin: 'ignore',
      cwd: folder,
    });
    children.add(child);
    return child;
  };
  const succeed = async (...args) => {
    const { exitCode, stdout, stderr } = await ggflow(...args);
    expect(exitCode === 0 ? 0 : `${exitCode}\n${stderr}\n${stdout}`).toBe(0);
    return stdout;
  };

  if (IS_REAL) await requireDisposable();
  else {
    await writeFile(join(folder, 'topology'), dump(layout));
    const services = iceberg ? [] : ['--no-iceberg'];
    Object.assign(env, JSON.parse(await succeed('sandbox', 'up', '--topology', 'topology', '--json', ...services)));
  }
  const sandbox = IS_REAL ? undefined : loadSandbox(env.GGFLOW_SANDBOX);
  const platform = sandbox ? sandboxPlatform(sandbox) : serverPlatform();
  const { hosts, gphome } = platform;
  const dialect = SERVER.dialect ?? platform.dialect('');
  const connect = (options = {}) =>
    openSession({
      database: 'postgres',
      ...(sandbox && { host: env.PGHOST, port: Number(env.PGPORT), user: env.PGUSER }),
      ...options,
    });
  const sql = (text, values) => withSession(connect(), (session) => session.query(text, values));
  const value = (text, values) => withSession(connect(), (session) => queryValue(session, text, values));
  const identity = (await value(`SELECT pg_read_binary_file('global/pg_control', 0, 8)`)).readBigUInt64LE().toString();
  const stateDir = join(sandbox?.folder ?? env.GGFLOW_HOME, 'clusters', identity);
  const address = async () => `127.0.0.1:${JSON.parse(await readFile(join(stateDir, 'ports.json'), 'utf8')).grpc}`;
  const temporal = async (...args) =>
    execa('temporal', [...args, '--address', await address(), '-o', 'json'], {
      reject: false,
      env: { TEMPORAL_ADDRESS: undefined },
    });
  async function queryOnce() {
    const { exitCode, stdout, stderr } = await temporal('workflow', 'query', '-w', 'rebalance', '--name', 'status');
    if (exitCode !== 0) throw new Error(`The status query failed: ${stderr}`);
    return JSON.parse(stdout).queryResult[0];
  }
  const flags = ['--log-dir', join(folder, 'logs'), '--worker-timeout', '6'];

  const rig = {
    folder,
    env,
    hosts,
    dialect,
    sandbox,
    stateDir,
    identity,
    connect,
    sql,
    value,
    ggflow,
    succeed,
    temporal,
    address,
    /** As the manual says: stop the old release's worker, and then use this build. */
    async upgrade() {
      await succeed('stop');
      program = built('cli/ggflow.js');
    },
    /** Returns the command while it runs. */
    rebalance: (...args) => ggflow('rebalance', ...flags, ...args),
    /** Runs to the end, with swaps approved, and returns the result. */
    complete: async (...args) =>
      JSON.parse(await succeed('rebalance', ...flags, '--approve-swap-roles', '--json', ...args)),
    plan: async (...args) => JSON.parse(await succeed('rebalance', '--show-plan', '--json', ...args)),
    status: async () => JSON.parse(await succeed('status', '--json')),
    /** The workflow's own status, read with nothing but Temporal's CLI. Temporal refuses a query while it retries a workflow task. */
    query: () => eventually('the status query is answered', queryOnce, 30_000),
    signal: (name, input) =>
      temporal(
        'workflow',
        'signal',
        '-w',
        'rebalance',
        '--name',
        name,
        ...(input === undefined ? [] : ['--input', JSON.stringify(input)]),
      ),
    untilPhase: (phase) =>
      eventually(`the run is ${phase}`, () => rig.query().then((status) => status.phase === phase && status)),
    topology: () => withSession(connect(), readTopology),
    journal: () => readFile(join(stateDir, 'journal.log'), 'utf8').catch(() => ''),
    pidOf: async (name) => Number((await readFile(join(stateDir, `${name}.pid`), 'utf8')).split('\n')[0]),
    utility: (name, ...args) => execa(join(gphome, 'bin', name), args, { env, reject: false, all: true, cwd: folder }),
    /** Where a sandbox host's path lies on this machine. */
    pathOn: (host, path) => join(hostRoot(sandbox, host), path),
    connectSegment: ({ address, port }) =>
      connect({ host: hosts.resolve(address), port, options: dialect.utilityMode }),
    tableSql: (name, storage = '') =>
      `CREATE TABLE ${name} (id bigint, note text) ${storage} ${IS_REAL ? 'DISTRIBUTED BY' : 'PARTITION BY HASH'} (id)`,
    async createTable(name, rows, storage) {
      await sql(`DROP TABLE IF EXISTS ${name}; ${rig.tableSql(name, storage)}`);
      await sql(`INSERT INTO ${name} SELECT id, md5(id::text) FROM generate_series(1, ${rows}) id`);
    },
    checksum: (name) => value(`SELECT count(*) || ' ' || md5(string_agg(id || note, '' ORDER BY id)) FROM ${name}`),
    async close() {
      for (const child of children) child.kill('SIGKILL');
      if (process.env.GGFLOW_TEST_LOGS)
        await execa('cp', ['-r', stateDir, process.env.GGFLOW_TEST_LOGS], { reject: false });
      await (IS_REAL ? ggflow('stop') : ggflow('sandbox', 'down'));
      await rm(folder, { recursive: true });
    },
  };
  return rig;
}
