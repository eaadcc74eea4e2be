import { readFile, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { pairsOf } from '../../../lib/topology/model/layout.js';
import {
  currentLayout,
  expectBalanced,
  expectCatalogClean,
  expectRunsToPlan,
  expectWhole,
} from '../../support/checks.js';
import { startWriter } from '../../support/clients.js';
import { writePlan } from '../../support/plans.js';
import { IS_REAL, openRig } from '../../support/rig.js';

const HOSTS = ['sdw1', 'sdw2', 'sdw3'];
const SPACE = '/data1/mirror/space';
// The sandbox has no tablespaces.
const TABLES = IS_REAL ? ['orders', 'spaced'] : ['orders'];
let rig;

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 20_000);
  if (!IS_REAL) return;
  for (const host of ['mdw', ...HOSTS]) await rig.hosts.run(host, 'mkdir -p "$1"', [SPACE]);
  await rig.sql(`CREATE TABLESPACE space LOCATION '${SPACE}'`);
  await rig.createTable('spaced', 20_000, 'TABLESPACE space');
});

afterAll(async () => {
  try {
    await rig.sql(`DROP TABLE ${TABLES}`);
    if (IS_REAL) await rig.sql('DROP TABLESPACE space');
  } finally {
    await rig.close();
  }
});

/** Each host has the tablespace folders of its own segments, and of no other. */
async function expectTablespacesFollowed() {
  if (!IS_REAL) return;
  const topology = await rig.topology();
  for (const host of HOSTS) {
    const folders = (await rig.hosts.run(host, 'ls "$1"', [SPACE])).split('\n');
    expect(folders.sort()).toEqual(
      topology
        .filter((row) => row.host === host)
        .map(({ dbid }) => String(dbid))
        .sort(),
    );
  }
}

test('a cluster that is in shape is left alone', async () => {
  const before = await currentLayout(rig);
  expect(await rig.complete()).toMatchObject({ outcome: 'unchanged' });
  expect(await currentLayout(rig)).toEqual(before);
});

test('grouped becomes spread under writes, and backups in old directories are kept', async () => {
  for (const { mirror } of pairsOf(await rig.topology())) {
    await rig.hosts.run(mirror.address, 'mkdir -p "$ROOT$1/backups"; echo precious >"$ROOT$1/backups/dump"', [
      mirror.datadir,
    ]);
  }
  const writer = await startWriter(rig);
  const plan = await expectRunsToPlan(
    rig,
    TABLES,
    ['--mirror-mode', 'spread', '--keep-roles'],
    '--move-method',
    'gprecoverseg',
  ).finally(writer.stop);
  console.log('A client during the moves:', await writer.verify());
  await expectBalanced(rig, HOSTS, 'spread');
  await expectTablespacesFollowed();

  const [name] = await readdir(join(rig.folder, 'logs'));
  const log = await readFile(join(rig.folder, 'logs', name), 'utf8');
  expect(name).toMatch(/^ggrebalance_\d{8}\.log$/);
  for (const line of log.trimEnd().split('\n'))
    expect(line).toMatch(/^\d{8}:\d\d:\d\d:\d\d:\d{6,} ggrebalance:[\w-]+:[\w-]+-\[(INFO|WARNING)\]:-/);
  expect(plan.moves).toHaveLength(3);
  for (const { from, content } of plan.moves) {
    const kept = new RegExp(`backups of ${from.host}:${from.datadir} are kept in ${from.host}:(\\S+)\\.`).exec(log)[1];
    expect(await rig.hosts.run(from.address, 'cat "$ROOT$1/backups/dump"', [kept])).toBe('precious');
    expect(log).toMatch(new RegExp(`Content ${content} was unmirrored for [\\d.]+ s`));
  }
});

test('spread becomes grouped again by staged moves, under writes', async () => {
  const writer = await startWriter(rig);
  await expectRunsToPlan(rig, TABLES, ['--mirror-mode', 'grouped', '--keep-roles'], '--move-method', 'staged').finally(
    writer.stop,
  );
  console.log('A client during the staged moves:', await writer.verify());
  await expectBalanced(rig, HOSTS, 'grouped');
  await expectTablespacesFollowed();
});

test("a skewed cluster is evened out, moving a primary, with only Temporal's CLI and plain JSON", async () => {
  const before = await Promise.all(TABLES.map(rig.checksum));
  await rig.complete('--plan', (await writePlan(rig, { swap: [0] })).file);
  await expectWhole(rig);
  const primaries = (layout) => layout.map(({ primary }) => primary);
  const skewed = primaries(await currentLayout(rig));

  const input = { mirrorMode: 'grouped', keepRoles: true, logDir: rig.folder };
  await rig.temporal(
    'workflow',
    'start',
    '--type',
    'rebalance',
    '-w',
    'rebalance',
    '-t',
    'ggflow',
    '--input',
    JSON.stringify(input),
  );
  let rounds = 0;
  for (
    let status;
    (status = await rig.query()).phase !== 'finished';
    await new Promise((resolve) => setTimeout(resolve, 1000))
  ) {
    expect(status.phase).not.toBe('parked');
    if (status.phase !== 'awaitingApproval' || !status.approval) continue;
    expect(status.approval).toMatchObject({
      round: ++rounds,
      swaps: [expect.objectContaining({ from: expect.any(String) })],
    });
    await rig.signal('approveSwaps');
  }
  const { result } = JSON.parse((await rig.temporal('workflow', 'result', '-w', 'rebalance')).stdout);
  expect(result).toMatchObject({ outcome: 'done' });

  expect(rounds).toBeGreaterThan(0);
  const moved = primaries(await currentLayout(rig)).filter(({ dbid, host }) =>
    skewed.some((old) => old.dbid === dbid && old.host !== host),
  );
  expect(moved).toHaveLength(1);
  await expectBalanced(rig, HOSTS, 'grouped');
  await expectTablespacesFollowed();
  expect(await Promise.all(TABLES.map(rig.checksum))).toEqual(before);
  await expectCatalogClean(rig);
});
