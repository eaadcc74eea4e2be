import { expect, test } from '@jest/globals';
import { formatPlanFile, parsePlanFile } from '../../../lib/topology/files/plan-file.js';
import { violationsOf } from '../../../lib/topology/review/verify.js';
import { checkedPlan, cluster, surveyOf } from './clusters.js';

const topology = cluster('ab ab bc bc ca ca');
const shrink = await checkedPlan(topology, { targetSegmentCount: 4, targetHosts: ['b', 'd'] });
const expand = await checkedPlan(topology, { expand: true, addHosts: ['d', 'e'] });

const firstMove = (file) => file.steps[2].moves[0];
const primaryOf = (file, { content }) => file.before.find((row) => row.content === content && row.role === 'p');
const swapStep = (file) => file.steps.find(({ kind }) => kind === 'swaps');

function parseEdited(plan, edit) {
  const file = JSON.parse(formatPlanFile(plan));
  edit(file);
  return parsePlanFile(JSON.stringify(file), 'plan.json');
}

test('a saved plan shows its numbered steps and point of no return, and reads back the same', () => {
  const plan = { ...shrink, cluster: '7001' };
  const file = JSON.parse(formatPlanFile(plan));
  expect(file.steps[file.pointOfNoReturn.step - 1]).toMatchObject({ step: 2, kind: 'remove' });
  expect(parsePlanFile(formatPlanFile(plan), 'plan.json')).toEqual(plan);
});

test('a safe edit is kept', () => {
  expect(parseEdited(shrink, (file) => (firstMove(file).to.port = 9999)).stages[2].moves[0].to.port).toBe(9999);
});

test.each([
  ['moves a primary', (f) => (firstMove(f).dbid = primaryOf(f, firstMove(f)).dbid), 'only a mirror can move'],
  ['joins a pair', (f) => (firstMove(f).to.host = primaryOf(f, firstMove(f)).host), 'both copies'],
  ['joins a pair by address', (f) => (firstMove(f).to.address = primaryOf(f, firstMove(f)).address), 'is a name of'],
  ['moves a copy within its host', (f) => (firstMove(f).to.host = firstMove(f).from.host), 'would move within'],
  ['misstates a source', (f) => (firstMove(f).from.datadir = '/home'), 'not at'],
  ['reuses a port', (f) => (f.steps[2].moves[1].to = { ...firstMove(f).to, datadir: '/x' }), 'is in use'],
  [
    'nests a directory',
    (f) => (f.steps[2].moves[1].to = { ...firstMove(f).to, port: 9, datadir: '/data' }),
    'overlaps',
  ],
  ['has a relative directory', (f) => (firstMove(f).to.datadir = 'data'), 'not an absolute path'],
  ['has an option for a host', (f) => (firstMove(f).to.address = '-v'), 'not a host name'],
  ['repeats a move', (f) => f.steps[2].moves.push(firstMove(f)), 'more than once'],
  ['reverses a swap', (f) => (swapStep(f).swaps[0].promote = swapStep(f).swaps[0].demote), 'must promote'],
  ['removes segments before their rows', (f) => f.steps.shift(), 'tables then remove'],
  ['removes more than it emptied', (f) => (f.steps[0].segmentCount = 5), 'left with 4'],
  ['removes half a pair', (f) => f.steps[1].segments.pop(), 'not safe'],
  ['removes the coordinator', (f) => f.steps[1].segments.push(f.before[0]), 'dbid 1 is not a segment'],
  ['has a wrong type', (f) => (firstMove(f).to.port = 'x'), 'malformed at steps[2].moves[0].to.port'],
  ['has another version', (f) => (f.version = 2), 'format version 2'],
])('a plan that %s is refused', (_name, edit, message) => {
  expect(() => parseEdited(shrink, edit)).toThrow(message);
});

test.each([
  ['leaves a gap in the dbids', (f) => (f.steps[0].segments[0].dbid = 99), 'without gaps'],
  ['adds a segment out of its role', (f) => (f.steps[0].segments[0].role = 'm'), 'preferred role'],
])('an expansion that %s is refused', (_name, edit, message) => {
  expect(() => parseEdited(expand, edit)).toThrow(message);
});

test.each([
  ['{\n"format" 1}', 'not valid JSON at line 2'],
  ['{"moves": []}', 'is not a saved plan'],
])('%j is refused', (text, message) => {
  expect(() => parsePlanFile(text, 'plan.json')).toThrow(message);
});

test('the checker sees full disks, busy ports and a missed target', () => {
  const { host, port } = shrink.stages[2].moves[0].to;
  expect(violationsOf(shrink, surveyOf(Array(6).fill(100), { d: 200 })).join()).toContain('disks of d would overfill');
  expect(violationsOf(shrink, { busyPortsByHost: new Map([[host, [port]]]) }).join()).toContain('is in use');
  expect(violationsOf({ ...shrink, stages: shrink.stages.slice(0, 2) }).join()).toContain('unbalanced');
});
