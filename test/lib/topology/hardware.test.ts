// Racks, weights and disks.
import { dirname } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { groupBy, range } from '../../../lib/base/collections.js';
import { readTarget } from '../../../lib/greengage/planning/input-files.js';
import { parseHostsInfo } from '../../../lib/topology/files/hosts-info.js';
import { parseDatadirs } from '../../../lib/topology/files/lists.js';
import { formatPlanFile, parsePlanFile } from '../../../lib/topology/files/plan-file.js';
import { pairsOf } from '../../../lib/topology/model/layout.js';
import { applyStages, movesOf } from '../../../lib/topology/model/plan.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { anyPairs, checkedPlan, cluster, rackSharingMoves } from './clusters.js';

/** `a1 b1 c2*3` has a and b in one rack, and c in another with the weight 3. */
const infoOf = (text) =>
  text.split(' ').map((word) => {
    const [, host, rack, weight] = /^(\w)(\d)?(?:\*(.+))?$/.exec(word);
    return { host, ...(rack && { rack }), ...(weight && { weight: Number(weight) }) };
  });
const ring = (hosts, perHost) =>
  [...hosts].flatMap((host, at) => range(perHost).map(() => host + hosts[(at + 1) % hosts.length]));
const finalPairs = (plan) => pairsOf(applyStages(plan.before, plan.stages));
const countOn = (plan, host, role) => finalPairs(plan).filter((pair) => pair[role].host === host).length;
const DISKS = ['/d1/p', '/d1/m', '/d2/p', '/d2/m', '/d3/p', '/d3/m'];

const requests = (hosts, minHosts, maxSegments) =>
  fc.record({
    pairs: anyPairs([...hosts].slice(0, -2), maxSegments / 2, maxSegments),
    targetHosts: fc.subarray([...hosts], { minLength: minHosts }),
    hostsInfo: fc.tuple(
      ...[...hosts].map((host) =>
        fc.record({ host: fc.constant(host), rack: fc.constantFrom(...'1234'), weight: fc.constantFrom(1, 1, 1, 2) }),
      ),
    ),
    mirrorMode: fc.constantFrom('grouped', 'spread'),
    keepRoles: fc.boolean(),
    targetDatadirs: fc.constantFrom(DISKS.slice(0, 4), DISKS),
  });

test.each([
  ['a few hosts', requests('abcdefgh', 6, 20), 80],
  ['many hosts', requests('abcdefghijklmnopqr', 14, 60), 25],
])(
  'a plan for %s keeps racks apart all the way, gives each its share, and fills disks evenly',
  async (_, cases, numRuns) => {
    let planned = 0;
    await fc.assert(
      fc.asyncProperty(cases, async ({ pairs, ...target }) => {
        const plan = await checkedPlan(cluster(pairs), target).catch((error) => {
          expect(error.message).toMatch(/fits --hosts-info\. .*\. (Add|Raise) |need two racks/);
        });
        if (!plan) return;
        planned++;
        const infoAt = (host) => target.hostsInfo.find((line) => line.host === host);
        const total = target.targetHosts.reduce((weight, host) => weight + infoAt(host).weight, 0);
        expect(
          finalPairs(plan).filter(({ primary, mirror }) => infoAt(primary.host).rack === infoAt(mirror.host).rack),
        ).toEqual([]);
        if (!target.keepRoles || !/in one rack for a while/.test(plan.warnings.join()))
          expect(rackSharingMoves(plan)).toEqual([]);
        for (const host of target.targetHosts) {
          for (const role of ['primary', 'mirror'])
            expect(Math.abs(countOn(plan, host, role) - (pairs.length * infoAt(host).weight) / total)).toBeLessThan(1);
          if (pairs.flat().includes(host)) continue;
          const folders = finalPairs(plan).flatMap(({ primary, mirror }) =>
            [primary, mirror].filter((copy) => copy.host === host),
          );
          for (const role of 'pm') {
            const counts = target.targetDatadirs
              .filter((folder) => folder.endsWith(role))
              .map((folder) => folders.filter(({ datadir }) => dirname(datadir) === folder).length);
            expect(Math.max(...counts) - Math.min(...counts)).toBeLessThanOrEqual(1);
          }
        }
        expect(parsePlanFile(formatPlanFile(plan), 'plan.json')).toEqual(plan);
        expect((await planRebalance(applyStages(plan.before, plan.stages), target)).stages).toEqual([]);
      }),
      { seed: 19, numRuns },
    );
    expect(planned).toBeGreaterThan(numRuns / 4);
  },
);

test('a host twice the size gets twice the segments, and --expand gives it twice as many new ones', async () => {
  const hostsInfo = infoOf('a b c d e*2 f*2');
  const moved = await checkedPlan(cluster(ring('abcd', 4)), { addHosts: ['e', 'f'], hostsInfo });
  expect([...'abcdef'].map((host) => countOn(moved, host, 'primary'))).toEqual([2, 2, 2, 2, 4, 4]);
  const grown = await checkedPlan(cluster(ring('abcd', 2)), { addHosts: ['e', 'f'], expand: true, hostsInfo });
  expect([movesOf(grown.stages), countOn(grown, 'e', 'mirror')]).toEqual([[], 4]);
});

test('a dead host is rebuilt outside the rack of each survivor', async () => {
  const before = cluster(ring('acbd', 2)).map((row) => {
    const isPartner = row.role === 'm' && row.host === 'c';
    return row.host === 'a' ? { ...row, status: 'd', role: 'm' } : isPartner ? { ...row, role: 'p' } : row;
  });
  const plan = await checkedPlan(before, { removeHosts: ['a'], addHosts: ['e'], hostsInfo: infoOf('b1 c2 d2 e1') });
  expect([movesOf(plan.stages).length, rackSharingMoves(plan)]).toEqual([4, []]);
});

test.each([
  ['a1 b1 c1 d2', {}, /rack 1 \(a, b, c\) is more than half.* Add 2 hosts in other racks, or leave 2 of these out\.$/],
  ['a1 b1 c1 d1', {}, /need two racks, and every host is in rack 1/],
  ['a b c d*1.5', {}, /too few for d\. Add a host of weight 1.5.* It would also work with --mirror-mode spread\.$/],
  ['a b c d*0.1', {}, /d comes to less than one segment/],
  [
    'a1 b1 c2 d2',
    { mirrorMode: 'spread', targetSegmentCount: 12 },
    /--mirror-mode grouped, or with --target-segment-count 8\.$/,
  ],
  ['a b c', {}, /has no line for d/],
])('an impossible request for %s says what would work', async (hosts, more, message) => {
  const target = { hostsInfo: infoOf(hosts), mirrorMode: 'grouped', targetSegmentCount: 9, ...more };
  await expect(planRebalance(cluster(ring('abcd', 2)), target)).rejects.toThrow(message);
});

test('--skip-rebalance mirrors new segments in another rack, and names the contents that it leaves in one', async () => {
  const plan = await checkedPlan(cluster(ring('abcd', 1)), {
    targetSegmentCount: 8,
    skipRebalance: true,
    hostsInfo: infoOf('a1 b1 c2 d2'),
  });
  expect(plan.warnings).toContain('--skip-rebalance leaves both copies of content 0, 2 in one rack.');
});

test('a host that replaces one with two disks fills both, and one -d for it is warned of', async () => {
  const before = cluster(ring('abc', 4)).map((row) => ({
    ...row,
    datadir: row.datadir.replace('/data/', `/data${1 + (row.content % 2)}/`),
  }));
  const replace = { removeHosts: ['c'], addHosts: ['d'] };
  const plan = await checkedPlan(before, await readTarget({ ...replace, targetDatadirs: ['/x/p,/x/m', '/y/p,/y/m'] }));
  const folders = groupBy(movesOf(plan.stages), ({ to }) => dirname(to.datadir));
  expect(Object.fromEntries([...folders].map(([folder, { length }]) => [folder, length]))).toEqual({
    '/x/p': 2,
    '/x/m': 2,
    '/y/p': 2,
    '/y/m': 2,
  });
  expect(plan.warnings).toEqual([]);
  expect(await readTarget(plan.target)).toEqual(plan.target);
  const cramped = await checkedPlan(before, { ...replace, targetDatadirs: ['/x/p', '/x/m'] });
  expect(cramped.warnings).toEqual([
    expect.stringMatching(/names 1 disk for d, .*\/data1\/primary, \/data2\/primary\. .*repeat -d/),
  ]);
});

test('directories that could be pairs in two ways are refused', () => {
  expect(parseDatadirs('/a/p,/a/m\r\n/b/p,/b/m\r\n', 'f')).toEqual(['/a/p', '/a/m', '/b/p', '/b/m']);
  for (const text of ['/a/p\n/b/p\n/a/m\n/b/m', '/a/p,/b/p,/a/m,/b/m'])
    expect(() => parseDatadirs(text, 'f')).toThrow('needs two directories');
});

test.each([
  'host,rack,weight\nsdw1,Row A,1\nsdw2,Row B,1.5\n',
  '\ufeffInventory;;\r\n\r\nWeight;Owner;Hostname;Rack\r\n1;"dba; ops";sdw1;Row  A\r\n;;;\r\n1,5;;sdw2;"Row B"',
  '# from the CMDB\n"host"\t"rack"\t"weight"\n sdw1 \tRow A\t\nsdw2\tRow B\t1.50E+00',
])('--hosts-info is read as people save it: %j', (text) => {
  expect(parseHostsInfo(text, 'f')).toEqual([
    { host: 'sdw1', rack: 'Row A', weight: 1 },
    { host: 'sdw2', rack: 'Row B', weight: 1.5 },
  ]);
});

test.each([
  ['sdw1,r1,1', 'no column named host'],
  ['host,rack\n', 'lists no host'],
  ['host,rack\nsdw1,r1\nsdw2,', 'line 3: sdw2 has no usable rack'],
  ['host,rack\nsdw1,r1\nsdw2,#N/A', 'line 3: sdw2 has no usable rack'],
  ['host,rack\nsdw1,r1\nSDW1,r2', 'line 3: SDW1 is named twice'],
  ['host,weight\nsdw1,0', 'line 2: the weight "0"'],
  ['host,weight\nsdw1,1,5', 'line 2: it has more cells'],
  ['host;weight\nsdw1;1,500', 'the weight "1,500"'],
  ['host,rack,rack\nsdw1,a,b', 'has rack twice'],
  ['host,rack\nsdw 1,a', 'is not a host name'],
])('--hosts-info refuses %j', (text, cause) => {
  expect(() => parseHostsInfo(text, 'f')).toThrow(cause);
});
