import { expect, test } from '@jest/globals';
import { renderPlanJson } from '../../cli/rebalance/render/plan-json.js';
import { renderPlanSvg } from '../../cli/rebalance/render/plan-svg.js';
import { renderPlanText } from '../../cli/rebalance/render/plan-text.js';
import { checkedPlan, cluster, edited, surveyOf } from '../lib/topology/clusters.js';

const topology = cluster('ab bd ca ab');
const plan = await checkedPlan(topology, { targetSegmentCount: 3, removeHosts: ['d'] }, surveyOf([1e9, 1e9, 1e9, 3e9]));

test('the text has the shrink, the moves, the hosts and the totals', () => {
  const text = renderPlanText(plan);
  expect(text).toContain('Total segments to shrink: 1\n\n  [1] Segment Pair:\n      Primary:\n        Content:  3');
  expect(text).toContain('Move Segment(content=1, dbid=7, role=m)\n      From: d:7001 → /data/mirror/gpseg1');
  expect(text).toMatch(/d\W+0\W+1\W+0\W+0/);
  expect(text).toMatch(
    /Copies: +1 \(proven the fewest\)\nBytes to copy: +2 GB\nSwap rounds: +0.*\nPoint of no return: step 2/,
  );
});

test('the text tells of an expansion, an empty plan and an unproven one', async () => {
  expect(renderPlanText(await checkedPlan(cluster('a b'), { targetSegmentCount: 4 }))).toContain(
    'Total segments to add: 2',
  );
  expect(renderPlanText(await checkedPlan(cluster('ab ba'), {}))).toContain('Nothing to do');
  expect(renderPlanText({ ...plan, optimal: false, lowerBound: 0 })).toContain('not proven the fewest');
});

test('the JSON has each copy and the final layout', () => {
  expect(renderPlanJson(plan)).toMatchObject({
    optimal: true,
    lowerBound: 1,
    rounds: 0,
    swaps: [],
    moves: [{ content: 1, dbid: 7, from: { host: 'd' }, to: { host: 'c' } }],
    layout: ['ab', 'bc', 'ca'].map(([p, m], content) => ({ content, primary: { host: p }, mirror: { host: m } })),
  });
});

test('the picture draws each segment before and after, and escapes its text', () => {
  const svg = renderPlanSvg({ ...plan, before: edited(plan.before, 2, { datadir: '/data/<a>&b' }) });
  expect(svg.match(/<title>dbid/g)).toHaveLength(8 + 6);
  expect(svg).toContain('/data/&#60;a&#62;&#38;b');
});
