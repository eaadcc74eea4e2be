// A DBA who sleeps through a run: what they are told, what monitoring sees, and the record afterwards.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { queryValue } from '../../../lib/postgres/session.js';
import { recordHistory, recordLatestHistory } from '../../support/histories.js';
import { writePlan } from '../../support/plans.js';
import { DATADIRS, eventually, grouped, openRig } from '../../support/rig.js';
import { refusal } from '../../support/runs.js';

const SECRET = 'T0PSECRET';
const received = [];
let rig, receiver, metricsPort;
let status = 200;

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

const notice = (event, holds = () => true) =>
  eventually(`a notice says ${event}`, () => received.find((body) => body.event === event && holds(body)));
const scrape = async () => (await fetch(`http://127.0.0.1:${metricsPort}/metrics`)).text();
const untilGauge = (pattern) => eventually(`the metrics have ${pattern}`, async () => pattern.test(await scrape()));
const check = () => rig.ggflow('status', '--check').then(({ exitCode, stdout }) => `${exitCode} ${stdout}`);
/** Runs what a notice says to. */
const answer = ({ commands }) => rig.succeed(...commands[0].replace(/ #.*/, '').split(' ').slice(1));

beforeAll(async () => {
  receiver = createServer(async (request, response) => {
    const body = await json(request);
    if (status === 200 && request.url === `/${SECRET}`) received.push(body);
    response.writeHead(status).end();
  });
  const spare = createServer();
  metricsPort = await listen(spare);
  spare.close();
  rig = await openRig(grouped(1), { GGFLOW_METRICS: `127.0.0.1:${metricsPort}` });
  // Only now, so that a worker which is running already has to learn of them.
  Object.assign(rig.env, {
    GGFLOW_NOTIFY_URL: `http://127.0.0.1:${await listen(receiver)}/${SECRET}`,
    GGFLOW_NOTIFY_COMMAND: `echo "$GGFLOW_EVENT" >>${join(rig.folder, 'paged')}`,
    GGFLOW_NOTIFY_BLOCKED_AFTER: '2s',
    GGFLOW_NOTIFY_REPEAT_EVERY: '2s',
  });
  await rig.createTable('orders', 600);
});
afterAll(async () => {
  receiver.close();
  await rig.sql('DROP TABLE orders').finally(rig.close);
});

test('a run tells when it pauses, parks, awaits approval and finishes, though the receiver and the worker fail', async () => {
  const { file, moves } = await writePlan(rig, { move: { 0: 'sdw4' } }, { swap: [1] });
  const { address, datadir } = moves[0].to;
  status = 503;
  await rig.rebalance('--plan', file, '--retries', '0', '--duration', '0:0:1');
  await eventually('a delivery has failed', async () => /"paused" will be tried again.*503/.test(await rig.journal()));
  process.kill(await rig.pidOf('worker'), 'SIGKILL');
  status = 200;
  await rig.hosts.run(address, 'mkdir -p "$ROOT$1"; touch "$ROOT$1/in-the-way"', [datadir]);
  await rig.succeed('resume');
  expect(await notice('paused')).toMatchObject({
    workflowId: 'rebalance',
    text: expect.stringMatching(/Paused for the deadline[^]*ggflow resume/),
  });

  const parked = await notice('parked', ({ reminder }) => reminder === 1);
  expect(parked.text).toMatch(/^Reminder 1 [^]*is not empty/);
  expect(await check()).toMatch(/^2 GGFLOW CRITICAL - the rebalance needs a decision/);
  await rig.hosts.run(address, 'rm -r "$ROOT$1"', [datadir]);
  await answer(parked);

  const approval = await notice('awaitingApproval', ({ reminder }) => reminder === 1);
  expect(await check()).toMatch(/^1 GGFLOW WARNING - the rebalance awaits approval \|/);
  await untilGauge(/^ggflow_rebalance_state\{.*state="waiting".*\} 1$/m);
  expect(await scrape()).toMatch(/^ggflow_rebalance_phase\{.*phase="awaitingApproval".*\} 1$/m);
  await answer(approval);

  const finished = await notice('finished');
  expect(finished).toMatchObject({ outcome: 'done', planId: approval.planId });
  expect(await answer(finished)).toMatch(
    /^# Rebalance [^]*\| 1\. copy 1 mirror \| yes [^]*Swap round 1 was approved, by /,
  );
  await eventually('the reminders have ended', async () => {
    const { stdout } = await rig.temporal('workflow', 'list', '--query', 'ExecutionStatus = "Running"');
    return !stdout.includes('notify/');
  });
  await recordHistory(rig, 'notices');
  await recordLatestHistory(rig, 'notify', 'notify');
  expect(new Set((await readFile(join(rig.folder, 'paged'), 'utf8')).trim().split('\n'))).toEqual(
    new Set(received.map(({ event }) => event)),
  );
  expect(await check()).toMatch(/^0 GGFLOW OK - no rebalance is running/);

  const report = JSON.parse(await rig.succeed('report', '--json'));
  expect(report.unmirrored.map(({ content }) => content)).toEqual([0, 1]);
  expect(report.phases[0].bytesCopied / report.phases[0].planned.bytesSent).toBeCloseTo(1, 0);
  await rig.complete('--rollback');
  expect(JSON.parse(await rig.succeed('report', report.planId, '--json'))).toEqual(report);
});

test('a run that is held up says by whom, and its report has the ended session and the verified rows', async () => {
  const holder = await rig.connect({ application_name: '<!channel>' });
  const pid = await queryValue(holder, 'SELECT pg_backend_pid()');
  await holder.execute('BEGIN; LOCK TABLE orders IN ROW EXCLUSIVE MODE');
  const { length: count } = (await rig.topology()).filter(({ content, role }) => content >= 0 && role === 'p');
  const shrink = ['-x', String(count - 1), '--skip-rebalance', '--lock-timeout', '0.3', '--verify'];
  const { estimate } = await eventually('the session is old', () =>
    rig.plan(...shrink).then((plan) => plan.estimate.sessionsInTheWay.length > 0 && plan),
  );
  expect(estimate.sessionsInTheWay).toMatchObject([{ pid }]);
  expect(estimate.largestTables.map(({ name }) => name)).toContain('postgres.public.orders');
  expect(await rig.succeed('rebalance', '--show-plan', ...shrink)).toMatch(
    /Time: .*an assumption of[^]*Peak disk: +sdw[^]*Users notice:[^]*Duration: +about/,
  );

  await rig.complete(...shrink, '--detach');
  expect((await notice('blocked')).text).toMatch(new RegExp(`pid ${pid} .*‹!channel›[^]*ggflow decide end-blockers`));
  await untilGauge(/^ggflow_rebalance_seconds_blocked(\{.*\})? [1-9]/m);
  const rules = await readFile(new URL('../../../monitoring/alerts.yml', import.meta.url), 'utf8');
  const metrics = await scrape();
  expect(rules.match(/ggflow_\w+/g).filter((name) => !metrics.includes(`# TYPE ${name} `))).toEqual([]);
  await rig.succeed('decide', 'end-blockers');
  await rig.untilPhase('finished');
  await holder.close();
  await recordHistory(rig, 'blockers');

  const { tables, endedSessions } = JSON.parse(await rig.succeed('report', '--json'));
  expect(tables).toMatchObject({ left: 0, mismatches: [] });
  expect(tables.rowsVerified).toBeGreaterThanOrEqual(600);
  expect(tables.longestLocks.map(({ table }) => table)).toContain('postgres.public.orders');
  expect(endedSessions.at(-1)).toMatchObject({ pid, what: expect.stringMatching(/^Terminated/) });
  expect(await rig.succeed('report')).toContain('application \\<!channel\\>');
  await rig.complete('-x', String(count), '--skip-rebalance', '-H', 'sdw1,sdw2,sdw3', ...DATADIRS);
});

test('a failure is told too, status lists a failed job, and no history or log has the URL', async () => {
  await refusal(rig.rebalance('-R', 'sdw9'));
  expect((await notice('failed')).text).toContain('no segment is on sdw9');
  await rig.ggflow('iceberg', 'insert', 'no.table', '--from', 'orders', '--catalog', rig.folder);
  await notice('failed', ({ workflowType }) => workflowType === 'icebergInsert');
  await eventually('status lists it', async () =>
    /icebergInsert\/no\.table\/\S+ failed 0:00:\d\d ago/.test(await rig.succeed('status')),
  );
  expect(await check()).toMatch(/^1 GGFLOW WARNING - 1 Iceberg job failed/);

  for (const name of ['temporal.db', 'temporal.log', 'worker.log', 'journal.log'])
    expect([name, (await readFile(join(rig.stateDir, name), 'latin1')).includes(SECRET)]).toEqual([name, false]);
  expect(JSON.parse(await rig.succeed('report', '--list', '--json')).length).toBeGreaterThanOrEqual(4);
  await rig.complete('--clean');
  expect(await refusal(rig.ggflow('report'))).toContain('no run to report on');
});
