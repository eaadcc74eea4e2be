import { expect, test } from '@jest/globals';
import { estimatePhases } from '../../../lib/topology/review/estimate.js';
import { checkedPlan, cluster } from './clusters.js';

const GB = 1e9;
const METHOD = { batchSize: 16, copiesPerHost: 4, moveMethod: 'staged', tableMethod: 'online' };
const SIZES = {
  bytesByContent: new Map([0, 1, 2, 3, 4, 5].map((content) => [content, 101 * GB])),
  catalogBytes: GB,
  tables: [{ bytes: 600 * GB }, { bytes: 6 * GB, kind: 'replicated' }],
};
const phasesOf = async (target, method = {}, history = []) =>
  estimatePhases(await checkedPlan(cluster('ab ab bc bc ca ca'), target), SIZES, { ...METHOD, ...method }, history);

test('a shrink writes the departing share, and its later moves copy the grown segments', async () => {
  const [tables, remove, moves] = await phasesOf({ targetSegmentCount: 3 });
  expect(tables).toMatchObject({ bytesRead: 600 * GB, bytesWritten: 300 * GB, bytesSent: 300 * GB });
  expect(tables.basis).toMatch(/^an assumption of 50 MB\/s/);
  expect(remove.bytesWritten).toBe(0);
  expect(moves.bytesSent % (201 * GB)).toBe(0);
  expect(moves.bytesSent).toBeGreaterThan(0);
});

test('an expand copies the catalog and the replicated tables, and under the locked method rewrites everything', async () => {
  const target = { targetSegmentCount: 9 };
  const [add, online] = await phasesOf(target);
  expect([add.bytesSent, online.bytesWritten]).toEqual([6 * GB, 203 * GB]);
  expect((await phasesOf(target, { tableMethod: 'locked' }))[1].bytesWritten).toBe(603 * GB);
});

test('earlier phases of the same kind correct the time and the WAL, but not below a rate limit', async () => {
  const target = { targetSegmentCount: 3 };
  const [first] = await phasesOf(target);
  const earlier = (kind) => [
    { kind, assumed: { seconds: 100, walBytes: 10 * GB }, measured: { seconds: 25, walBytes: 15 * GB } },
  ];
  const [second] = await phasesOf(target, {}, earlier(first.kind));
  expect(second.seconds / first.seconds).toBeCloseTo(0.25, 2);
  expect([second.walBytes, second.basis]).toEqual([
    1.5 * first.walBytes,
    expect.stringContaining('last 1 phase of the kind'),
  ]);
  expect((await phasesOf(target, {}, earlier('expand, online')))[0]).toEqual(first);
  expect((await phasesOf(target, { maxTableRate: 1e6 }, earlier(first.kind)))[0]).toMatchObject({
    seconds: 606_004,
    basis: 'the rate limit',
  });
});

test('a small run that mostly waited does not multiply the time of a large one', async () => {
  const target = { targetSegmentCount: 3 };
  const [first] = await phasesOf(target);
  const [second] = await phasesOf(target, {}, [
    { kind: first.kind, assumed: { seconds: 10, walBytes: 1 }, measured: { seconds: 150, walBytes: 9 } },
  ]);
  expect([second.seconds - first.seconds, second.walBytes - first.walBytes]).toEqual([14 * 60, 8 * GB]);
});
