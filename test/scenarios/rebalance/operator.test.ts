// What an operator can see and change while tables move.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { queryValue } from '../../../lib/postgres/session.js';
import { openRigWithHolds } from '../../support/holds.js';
import { eventually } from '../../support/rig.js';
import { refusal, watchJournal } from '../../support/runs.js';

const SHRINK = ['-x', '4', '--skip-rebalance', '--lock-timeout', '0.3', '--detach'];
const TABLES = ['early', 'usual', 'late', 'held', 'other'];
let rig, checksums;
const holders = [];

async function hold(table) {
  const session = await rig.connect({ application_name: 'shop' });
  holders.push(session);
  const pid = await queryValue<number>(session, 'SELECT pg_backend_pid()');
  await session.execute(`BEGIN; LOCK TABLE ${table} IN ROW EXCLUSIVE MODE`);
  return { pid, isAlive: () => session.execute('SELECT 1').then(Boolean, () => false) };
}

const untilStatus = (what, holds) => eventually(what, () => rig.status().then((now) => holds(now) && now));

beforeAll(async () => {
  rig = await openRigWithHolds();
  for (const name of TABLES) await rig.createTable(name, 600);
  checksums = await Promise.all(TABLES.map(rig.checksum));
});
afterEach(async () => {
  const rollback = rig.complete('--rollback', '--max-table-rate', '0', '--end-blockers-after', 'off');
  await eventually('the rollback has begun', async () => (await rig.query()).isRollback);
  for (const session of holders.splice(0)) await session.close();
  expect(await rollback).toMatchObject({ outcome: 'rolledBack' });
  expect(await Promise.all(TABLES.map(rig.checksum))).toEqual(checksums);
});
afterAll(() => rig.sql(`DROP TABLE ${TABLES}`).finally(rig.close));

test('status names every blocker and gives no estimate, and a decision ends only the one that it names', async () => {
  const [first, second, third] = [await hold('held'), await hold('other'), await hold('late')];
  await rig.complete(...SHRINK);
  const status = await untilStatus(
    'only those are left',
    (now) => now.blockers.length === 3 && now.tables.tablesLeft === 3,
  );
  expect(status.blockers.find(({ pid }) => pid === first.pid)).toMatchObject({
    application: 'shop',
    state: 'idle in transaction',
    holdsUp: expect.stringMatching(/held$/),
    ageSeconds: expect.any(Number),
  });
  const idle = await untilStatus('nothing moves', (now) => now.moving.length === 0);
  expect([idle.secondsLeft, idle.tables.secondsLeft]).toEqual([undefined, null]);
  const text = await rig.succeed('status');
  expect(text).toMatch(
    new RegExp(`pid ${second.pid} .*application shop, idle in transaction, 0:\\d\\d:\\d\\d old\\) has held up`),
  );
  expect(text).not.toMatch(/about .* left/);

  expect(await refusal(rig.ggflow('decide', 'end-blockers', '--pid', '1'))).toContain('pid 1 is not in the way');
  const logged = await watchJournal(rig);
  await rig.succeed('decide', 'end-blockers', '--pid', String(first.pid));
  await rig.signal('decide', { choice: 'end-blockers', pid: second.pid });
  for (const { pid } of [first, second]) await logged(new RegExp(`Terminated pid ${pid} `));
  const after = await untilStatus('one is left', (now) => now.tables.tablesLeft === 1);
  expect([await first.isAlive(), await second.isAlive(), await third.isAlive()]).toEqual([false, false, true]);
  expect(after.consents.map(({ what }) => what)).toContain(`The end of pid ${first.pid} was ordered`);
});

test('--end-blockers-after cancels a statement and spares its session, and terminates one that is idle', async () => {
  const [sleeper, idler] = [await hold('held'), await hold('other')];
  const sleeping = holders[0].execute('SELECT pg_sleep(600)').catch((error) => error.code);
  const commitPoint = await rig.hold('before.commitShrink');
  await rig.complete(...SHRINK, '--end-blockers-after', '2s');
  await commitPoint.reached();
  await rig.succeed('pause');
  await rig.untilPhase('paused');
  await commitPoint.release();

  expect(await sleeping).toBe('57014');
  await holders[0].execute('ROLLBACK');
  expect([await sleeper.isAlive(), await idler.isAlive()]).toEqual([true, false]);
  const journal = await rig.journal();
  expect(journal).toMatch(
    new RegExp(`Cancelled the statement of pid ${sleeper.pid} .*held up .* for 0:00:\\d\\d, with `),
  );
  expect(journal).toMatch(new RegExp(`Cancelled the statement of pid ${idler.pid} [^]*Terminated pid ${idler.pid} `));
});

test('tables move in the order of their ranks, at a rate that a resume can change', async () => {
  const order = join(rig.folder, 'order.csv');
  await writeFile(order, 'table,rank\r\nla*,9\r\nearly,1\r\nmisspelt,1\r\n');
  await hold('held');
  const { length } = await rig.journal();
  const moved = async () =>
    [...(await rig.journal()).slice(length).matchAll(/Redistributed \w+\.public\.(\w+)/g)].map(([, name]) => name);

  await rig.complete(...SHRINK, '--table-order', order, '--parallel', '1', '--max-table-rate', '0.000001');
  await eventually('the first table has moved', async () => (await moved()).length > 0);
  await untilStatus('the run waits', (now) => now.moving.length === 0);
  expect(await moved()).toEqual(['early']);
  await rig.succeed('resume', '--max-table-rate', '0');
  await eventually('the others have moved', async () => (await moved()).length === 4);
  expect((await moved()).at(-1)).toBe('late');
  expect(await rig.journal()).toContain('fit no table that is to move: misspelt');
  expect(await refusal(rig.ggflow('resume', '--table-order', 'absent.txt'))).toContain('Cannot read');
});
