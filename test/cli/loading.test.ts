import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { built } from '../support/rig.js';

const HOOK = new URL('../support/list-modules.mjs', import.meta.url).href;
const TABLE = fileURLToPath(new URL('../lib/iceberg/scan/fixtures/orc_types', import.meta.url));
const WORKER = /@temporalio\/(worker|activity|core-bridge)|dist\/(activities\/|workers\/(worker|gateway))/;
const SOLVER = /\/highs\/|topology\/(placement|planner)/;
const S3 = /@aws-sdk|@smithy|storage\/s3/;

const folder = await mkdtemp(join(tmpdir(), 'ggflow-loading-'));
afterAll(() => rm(folder, { recursive: true }));

async function run(...args) {
  const list = join(folder, `${args[0]}.modules`);
  const env = { TEST_MODULES: list, GGFLOW_HOME: folder, PGHOST: folder, GGFLOW_SANDBOX: '' };
  const result = await execa(process.execPath, ['--import', HOOK, built('cli/ggflow.js'), ...args], {
    env,
    reject: false,
  });
  const modules = (await readFile(list, 'utf8')).trim().split('\n');
  return {
    ...result,
    modules,
    matching: (...patterns) => modules.filter((url) => patterns.some((each) => each.test(url))),
  };
}

test('help loads no package but the parser of flags', async () => {
  const { exitCode, matching } = await run('--help');
  expect(exitCode).toBe(0);
  expect(matching(/dist\/cli\/program/)).toHaveLength(1);
  expect(matching(/node_modules\/(?!commander\/)/)).toEqual([]);
});

test('status loads no worker, solver or S3 code', async () => {
  const { stderr, matching } = await run('status');
  expect(stderr).toContain('Cannot connect to the coordinator');
  expect(matching(/rebalance\/status/)).toHaveLength(1);
  expect(matching(WORKER, SOLVER, S3)).toEqual([]);
});

test('a scan of a local table loads no worker, solver, S3 or Temporal code', async () => {
  const { exitCode, stdout, matching } = await run('iceberg', 'scan', TABLE, '--relocate', '--limit', '1');
  expect([exitCode, stdout]).toEqual([0, expect.stringContaining('(1 row)')]);
  expect(matching(WORKER, SOLVER, S3, /@temporalio/)).toEqual([]);
});
