// These slow or break copies through files in a sandbox host's folder.
import { randomUUID } from 'node:crypto';
import { readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { senderOf } from '../../../activities/rebalance/consents.js';
import { withSession } from '../../../lib/postgres/session.js';
import { connectClient } from '../../../workers/temporal.js';
import { currentLayout, expectWhole, layoutOf } from '../../support/checks.js';
import { recordHistory } from '../../support/histories.js';
import { openRigWithHolds } from '../../support/holds.js';
import { writePlan } from '../../support/plans.js';
import { eventually, grouped } from '../../support/rig.js';
import { pairOf, refusal, startPaused, stopping, watchJournal } from '../../support/runs.js';

let rig;
let checksum;
const setRate = (host, rate) =>
  rate ? writeFile(rig.pathOn(host, 'copy-rate'), rate) : rm(rig.pathOn(host, 'copy-rate'));
const jobs = () => readdir(join(rig.stateDir, 'jobs')).catch(() => []);

beforeAll(async () => {
  rig = await openRigWithHolds(grouped(1));
  await rig.createTable('orders', 5000);
  checksum = await rig.checksum('orders');
});

afterAll(() => rig.close());

test('after kill -9 during a move, a new worker waits for the running gprecoverseg and finishes', async () => {
  const { file, after } = await writePlan(rig, { move: { 0: 'sdw4' } });
  await setRate('sdw4', '1200k');
  const run = rig.complete('--plan', file, '--move-method', 'gprecoverseg');
  await eventually('gprecoverseg has started', async () =>
    readFile(join(rig.stateDir, 'jobs', (await jobs())[0], 'pid')),
  );
  const killed = await rig.pidOf('worker');
  process.kill(killed, 'SIGKILL');
  expect(await run).toMatchObject({ outcome: 'done' });
  await setRate('sdw4');
  await recordHistory(rig, 'killed-worker');
  expect(await rig.pidOf('worker')).not.toBe(killed);
  expect(await rig.journal()).toContain('Waiting for the utility that an earlier attempt started');
  expect(await jobs()).toHaveLength(1);
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
});

test('at the deadline a move at work finishes, the next one waits, and a bare command resumes', async () => {
  const { file, after } = await writePlan(rig, { move: { 1: 'sdw4', 2: 'sdw5' } });
  const move = await rig.hold('before.moveMirrors');
  const run = stopping(rig, 3, '--plan', file, '--batch-size', '1', '--move-method', 'staged', '--duration', '1');
  await move.reached();
  await rig.signal('resume', { duration: '0:0:1' });
  await move.release();
  expect(await run).toMatchObject({ phase: 'paused', detail: 'Paused for the deadline', stepsDone: 1 });
  await expectWhole(rig);
  expect(await rig.complete()).toMatchObject({ outcome: 'done' });
  await recordHistory(rig, 'deadline');
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
});

test("a copy that keeps failing parks with the log's tail and the old mirror back, and can be rolled back", async () => {
  const before = await currentLayout(rig);
  const { file } = await writePlan(rig, { move: { 0: 'sdw6' } });
  await setRate('sdw6', 'nonsense');
  const { failures } = await stopping(rig, 3, '--plan', file, '--retries', '0', '--move-method', 'gprecoverseg');
  expect(failures[0].cause).toMatch(/Could not move dbid 5[^]*gprecoverseg exited with 1[^]*nonsense/);
  await expectWhole(rig);
  await rig.succeed('decide', 'rollback');
  expect(await rig.untilPhase('finished')).toMatchObject({ detail: 'Finished: rolledBack' });
  await recordHistory(rig, 'failure-and-rollback');
  expect(await currentLayout(rig)).toEqual(before);
});

test('one run holds the lease, whatever the workflow id, and a lost Temporal needs --take-over', async () => {
  const { file, after } = await writePlan(rig, { move: { 0: 'sdw2' } });
  await startPaused(rig, '--plan', file, '--move-method', 'staged');
  const rival = await rig.temporal('workflow', 'execute', '--type', 'rebalance', '-w', 'rival', '-t', 'ggflow');
  expect(rival.stdout).toContain('is rebalancing this cluster');

  await rig.succeed('stop');
  for (const name of await readdir(rig.stateDir))
    if (name.startsWith('temporal.db')) await rm(join(rig.stateDir, name));
  expect(await refusal(rig.rebalance())).toContain('--take-over');
  const logged = await watchJournal(rig);
  expect(await rig.complete('--take-over')).toMatchObject({ outcome: 'done' });
  await logged(/Resuming plan/);
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
  expect(await rig.checksum('orders')).toBe(checksum);
});

test('a staged copy streams without a slot, so it can never become the synchronous standby', async () => {
  const { primary } = await pairOf(rig, 0);
  const { file } = await writePlan(rig, { move: { 0: 'sdw6' } });
  await setRate('sdw6', '8000k');
  const run = rig.complete('--plan', file, '--move-method', 'staged');
  const stream = await withSession(rig.connectSegment(primary), (session) =>
    eventually('the backup streams WAL', async () => {
      const [row] = await session.query(
        `SELECT slot_name FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid
          WHERE application_name = 'pg_basebackup' AND state = 'streaming'`,
      );
      return row;
    }),
  );
  expect(await run).toMatchObject({ outcome: 'done' });
  await setRate('sdw6');
  expect(stream).toEqual({ slot_name: null });
});

test('a consent whose history Temporal has deleted is still recorded', async () => {
  const client = await connectClient({ connectionOptions: { address: await rig.address() }, namespace: 'default' });
  const consent = { message: 'pause', runId: randomUUID(), eventId: 9 };
  const sender = await senderOf(client, 'rebalance', consent).finally(() => client.connection.close());
  expect(sender).toContain('no longer remembers');
});
