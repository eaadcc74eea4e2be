// CHAOS_SEEDS is a range such as 1-63. On a real cluster it is `each`: two runs that meet every kind of fault.
import { createHash } from 'node:crypto';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { layoutOf } from '../../sandbox/layout.js';
import { currentLayout, expectCatalogClean, expectWhole } from '../support/checks.js';
import { startWriter } from '../support/clients.js';
import { DATADIRS, IS_REAL, eventually, openRig } from '../support/rig.js';
import { installSshGate } from '../support/ssh-gate.js';
import { FAULTS } from './faults.js';
import { heal, seeThrough } from './operator.js';

const LAYOUT = layoutOf([
  ['sdw1', 2, 6000, 'sdw2', 5, 7000],
  ['sdw2', 3, 6000, 'sdw1', 6, 7000],
  ['sdw1', 4, 6001, 'sdw2', 7, 7001],
]);
const SHRINK_AND_MOVE = ['-x', '2', '--target-hosts', 'sdw1,sdw3', ...DATADIRS];
const EXPAND_AND_MOVE = ['-x', '4', '--target-hosts', 'sdw1,sdw3', ...DATADIRS];

/** Each activity of a rebalance, and about how many milliseconds it takes on the sandbox. */
const ACTIVITIES = Object.entries({
  moveMirrors: 3000,
  commitShrink: 200,
  redistributeTables: 400,
  swapRoles: 3000,
  cleanUp: 400,
  recordPlan: 100,
  draftPlan: 500,
  preflight: 300,
  inspect: 30,
  nextWork: 80,
  describeSwaps: 60,
  swapBlocker: 60,
  closeRun: 150,
  awaitSync: 80,
  settleSteps: 300,
  applyDecision: 30,
  addSegments: 2000,
  takeUp: 50,
  draftRollback: 80,
  recheck: 100,
  recordConsent: 60,
});
const MOMENTS = ['during', 'before', 'after'];
const KINDS = Object.keys(FAULTS);

function seeded(seed) {
  let draws = 0;
  const below = (limit) => createHash('md5').update(`${seed} ${draws++}`).digest().readUInt32LE() % limit;
  return { below, pick: (items) => items[below(items.length)] };
}

/** Consecutive seeds walk through every activity at every moment, and through the other faults. */
function scriptOf(seed) {
  const [activity, ms] = ACTIVITIES[(seed - 1) % ACTIVITIES.length];
  const moment = MOMENTS[Math.floor((seed - 1) / ACTIVITIES.length) % MOMENTS.length];
  const kind = KINDS[(seed - 1) % KINDS.length];
  const staged = kind.includes('cut-over') || (!kind.includes('utility') && seed % 2 === 0);
  return {
    seed,
    kill: { activity, moment, ms },
    kinds: [kind],
    staged,
    target: activity === 'addSegments' ? EXPAND_AND_MOVE : SHRINK_AND_MOVE,
  };
}

const REAL_SCRIPTS = [
  {
    seed: 1,
    kill: { activity: 'moveMirrors', moment: 'during', ms: 15_000 },
    kinds: ['a killed utility', 'a Temporal restart', 'a frozen worker'],
    freeze: 'redistributeTables',
    staged: false,
    target: ['-x', '4', '--target-hosts', 'sdw1,sdw4', ...DATADIRS],
  },
  {
    seed: 2,
    kill: { activity: 'addSegments', moment: 'during', ms: 15_000 },
    kinds: ['a primary killed at cut-over', 'a host lost'],
    staged: true,
    target: ['-x', '6', '--target-hosts', 'sdw1,sdw2,sdw3', ...DATADIRS],
  },
];

/** Another fault may just have killed Temporal, which any command starts again. */
async function terminate(rig) {
  await rig.succeed('schedule', 'list');
  return (await rig.temporal('workflow', 'terminate', '-w', 'rebalance')).exitCode === 0;
}

/** Some activities run only after a failure, a pause or a terminate. This brings those about. */
async function provoke(rig, activity, args, firstMove) {
  if (!['awaitSync', 'takeUp', 'settleSteps', 'applyDecision'].includes(activity)) return;
  const started = rig.complete(...args, '--detach');
  await eventually('preflight has passed', async () => (await rig.journal()).includes('Starting a new plan'));
  if (activity === 'awaitSync') await rig.signal('pause');
  else if (activity === 'takeUp') await eventually('it is terminated', () => terminate(rig));
  else await rig.hosts.run(firstMove.to.address, 'mkdir -p "$ROOT$1/obstacle"', [firstMove.to.datadir]);
  await started.catch(() => undefined);
  if (activity === 'awaitSync')
    await eventually(
      'it has paused',
      async () => (await rig.succeed('pause')) && (await rig.query()).phase === 'paused',
    );
}

async function runScript({ seed, kill, kinds, staged, target, freeze }) {
  const random = seeded(seed);
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-chaos-'));
  const wiresFile = join(folder, 'tripwires.json');
  const wires = [{ ...kill, delayMs: random.below(kill.ms), signal: 'SIGKILL' }];
  if (kinds.includes('a frozen worker')) {
    const [activity, ms] =
      ACTIVITIES.find(([name]) => name === freeze) ??
      random.pick(
        ACTIVITIES.slice(0, 5).filter(
          ([name]) => name !== kill.activity && (target !== EXPAND_AND_MOVE || name !== 'commitShrink'),
        ),
      );
    wires.push({ activity, moment: 'during', delayMs: random.below(ms), signal: 'SIGSTOP' });
  }
  await writeFile(wiresFile, JSON.stringify(wires));
  if (IS_REAL) await installSshGate(folder);
  const tripwire = new URL('./tripwire.mjs', import.meta.url).href;
  const rig = await openRig(LAYOUT, {
    CHAOS_TRIPWIRES: wiresFile,
    NODE_OPTIONS: `--import=${tripwire}`,
    PATH: `${folder}:${process.env.PATH}`,
  });
  const ended = new AbortController();
  const tripwires = () =>
    readFile(wiresFile, 'utf8')
      .then(JSON.parse)
      .catch(() => []);
  let writer;
  try {
    await rig.createTable('orders', 5000);
    const checksum = await rig.checksum('orders');
    const plan = await rig.plan(...target, '--save-plan', 'plan.json');
    const args = [
      '--plan',
      'plan.json',
      '--retries',
      '3',
      '--parallel',
      '4',
      '--move-method',
      staged ? 'staged' : 'gprecoverseg',
    ];
    writer = await startWriter(rig);

    const chaos = { rig, random, folder, tripwires, signal: ended.signal, outages: new Set() };
    const strikes = kinds.map((kind) =>
      FAULTS[kind](chaos).catch((error) => (error.name === 'AbortError' ? undefined : `failed: ${error}`)),
    );
    const clearObstacle = () =>
      rig.hosts.run(plan.moves[0].to.address, 'rmdir "$ROOT$1/obstacle" 2>/dev/null || true', [
        plan.moves[0].to.datadir,
      ]);
    const operator = {
      settled: () => eventually('the faults are over', () => chaos.outages.size === 0),
      onPark: clearObstacle,
    };
    await provoke(rig, kill.activity, args, plan.moves[0]);
    const parks = await seeThrough(rig, args, operator);
    ended.abort();
    const struck = await Promise.all(strikes);
    if (struck.some((strike) => strike?.match(/lost|primary/))) await heal(rig);
    expect(await currentLayout(rig)).toEqual(plan.layout);
    if (kill.activity === 'draftRollback') parks.push(...(await seeThrough(rig, ['--rollback'], operator)));

    const { rows } = await writer.verify();
    expect(await rig.checksum('orders')).toBe(checksum);
    expect(segmentCount(await rig.topology())).toBe(plan.layout.length);
    expect((await tripwires())[0].tripped).toBe(true);
    expect(struck.join()).not.toContain('failed');
    if (IS_REAL) expect(struck).not.toContain(undefined);
    await expectWhole(rig);
    await expectCatalogClean(rig);
    await rig.sql('DROP TABLE orders');
    const story = [
      `killed the worker ${kill.moment} ${kill.activity}`,
      ...struck.map((strike, index) => strike ?? `too late for ${kinds[index]}`),
    ];
    process.stderr.write(
      `seed ${seed}: ${story.join('; ')}; parked on [${parks}]; complete, with all ${rows} acknowledged rows\n`,
    );
  } catch (error) {
    error.message += `\n${(await rig.journal()).split('\n').slice(-40).join('\n')}`;
    throw error;
  } finally {
    ended.abort();
    await writer?.stop();
    await rig.close();
    await rm(folder, { recursive: true });
  }
}

if (IS_REAL) test.each(REAL_SCRIPTS)('no row is lost to a killed worker and $kinds', runScript);
else {
  const [first, last = first] = (process.env.CHAOS_SEEDS ?? '1-2').split('-').map(Number);
  test.concurrent.each(range(last - first + 1).map((index) => scriptOf(first + index)))(
    'no row is lost with seed $seed',
    runScript,
  );
}
