// ggflow as a cluster's owner gets it: installed outside the checkout, not by root, after the server's environment script.
import { cp, mkdir, mkdtemp, readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';

const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
const USER = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
const HAS_SYSTEMD = !(await execa('systemd-analyze', ['--version'], { reject: false })).failed;
// `npm run` exports its own user's folders, which another user cannot write to.
const OF_THIS_USER = /^(npm_(?!config_(registry|cafile|\w*proxy)$)|GGFLOW_(HOME|SANDBOX)$|NODE_OPTIONS$)/;
const UNSET = Object.fromEntries(Object.keys(process.env).flatMap((name) => (OF_THIS_USER.test(name) ? [[name]] : [])));
let home;

const asUser = (script, env) =>
  execa('bash', ['-ec', script], {
    ...USER,
    cwd: home,
    env: { ...UNSET, HOME: home, ...env },
  });

/** Like a real server's, it puts first a PostgreSQL that is too old, libraries that fit nothing else, and a Python. */
async function writeServer(gphome) {
  const files = {
    'greenplum_path.sh': `export GPHOME=${gphome} PATH=${gphome}/bin:$PATH LD_LIBRARY_PATH=${gphome}/lib PYTHONHOME=${gphome}/ext/python`,
    'bin/postgres': '#!/bin/sh\necho "postgres (Greenplum Database) 9.4.26"',
    ...Object.fromEntries(
      ['psql', 'pg_config', 'pg_ctl', 'initdb'].map((name) => [`bin/${name}`, '#!/bin/sh\nexit 1']),
    ),
    ...Object.fromEntries(['pq.so.5', 'zstd.so.1', 'xml2.so.2'].map((name) => [`lib/lib${name}`, ''])),
  };
  for (const [path, text] of Object.entries(files)) {
    await mkdir(dirname(join(gphome, path)), { recursive: true });
    await writeFile(join(gphome, path), text, { mode: 0o755 });
  }
}

beforeAll(async () => {
  home = await mkdtemp(join(tmpdir(), 'ggflow-install-'));
  const { stdout } = await execa('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
    cwd: CHECKOUT,
  });
  const { stdout: deleted } = await execa('git', ['ls-files', '-z', '--deleted'], { cwd: CHECKOUT });
  for (const path of stdout.split('\0').filter((each) => !deleted.split('\0').includes(each)))
    await cp(join(CHECKOUT, path), join(home, 'source', path));
  await writeServer(join(home, 'server'));
  if (USER.uid) await execa('chown', ['-R', `${USER.uid}:${USER.gid}`, home]);
  await asUser(
    'cd source; git init -q; git add -A; git -c user.name=tester -c user.email=tester@example.com commit -qm Source',
  );
});

afterAll(() => rm(home, { recursive: true, force: true }));

async function expectWorking(bin) {
  const prelude = `source server/greenplum_path.sh; PATH=${bin}:$PATH`;
  await asUser(`${prelude}; ggflow tools`);
  const layout = [0, 1, 2, 3].map((at) => `${at + 2}|${at}|p|p|n|u|sdw1|sdw1|${6000 + at}|/data1/primary/gpseg${at}`);
  await writeFile(join(home, 'layout'), layout.join('\n'));
  const up = await asUser(`${prelude}; ggflow sandbox up --topology layout`);
  const inSandbox = async (script) => (await asUser(`${prelude}\n${up.stdout}\n${script}`)).stdout;
  const sql = (text) => inSandbox(`source $GPHOME/greengage_path.sh; unset LD_LIBRARY_PATH; psql -XAtc "${text}"`);
  try {
    await sql('CREATE TABLE t (id int, note text) PARTITION BY HASH (id)');
    await sql("INSERT INTO t SELECT i, 'note ' || i FROM generate_series(1, 1000) i");
    await inSandbox('ggrebalance --target-segment-count 3 --skip-rebalance --log-dir .');
    expect(await sql('SELECT count(*) FROM gp_segment_configuration WHERE content >= 0')).toBe('3');
    await inSandbox('ggflow iceberg create ns.t --like t; ggflow iceberg insert ns.t --from t');
    const scanned = await inSandbox('ggflow iceberg scan ns.t --format csv | tail -n +2 | sort -n');
    expect(scanned).toBe(Array.from({ length: 1000 }, (_, at) => `${at + 1},note ${at + 1}`).join('\n'));
  } finally {
    await inSandbox('ggflow sandbox down');
  }
}

test('the tarball of npm pack, installed globally, rebalances and inserts', async () => {
  await execa('npm', ['pack', '--pack-destination', home], { cwd: CHECKOUT });
  await asUser('npm install --global --prefix tarball ./ggflow-*.tgz');
  await expectWorking(join(home, 'tarball/bin'));
});

test('an install from a git URL rebalances and inserts', async () => {
  await asUser(`mkdir cloned; npm install --prefix cloned git+file://${home}/source`);
  await expectWorking(join(home, 'cloned/node_modules/.bin'));
});

(HAS_SYSTEMD ? test : test.skip)('systemd accepts the units that are shipped', async () => {
  const folder = join(home, 'tarball/lib/node_modules/ggflow/systemd');
  const units = (await readdir(folder)).filter((name) => name.endsWith('.service'));
  expect(units).toEqual(['ggflow-gateway.service', 'ggflow-worker.service']);
  const { all } = await execa('systemd-analyze', ['verify', ...units.map((name) => join(folder, name))], { all: true });
  expect(all).not.toContain('ggflow-');
});

test("the worker's unit starts ggflow in the server's environment, with its flags", async () => {
  const unit = await readFile(join(CHECKOUT, 'systemd/ggflow-worker.service'), 'utf8');
  const command = /^ExecStart=(.*)/m.exec(unit)[1].replaceAll('$$', '$');
  await writeFile(join(home, 'server/bin/ggflow'), '#!/bin/sh\necho "$PYTHONHOME $# $*"', { mode: 0o755 });
  const { stdout } = await asUser(command, { GPHOME: join(home, 'server'), GGFLOW_WORKER_FLAGS: '--queue ggflow' });
  expect(stdout).toBe(`${home}/server/ext/python 3 worker --queue ggflow`);
});
