// The guard that stands before every deletion, run by a real shell in a scratch folder that stands for a host's root.
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { shellQuote } from '../../../lib/base/shell.js';
import { removeOldCopy } from '../../../lib/greengage/cluster/directories.js';
import { runScript } from '../../../lib/greengage/cluster/hosts.js';
import { layoutOf } from '../../../sandbox/layout.js';

// The mirror of content 0, dbid 4, has moved from sdw2 to sdw3.
const TOPOLOGY = layoutOf([
  ['sdw1', 2, 6000, 'sdw3', 4, 7000],
  ['sdw2', 3, 6000, 'sdw1', 5, 7000],
]);
let root;

beforeEach(async () => void (root = await mkdtemp(join(tmpdir(), 'ggflow-guard-'))));
afterEach(() => rm(root, { recursive: true }));

async function put(path, text = '') {
  await mkdir(dirname(join(root, path)), { recursive: true });
  await writeFile(join(root, path), text);
}

async function segmentAt(datadir, dbid = 4, content = 0) {
  await put(`${datadir}/internal.auto.conf`, `gp_dbid=${dbid}\n`);
  await put(`${datadir}/postgresql.conf`, `gp_contentid=${content}\n`);
  await put(`${datadir}/base/1/1259`, 'rows');
}

function remove(datadir, topology = TOPOLOGY) {
  const shell = { command: ['bash', '-s'], preamble: `ROOT=${shellQuote(root)}`, options: { cwd: root } };
  const cluster = { hosts: { run: (...call) => runScript(shell, ...call) }, guard: async () => undefined };
  return removeOldCopy(cluster, topology, { host: 'sdw2', address: 'sdw2', port: 7000, datadir, dbid: 4, content: 0 });
}

const listing = async () => (await readdir(root, { recursive: true })).sort();

async function expectRefused(datadir, reason, topology) {
  const before = await listing();
  expect((await remove(datadir, topology)).refused).toContain(reason);
  expect(await listing()).toEqual(before);
}

test.each(['/data/old', '/data/two words', `/data/it's "quoted"`, '/data/$(touch made); *', '/data/-rf'])(
  'the old copy %s is deleted, and nothing beside it',
  async (datadir) => {
    await segmentAt(datadir);
    await put('/data/two');
    expect(await remove(datadir)).toEqual({});
    expect(await listing()).toEqual(['data', 'data/two']);
    expect(await remove(datadir)).toEqual({});
  },
);

test.each(['/', '//', '/data/..'])('the root directory, written %s, is refused', async (path) => {
  await segmentAt('/');
  await expectRefused(path, 'root directory');
});

test('a relative path is refused', () => expectRefused('data/old', 'not absolute'));

test.each(['/data/link', '/data/link/'])('the symbolic link %s is refused', async (path) => {
  await segmentAt('/data/real');
  await symlink('real', join(root, 'data/link'));
  await expectRefused(path, 'symbolic link');
});

test.each(['/data1/primary/gpseg1', '/data1/primary', '/data1/primary/gpseg1/inner', '/alias/gpseg1'])(
  "%s is refused, since it is, holds or lies in a live segment's directory",
  async (path) => {
    await mkdir(join(root, 'data1/primary/gpseg1'), { recursive: true });
    await symlink('data1/primary', join(root, 'alias'));
    await segmentAt(path);
    await expectRefused(path, 'a segment in the catalog uses it');
  },
);

test('a directory whose files name another segment, or none, is refused', async () => {
  await segmentAt('/other-dbid', 41);
  await segmentAt('/other-content', 4, 1);
  await put('/home/thesis.txt');
  await expectRefused('/other-dbid', 'do not identify it as dbid 4');
  await expectRefused('/other-content', 'content 1');
  await expectRefused('/home', 'do not identify it');
});

test.each([{ status: 'd' }, { mode: 'n' }])('nothing is deleted while the replacement has %o', async (fault) => {
  await segmentAt('/data/old');
  const ailing = TOPOLOGY.map((row) => (row.dbid === 4 ? { ...row, ...fault } : row));
  await expectRefused('/data/old', 'not up and in sync', ailing);
});

test("its tablespaces go with it, other segments' stay, and backups and logs are kept", async () => {
  await segmentAt('/data/old');
  for (const path of ['/space/4/rows', '/space/3/rows', '/data/old/backups/dump', '/data/old/pg_log/a.csv'])
    await put(path, path);
  await mkdir(join(root, 'data/old/pg_tblspc'));
  await symlink(join(root, 'space/4'), join(root, 'data/old/pg_tblspc/16384'));
  await symlink(join(root, 'space/3'), join(root, 'data/old/pg_tblspc/16385'));
  const { kept } = await remove('/data/old');
  expect(['/data/old', '/space/4', '/space/3/rows'].map((path) => existsSync(join(root, path)))).toEqual([
    false,
    false,
    true,
  ]);
  expect(await readFile(join(root, kept, 'backups/dump'), 'utf8')).toBe('/data/old/backups/dump');
  expect(await readdir(join(root, kept, 'pg_log'))).toEqual(['a.csv']);
});
