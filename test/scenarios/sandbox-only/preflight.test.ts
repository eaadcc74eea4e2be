import { once } from 'node:events';
import { mkdir, readFile, rm, truncate, utimes, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { withSession } from '../../../lib/postgres/session.js';
import { heal } from '../../chaos/operator.js';
import { currentLayout } from '../../support/checks.js';
import { writePlan } from '../../support/plans.js';
import { eventually, grouped, openRig } from '../../support/rig.js';
import { crash, pairOf, refusal } from '../../support/runs.js';

let rig;
let plan;
let original;
const refused = () => refusal(rig.rebalance('--plan', plan.file, '--quiet'));

beforeAll(async () => {
  rig = await openRig(grouped(1));
  plan = await writePlan(rig, { move: { 0: 'sdw4' } });
  original = await currentLayout(rig);
});

afterEach(async () => {
  expect(await currentLayout(rig)).toEqual(original);
  expect(await rig.sql(`SELECT 1 FROM pg_namespace WHERE nspname = 'ggrebalance'`)).toEqual([]);
});

afterAll(() => rig.close());

test('a taken port, a directory in use and too little disk are refused together', async () => {
  const { to } = plan.moves[0];
  const { primary } = await pairOf(rig, 0);
  const ballast = join(rig.pathOn(primary.host, primary.datadir), 'ballast');
  const squatter = createServer().listen(to.port, rig.hosts.resolve(to.address));
  await once(squatter, 'listening');
  await rig.hosts.run(to.address, 'mkdir -p "$ROOT$1/mine"', [to.datadir]);
  await writeFile(ballast, '');
  await truncate(ballast, 8e12);
  const answer = await refused().finally(() => Promise.all([squatter.close(), rm(ballast)]));
  await rm(rig.pathOn(to.host, to.datadir), { recursive: true });
  expect(answer).toContain(`Port ${to.port} on sdw4 is taken. Free it`);
  expect(answer).toContain(`sdw4:${to.datadir} is not empty. Move its contents away`);
  expect(answer).toMatch(/sdw4:\S* has too little disk: .* free, and the plan needs [\d.]+ TB/);
});

test('an unreachable host is refused', async () => {
  await writeFile(rig.pathOn('sdw4', 'down'), '');
  expect(await refused().finally(() => rm(rig.pathOn('sdw4', 'down')))).toMatch(/Cannot reach sdw4.*needs ssh/);
});

test('other utilities at work are refused, and doctor names them', async () => {
  const lock = join(rig.env.COORDINATOR_DATA_DIRECTORY, 'gprecoverseg.lock');
  expect(await rig.succeed('doctor')).not.toContain('FAIL');
  await mkdir(lock);
  const utility = execa('bash', ['-c', 'read -r', 'gprecoverseg'], { reject: false });
  await writeFile(join(lock, 'PID'), String(utility.pid));
  await rig.sql('CREATE SCHEMA gpexpand');
  await withSession(rig.connect({ application_name: 'gpbackup_20300101' }), async () => {
    const [answer, doctor] = [await refused(), await rig.ggflow('doctor')];
    for (const text of [answer, doctor.stdout]) expect(text).toMatch(/gpexpand is unfinished[^]*gpbackup is at work/);
    expect(answer).toContain(`gprecoverseg is at work (pid ${utility.pid})`);
    expect(doctor.exitCode).toBe(1);
  }).finally(() => utility.kill());
  await rm(lock, { recursive: true });
  await rig.sql('DROP SCHEMA gpexpand');
});

test.each(['ggrebalance', 'gpexpand', 'gpshrink', 'gpresize'])(
  'a live %s.pid is refused, and a stale one is not',
  async (name) => {
    const file = join(rig.env.COORDINATOR_DATA_DIRECTORY, `${name}.pid`);
    await writeFile(file, `${process.pid}\n`);
    expect((await rig.ggflow('doctor')).stdout).toContain(`${name} is at work (pid ${process.pid})`);
    if (name === 'gpshrink') {
      expect(await refused()).toContain('gpshrink is at work');
      await utimes(file, new Date(0), new Date(0));
      expect(await rig.succeed('doctor')).not.toContain('FAIL');
    }
    await rm(file);
  },
);

test("a ledger left by upstream's tool is refused and kept", async () => {
  await rig.sql('CREATE SCHEMA ggrebalance; CREATE TABLE ggrebalance.rebalance_status (state text)');
  expect(await refused()).toContain('ggrebalance');
  await rig.sql('DROP TABLE ggrebalance.rebalance_status; DROP SCHEMA ggrebalance');
});

test('a plan or a workflow input for another cluster is refused', async () => {
  const text = await readFile(plan.file, 'utf8');
  await writeFile(join(rig.folder, 'foreign.json'), text.replace(rig.identity, '42'));
  expect(await refusal(rig.rebalance('--plan', 'foreign.json'))).toContain('The plan is for cluster 42');
  const execute = (input) =>
    rig.temporal('workflow', 'execute', '--type', 'rebalance', '-w', 'typed', '-t', 'ggflow', '--input', input);
  expect((await execute('{"cluster": "42"}')).stdout).toContain('This run is for cluster 42');
  expect((await execute('{"mirrorMod": "spread"}')).stdout).toContain('Unrecognized key');
});

test('segments that are down or out of their role are refused, with the remedy', async () => {
  const { primary } = await pairOf(rig, 1);
  await crash(rig, primary);
  await eventually('it has failed over', async () => {
    await rig.sql('SELECT gp_request_fts_probe_scan()');
    return (await rig.topology()).some(({ status }) => status === 'd');
  });
  expect(await refused()).toMatch(/Down: dbid 3 \(content 1\)\. Run gprecoverseg\.[^]*preferred role.*gprecoverseg -r/);
  await heal(rig);
});

test('a saved plan is refused once the cluster has changed, showing how', async () => {
  const edit = (path) => rig.sql(`UPDATE gp_segment_configuration SET datadir = '${path}' WHERE dbid = 7`);
  await edit('/data1/elsewhere');
  const answer = await refused().finally(() => edit('/data1/mirror/gpseg2'));
  expect(answer).toMatch(/changed since the plan was made.*dbid 7 \(content 2\) is at \S+elsewhere/);
});
