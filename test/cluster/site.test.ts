// What a production site has that a tidy cluster does not.
import { lookup } from 'node:dns/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openCluster } from '../../lib/greengage/cluster/cluster.js';
import { serverPlatform } from '../../lib/greengage/platform.js';
import { newHostFaults } from '../../lib/greengage/preflight/new-hosts.js';
import { dataSegments } from '../../lib/topology/model/topology.js';
import { currentLayout, expectRunsToPlan } from '../support/checks.js';
import { DATADIRS, openRig } from '../support/rig.js';
import { expectRollsBackTo, refusal } from '../support/runs.js';

const HOSTS = ['sdw1', 'sdw2', 'sdw3'];
const REPLACE = ['-R', 'sdw3', '-A', 'sdw4', ...DATADIRS];
let rig;

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 5000);
});
afterAll(() => rig.sql('DROP TABLE orders').finally(rig.close));

const onEach = (hosts, script) => Promise.all(hosts.map((host) => rig.hosts.run(host, script)));
const ipOf = async (host) => (await lookup(host, 4)).address;

async function configure(settings) {
  for (const [name, value] of Object.entries(settings)) {
    const change = value === undefined ? ['-r', name] : ['-c', name, '-v', value];
    expect(await rig.utility('gpconfig', ...change, '--skipvalidation')).toMatchObject({ exitCode: 0 });
  }
  expect(await rig.utility('gpstop', '-a', '-r', '-M', 'fast')).toMatchObject({ exitCode: 0 });
}

test('a new host that lacks a library, or has another version or locale, is refused', async () => {
  await onEach(['mdw', ...HOSTS], 'cp "$(pg_config --pkglibdir)/plpgsql.so" /data1/primary/site.so');
  await rig.sql(
    `CREATE FUNCTION site() RETURNS language_handler AS '/data1/primary/site', 'plpgsql_call_handler' LANGUAGE c`,
  );
  expect(await refusal(rig.rebalance(...REPLACE))).toMatch(/sdw4 lacks what sdw\d has: library \/data1\/primary\/site/);
  await rig.sql('DROP FUNCTION site()');
  await onEach(['mdw', ...HOSTS], 'rm /data1/primary/site.so');

  // The hosts share one installation, so shell functions stand in for sdw4's own programs.
  const cluster = await openCluster(serverPlatform(), { workDir: rig.folder, log: () => undefined });
  const faultsWith = (functions) => {
    const run = (address, script, args) =>
      rig.hosts.run(address, `${address === 'sdw4' ? functions : ''}\n${script}`, args);
    const at = (host) => ({ host, address: host });
    return newHostFaults({ ...cluster, hosts: { run } }, at('sdw1'), [at('sdw4')]).then(String);
  };
  try {
    expect(await faultsWith('')).toBe('');
    expect(await faultsWith('postgres() { echo 6.1.0; }')).toMatch(/sdw4 has "6.1.0", and sdw1 has ".*Green/);
    expect(await faultsWith('env() { shift; command env LC_ALL=xx_XX "$@"; }')).toMatch(/lacks .*locale en_US/);
    expect(await faultsWith('env() { shift; command env LC_ALL=C "$@"; }')).toMatch(
      /sorts text unlike sdw1 in locale en_US/,
    );
  } finally {
    await cluster.close();
  }
});

test('the plan warns of external tables on a departing host, and of a failover that memory cannot take', async () => {
  await rig.sql(`CREATE EXTERNAL TABLE tied (id int) LOCATION ('gpfdist://sdw3:8081/secret.csv') FORMAT 'csv';
                 CREATE EXTERNAL WEB TABLE run_there (id int) EXECUTE 'echo 1' ON HOST 'sdw3' FORMAT 'csv';
                 CREATE EXTERNAL TABLE free (id int) LOCATION ('gpfdist://sdw1:8081/sdw3') FORMAT 'csv'`);
  const { warnings } = await rig.plan(...REPLACE).finally(() => rig.sql('DROP EXTERNAL TABLE tied, run_there, free'));
  expect(warnings).toContainEqual(expect.stringContaining('leaves: postgres.public.run_there, postgres.public.tied. '));
  expect(warnings.join()).not.toContain('secret');

  // Four primaries at the default limit of 8 GiB.
  const overloaded =
    1024 * Number(await rig.hosts.run('sdw4', `awk '/^MemTotal/ { print $2 }' /proc/meminfo`)) < 32 * 2 ** 30;
  expect(warnings.some((warning) => warning.includes('sdw4 would run 4 primaries, which may take 32 GiB'))).toBe(
    overloaded,
  );
});

test("a host's addresses share its segments under one hostname, and the retired host is trusted no more", async () => {
  const [before, second, retired] = [await currentLayout(rig), await ipOf('sdw4'), await ipOf('sdw3')];
  const rules = async () => {
    const files = (await rig.topology()).map(({ address, datadir }) =>
      rig.hosts.run(address, 'cat "$1/pg_hba.conf"', [datadir]),
    );
    return (await Promise.all(files))
      .join('\n')
      .split('\n')
      .filter((line) => !line.startsWith('#') && line.includes(`${retired}/32`));
  };
  expect(await rules()).not.toEqual([]);
  expect(await refusal(rig.rebalance('-H', `sdw1,sdw2,sdw4=sdw4,twin=${second}`, ...DATADIRS))).toContain(
    'are one machine',
  );
  expect(await refusal(rig.rebalance('-A', await ipOf('sdw1'), ...DATADIRS))).toContain('already has segments on sdw1');

  const plan = await expectRunsToPlan(rig, ['orders'], ['-R', 'sdw3', '-A', `sdw4,${second}`, ...DATADIRS]);
  const there = dataSegments(await rig.topology()).filter(({ host }) => !HOSTS.includes(host));
  expect(there.map(({ host, address }) => `${host} ${address}`).sort()).toEqual(
    [second, second, 'sdw4', 'sdw4'].map((address) => `sdw4 ${address}`),
  );
  expect(plan.accessChanges).toContainEqual(expect.stringMatching(/^Trust the cluster's owner from sdw4, on content/));
  expect(plan.accessChanges).toContainEqual(
    expect.stringMatching(`^At the end, remove "host .* ${retired}/32 trust" from dbid`),
  );
  expect(await rules()).toEqual([]);
  await expectRollsBackTo(rig, before);
});

test('WAL archiving must work from a new host, and an expand warns of reused archive paths', async () => {
  await onEach(['mdw', ...HOSTS], 'mkdir -p /data1/mirror/archive');
  await configure({ archive_mode: 'on', archive_command: `'cp %p /data1/mirror/archive/%c-%f # hunter2'` });
  try {
    const answer = await refusal(rig.rebalance(...REPLACE));
    expect(answer).toMatch(/archive_command fails on sdw4 for content \d.*exit code 1/);
    expect(answer + (await rig.journal())).not.toContain('hunter2');
    expect((await rig.plan('-x', '8')).warnings).toContainEqual(expect.stringMatching(/content 6, 7 before a shrink/));

    await onEach(['sdw4'], 'mkdir /data1/mirror/archive');
    expect(await rig.rebalance(...REPLACE, '--duration', '0:0:1')).toMatchObject({ exitCode: 3 });
    expect(await rig.hosts.run('sdw4', 'ls /data1/mirror/archive')).toMatch(/^\d-ggflow-probe-/);
    await rig.complete('--rollback');
  } finally {
    await configure({ archive_mode: undefined, archive_command: undefined });
    await onEach(['mdw', ...HOSTS, 'sdw4'], 'rm -rf /data1/mirror/archive');
  }
});
