// What needs neither a cluster nor Temporal.
import { existsSync } from 'node:fs';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { durationSeconds, parseEnd } from '../../lib/base/time.js';
import { parseTopology } from '../../lib/topology/files/topology-file.js';
import { dataSegments } from '../../lib/topology/model/topology.js';
import { ARTICLE_LAYOUT } from '../../sandbox/layout.js';
import { parseRebalanceInput } from '../../workflows/rebalance/input.js';
import { built, dump } from '../support/rig.js';
import { refusal } from '../support/runs.js';

const ARTICLE_CSV = new URL('../../../shared/topologies/nine_segments.csv', import.meta.url);
let folder;

const ggrebalance = (...args) =>
  execa(process.execPath, [built('cli/ggrebalance.js'), ...args], {
    cwd: folder,
    reject: false,
    env: { GGFLOW_HOME: folder, PGHOST: folder, GGFLOW_SANDBOX: '' },
  });

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'ggflow-cli-'));
  await writeFile(join(folder, 'cluster'), dump(ARTICLE_LAYOUT));
});
afterAll(() => rm(folder, { recursive: true }));

(existsSync(ARTICLE_CSV) ? test : test.skip)("the sandbox's layout is the article's (needs ../shared)", async () => {
  const places = (topology) =>
    dataSegments(topology)
      .map(({ dbid, content, role, host, port }) => [dbid, content, role, host, port])
      .sort(([a], [b]) => a - b);
  expect(places(ARTICLE_LAYOUT)).toEqual(places(parseTopology(await readFile(ARTICLE_CSV, 'utf8'), 'csv')));
});

test("upstream's short flags plan the article's first example offline, in two copies", async () => {
  const flags = '-p -m grouped -x 9 -H sdw1,sdw2,sdw3 -n 4 -B 2 -a -q -S -T 1:30 -l logs -y --seed 7'.split(' ');
  const { exitCode, stdout } = await ggrebalance(...flags, '--topology', 'cluster', '--json', '--plan-svg', 'plan.svg');
  const { optimal, moves, layout } = JSON.parse(stdout);
  expect([exitCode, optimal, moves.length, layout.length]).toEqual([0, true, 2, 9]);
  expect(await readFile(join(folder, 'plan.svg'), 'utf8')).toMatch(/^<svg/);
});

test('a mistake on the command line exits 2 with its cause', async () => {
  await writeFile(join(folder, 'hosts'), 'sdw1\r\nsdw 2;rm\r\n');
  const offline = (...args) => refusal(ggrebalance('--topology', 'cluster', ...args));
  expect(await offline('--mirror-mod', 'spread')).toContain('--mirror-mode');
  expect(await offline('-x', 'many')).toContain('Give a number');
  expect(await offline('--target-hosts-file', 'hosts')).toMatch(/line 2/);
  expect(await offline('-m', 'spread')).toMatch(/spread/i);
  expect(await refusal(ggrebalance('--topology', 'absent'))).toContain('absent');
});

test('with no cluster to reach, the command says what to check', async () => {
  expect(await ggrebalance()).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/^[^\n]*PGHOST[^\n]*$/) });
});

test.each([
  [{ duration: '1', end: '2030-01-01 00:00:00' }, '--duration cannot be used with --end'],
  [{ rollback: true, targetSegmentCount: 4 }, '--rollback cannot be used with --target-segment-count'],
  [{ clean: true, rollback: true }, '--clean cannot be used with --rollback'],
  [{ plan: '/plan.json', mirrorMode: 'spread' }, '--plan cannot be used with --mirror-mode'],
  [{ verbose: true, quiet: true }, '--verbose cannot be used with --quiet'],
  [{ simpleProgress: true, noProgress: true }, '--simple-progress cannot be used with --no-progress'],
  [{ maxRate: 10, moveMethod: 'gprecoverseg' }, '--move-method staged'],
  [{ parallel: 97 }, '--parallel is not valid'],
  [{ duration: '1:60' }, '--duration is not valid'],
  ['spread', 'The input is not valid'],
])('the input %j is refused', (input, message) => {
  expect(() => parseRebalanceInput(input)).toThrow(message);
});

test('durations and ends are read strictly', () => {
  expect(['2', '0:90', '1:30', '100:00:05', '0', '-1', ''].map(durationSeconds)).toEqual([
    7200,
    undefined,
    5400,
    360_005,
    undefined,
    undefined,
    undefined,
  ]);
  expect(parseEnd('2030-01-31 06:00:00+03:00', 0)).toBe(Date.UTC(2030, 0, 31, 3));
  expect(() => parseEnd('2030-02-30 06:00:00', 0)).toThrow('Give a time as');
  expect(() => parseEnd('2001-01-01 00:00:00', Date.now())).toThrow('in the past');
});
