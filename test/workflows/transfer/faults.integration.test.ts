// Every activity of every Iceberg workflow fails, before its effect and after it, once and for longer than its retries.
import { fileURLToPath } from 'node:url';
import { beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { freePort } from '../../support/iceberg/services.js';
import { eventually } from '../../support/rig.js';

const [ONCE, LASTING] = [1, 7];
const REQUEST = { table: 'ns.t', requestId: 'r-1', retries: 1 };
const WRITING = ['openExport', 'stageExport', 'writeShare', 'commitExport', 'dropStaging', 'settleExport'];
const WORKFLOWS = {
  icebergInsert: { input: { ...REQUEST, from: 's' }, steps: WRITING },
  icebergMerge: { input: { ...REQUEST, from: 's' }, steps: [...WRITING, 'planMatch', 'matchKeys', 'trimSource'] },
  icebergLoad: { input: { ...REQUEST, into: 't' }, steps: ['openLoad', 'loadPart', 'publishLoad', 'settleLoad'] },
  icebergPublish: { input: { id: '0'.repeat(32) }, steps: ['publishInsert', 'settleInsert'] },
  icebergSweep: { input: {}, steps: ['sweepOutbox', 'publishInsert', 'settleInsert'] },
};
/** The step that commits, and the one that would find out whether it has. */
const OUTAGES = [
  ['icebergInsert', 'commitExport', 'settleExport'],
  ['icebergMerge', 'commitExport', 'settleExport'],
  ['icebergLoad', 'publishLoad', 'settleLoad'],
];

const trialOf = (type, faults) => ({ type, input: WORKFLOWS[type].input, faults });
const atBothMoments = (make) => ['before', 'after'].flatMap(make);
const SINGLE = Object.entries(WORKFLOWS).flatMap(([type, { steps }]) =>
  steps.flatMap((step) =>
    atBothMoments((moment) => [ONCE, LASTING].map((times) => trialOf(type, { [`${moment} ${step}`]: times }))),
  ),
);
const UNSETTLED = OUTAGES.flatMap(([type, commits, settles]) =>
  atBothMoments((moment) => trialOf(type, { [`${moment} ${commits}`]: LASTING, [`before ${settles}`]: LASTING })),
);
const TRIALS = [...SINGLE, ...UNSETTLED];
let outcomes;

beforeAll(async () => {
  const port = await freePort();
  const [address, env] = [`127.0.0.1:${port}`, { TEMPORAL_ADDRESS: undefined }];
  const flags = ['--headless', '--ip', '127.0.0.1', '--port', String(port)];
  const server = execa('temporal', ['server', 'start-dev', ...flags], { env, reject: false, stdio: 'ignore' });
  try {
    await eventually('Temporal is up', () => execa('temporal', ['workflow', 'count', '--address', address], { env }));
    const worker = fileURLToPath(new URL('./mocked-worker.mjs', import.meta.url));
    const { stdout } = await execa(process.execPath, [worker, address, JSON.stringify(TRIALS)]);
    outcomes = JSON.parse(stdout.split('\n').at(-1));
  } finally {
    server.kill('SIGKILL');
    await server;
  }
});

test.each(SINGLE)('$type with $faults reports what happened, and a rerun ends with one commit', (trial) => {
  const { first, again } = outcomes[TRIALS.indexOf(trial)];
  const [[step, times]] = Object.entries(trial.faults);
  expect(first.failed).toEqual([step]);
  // A sweep that fails is followed by the Schedule's next.
  if (times === ONCE && !step.includes('sweepOutbox')) expect(first.failure).toBeUndefined();
  if (first.failure) expect(first).toMatchObject({ commits: 0, failure: { message: `It failed ${step}.` } });
  else expect(first.commits).toBe(1);
  if (first.isStaged) expect(String(first.result.warnings)).toMatch(/staging tables? could not be/);
  expect(again).toMatchObject({ result: expect.anything(), commits: 1, isStaged: false });
  if (trial.input.requestId) expect(again.result.repeated).toBe(first.commits === 1);
});

test.each(UNSETTLED)('$type with $faults says that the outcome is unknown, and gives the request id', (trial) => {
  const { first, again } = outcomes[TRIALS.indexOf(trial)];
  expect(first.failure).toEqual({ type: 'CommitUnknown', message: expect.stringContaining('--request-id r-1') });
  expect(again).toMatchObject({ result: { repeated: first.commits === 1 }, commits: 1 });
});
