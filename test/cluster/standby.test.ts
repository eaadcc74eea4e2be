import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { stopServer } from '../../lib/greengage/cluster/servers.js';
import { withSession } from '../../lib/postgres/session.js';
import { dataSegments, segmentCount, standbyOf } from '../../lib/topology/model/topology.js';
import { DATADIRS, built, eventually, openRig } from '../support/rig.js';
import { crash, refusal, watchJournal } from '../support/runs.js';

const CHECKSUM = `SELECT count(*) || ' ' || md5(string_agg(id || note, '' ORDER BY id)) FROM (TABLE orders UNION ALL TABLE held) rows`;
/** A folder on each host. Clusters that run side by side may share /tmp. */
const SCRATCH = `/tmp/ggflow-standby-${randomUUID()}`;
let rig;
let coordinator;

/** Runs a command as an operator would on that host. */
const on = (host, ...words) =>
  rig.hosts.run(
    host,
    `export {MASTER,COORDINATOR}_DATA_DIRECTORY=$1 PGPORT=$2 PATH=$PATH:$3 GGFLOW_HOME=$4; shift 4
     mkdir -p "$GGFLOW_HOME" && cd "$GGFLOW_HOME"
     "$@" 2>stderr >stdout || fail "$(tail -qn 3 stdout stderr)"
     cat stdout`,
    [coordinator.datadir, String(coordinator.port), process.env.PATH, SCRATCH, ...words],
  );
const ggflowOn = (host, ...args) => on(host, process.execPath, built('cli/ggflow.js'), ...args);
// Exit code 1 means warnings.
const activate = (host) =>
  on(host, 'bash', '-c', 'gpactivatestandby -a -f -d "$MASTER_DATA_DIRECTORY" >&2 || [ $? = 1 ]');
const askOn = (host, sql) => on(host, 'psql', '-XAtc', sql, 'postgres');

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 20_000);
  await rig.createTable('held', 600);
  [coordinator] = await rig.topology();
  await on('mdw', 'gpinitstandby', '-a', '-s', 'sdw5');
});

afterAll(async () => {
  try {
    await rig.complete('-x', '6', '-H', 'sdw1,sdw2,sdw3', ...DATADIRS);
    await rig.sql('DROP TABLE orders, held');
  } finally {
    await rig.close();
    await rm(SCRATCH, { recursive: true, force: true });
  }
});

test("the standby's host cannot be retired, and a standby that is down stops a run from starting", async () => {
  expect(await refusal(rig.rebalance('-R', 'sdw5'))).toMatch(/sdw5 holds the standby.*gpinitstandby -r/);
  const standby = standbyOf(await rig.topology());
  await stopServer(rig.hosts, standby);
  expect(await refusal(rig.rebalance('-m', 'spread'))).toContain('The standby coordinator on sdw5 is not in sync');
  await on('mdw', 'gpinitstandby', '-n');
  await eventually('the standby streams', async () => (await rig.ggflow('doctor')).exitCode === 0);
});

test('after the coordinator fails in the middle of a shrink, the run resumes on the standby from the ledger', async () => {
  const checksum = await rig.value(CHECKSUM);
  const logged = await watchJournal(rig);
  // As the runbook says: gpinitstandby has not done this.
  for (const { address, datadir } of dataSegments(await rig.topology()))
    await rig.hosts.run(address, 'echo "host all $(id -un) sdw5 trust" >>"$1/pg_hba.conf"; pg_ctl reload -s -D "$1"', [
      datadir,
    ]);
  await withSession(rig.connect(), async (holder) => {
    await holder.execute('BEGIN; LOCK TABLE held IN ROW EXCLUSIVE MODE');
    await rig.complete('-x', '4', '--skip-rebalance', '--lock-timeout', '0.5', '--detach');
    await logged(/Redistributed postgres.public.orders/);
    await crash(rig, coordinator);
  });
  await rig.succeed('stop');
  await rm(rig.stateDir, { recursive: true });

  // gpactivatestandby takes the socket's lock file for a live coordinator.
  await rig.hosts.run('mdw', 'rm "/tmp/.s.PGSQL.$1"{,.lock}', [String(coordinator.port)]);
  await activate('sdw5');
  try {
    // The old coordinator's machine becomes the standby, and stays in sync through the rest of the run.
    await rig.hosts.run('mdw', 'rm -r "$1"', [coordinator.datadir]);
    await on('sdw5', 'gpinitstandby', '-a', '-s', 'mdw');
    expect(JSON.parse(await ggflowOn('sdw5', 'rebalance', '--json', '--log-dir', SCRATCH))).toMatchObject({
      outcome: 'done',
    });
    expect(await rig.hosts.run('sdw5', 'cat "$1/stderr"', [SCRATCH])).toMatch(/Resuming plan/);
    expect(await askOn('sdw5', CHECKSUM)).toBe(checksum);
    await on('sdw5', 'gpcheckcat', 'postgres');
  } finally {
    await ggflowOn('sdw5', 'stop');
    await stopServer(rig.hosts, { ...coordinator, address: 'sdw5' });
    await activate('mdw');
    await rig.hosts.run('sdw5', 'rm -r "$1" "$2"', [coordinator.datadir, SCRATCH]);
  }
  expect([segmentCount(await rig.topology()), await rig.value(CHECKSUM)]).toEqual([4, checksum]);
});

test('an expand keeps the standby in sync', async () => {
  await on('mdw', 'gpinitstandby', '-a', '-s', 'sdw5');
  expect(await rig.complete('-x', '6', '-H', 'sdw1,sdw2,sdw3', ...DATADIRS)).toMatchObject({ outcome: 'done' });
  expect(await rig.sql('SELECT state, sync_state FROM pg_stat_replication')).toEqual([
    { state: 'streaming', sync_state: 'sync' },
  ]);
  await on('mdw', 'gpinitstandby', '-a', '-r');
});
