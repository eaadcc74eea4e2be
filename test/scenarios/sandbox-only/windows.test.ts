import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { currentLayout, layoutOf } from '../../support/checks.js';
import { recordHistory } from '../../support/histories.js';
import { writePlan } from '../../support/plans.js';
import { eventually, grouped, openRig } from '../../support/rig.js';
import { refusal } from '../../support/runs.js';

// The tests open windows by hand. By itself this one would open on a leap day.
const RARELY = ['--cron', '0 3 29 2 *', '--timezone', 'Europe/Berlin'];
let rig;

beforeAll(async () => void (rig = await openRig(grouped(1))));
afterAll(() => rig.close());

const schedule = async (command, ...args) => (await rig.temporal('schedule', command, '-s', 'nights', ...args)).stdout;
const windows = async () => JSON.parse(await schedule('describe')).info.recentActions ?? [];

/** Returns the workflow id of the window that `open` starts. */
async function windowOf(...open) {
  const { length } = await windows();
  await schedule(...open);
  return (await eventually('a window has opened', async () => (await windows())[length])).startWorkflowResult
    .workflowId;
}
const outcomeOf = async (id) => JSON.parse((await rig.temporal('workflow', 'result', '-w', id)).stdout).result;

test('a bad schedule is refused at once', async () => {
  const create = (...args) => refusal(rig.ggflow('schedule', 'create', '--duration', '1', ...args));
  expect(await create('--cron', 'at night')).toContain('Check --cron');
  expect(await create('--cron', '0 1 * * *', '--timezone', 'Mars/Olympus')).toContain('--timezone');
  expect(await create(...RARELY, '-m', 'spread', '-H', 'sdw1')).toMatch(/host/);
  expect(await rig.succeed('schedule', 'list')).toBe('There are no schedules.');
});

test('a schedule works through one rebalance over several windows, and then does nothing', async () => {
  const { file, after } = await writePlan(rig, { swap: [0] });
  const before = await currentLayout(rig);
  await rig.succeed('schedule', 'create', '--name', 'nights', ...RARELY, '--duration', '0:0:25', '--plan', file);

  const leapDay = ['--start-time', '2024-02-29T00:00:00Z', '--end-time', '2024-03-01T00:00:00Z'];
  expect(await outcomeOf(await windowOf('backfill', ...leapDay))).toBe('missed');
  expect(await rig.status()).toMatchObject({ phase: 'none' });

  const first = await windowOf('trigger');
  expect(await outcomeOf(first)).toBe('worked');
  await recordHistory(rig, 'first-window', first);
  await rig.untilPhase('paused');
  expect(await rig.succeed('approve')).toContain('will run once the rebalance resumes');
  expect(await rig.query()).toMatchObject({ phase: 'paused', stepsDone: 0 });
  expect(await currentLayout(rig)).toEqual(before);

  const second = await windowOf('trigger');
  expect(await rig.untilPhase('finished')).toMatchObject({ detail: 'Finished: done' });
  await recordHistory(rig, 'windowed');
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
  await rig.temporal('workflow', 'terminate', '-w', second);

  const third = await windowOf('trigger', '--overlap-policy', 'AllowAll');
  expect(await outcomeOf(third)).toBe('spent');
  await recordHistory(rig, 'spent-window', third);
  await eventually('the schedule is listed as paused', async () =>
    (await rig.succeed('schedule', 'list')).includes('Its rebalance has ended'),
  );
  await rig.succeed('schedule', 'delete', 'nights');
  expect(await refusal(rig.ggflow('schedule', 'delete', 'nights'))).toContain('no schedule nights');
});
