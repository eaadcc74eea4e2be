import Table from 'cli-table3';
import { range } from '../lib/base/collections.js';
import { seededRandom } from '../lib/base/random.js';
import type { Survey, Target } from '../lib/topology/model/plan.js';
import type { Role, Segment, Topology } from '../lib/topology/model/topology.js';
import { planRebalance } from '../lib/topology/planner.js';
import { totalsOf } from '../lib/topology/review/summary.js';
import { violationsOf } from '../lib/topology/review/verify.js';

const SIZES = [
  { segments: 1000, hosts: 50, seconds: 10 },
  { segments: 4096, hosts: 128, seconds: 60 },
];
const MAX_GAP = 0.02;

/** `drifted` has a fifth of its pairs on random hosts; `random` has all of them so. */
type Shape = 'grouped' | 'spread' | 'drifted' | 'random';

const hostName = (index: number): string => `sdw${index + 1}`;

function cluster(shape: Shape, segments: number, hosts: number): Topology {
  const random = seededRandom(segments);
  const perHost = segments / hosts;
  const used = range(hosts).map(() => 0);
  const segment = (content: number, role: Role, at: number): Segment => ({
    dbid: 2 + content + (role === 'm' ? segments : 0),
    content,
    role,
    preferredRole: role,
    mode: 's',
    status: 'u',
    host: hostName(at),
    address: hostName(at),
    port: (role === 'p' ? 6000 : 7000) + used[at]!++,
    datadir: `/data/${role === 'p' ? 'primary' : 'mirror'}/gpseg${content}`,
  });
  return range(segments).flatMap((content) => {
    const scattered = shape === 'random' || (shape === 'drifted' && random(5) === 0);
    const primary = scattered ? random(hosts) : Math.floor(content / perHost);
    const orderlyStep = shape === 'spread' ? content % perHost : 0;
    const step = scattered ? random(hosts - 1) : orderlyStep;
    return [segment(content, 'p', primary), segment(content, 'm', (primary + 1 + step) % hosts)];
  });
}

function requests(segments: number, hosts: number): [string, Shape, Target, Survey?][] {
  const fresh = (count: number): string[] => range(count).map((index) => hostName(hosts + index));
  const some = (count: number): string[] => range(count).map((index) => hostName(7 * index));
  const random = seededRandom(hosts);
  const bytesByContent = new Map(range(segments).map((content) => [content, (900 + random(200)) * 1e9]));
  // Racks of eight hosts in a row, as a ring of mirrors is usually cabled. The fresh hosts are twice the size if weighted.
  const racked = range(hosts + 8).map((index) => ({ host: hostName(index), rack: String(index >> 3) }));
  const weighted = racked.map((line, index) =>
    index < hosts ? line : { ...line, rack: String(index % 4), weight: 2 },
  );
  return [
    ['racks, remove 1 host', 'grouped', { removeHosts: some(1), hostsInfo: racked }],
    ['racks, remove 1 host', 'spread', { removeHosts: some(1), hostsInfo: racked }],
    ['racks, add 8 large hosts', 'grouped', { addHosts: fresh(8), hostsInfo: weighted }],
    ['racks, add 8 large hosts', 'spread', { addHosts: fresh(8), hostsInfo: weighted }],
    ['add 1 host', 'grouped', { addHosts: fresh(1) }],
    ['remove 10 hosts', 'grouped', { removeHosts: range(10).map((index) => hostName(4 * index)) }],
    ['add 7 hosts', 'grouped', { addHosts: fresh(7) }],
    ['add 7 hosts', 'spread', { addHosts: fresh(7) }],
    ['add 7 hosts, keep roles', 'grouped', { addHosts: fresh(7), keepRoles: true }],
    ['remove 5 hosts', 'grouped', { removeHosts: some(5) }],
    ['remove 5 hosts', 'spread', { removeHosts: some(5) }],
    ['replace 5 hosts', 'grouped', { removeHosts: some(5), addHosts: fresh(5) }],
    ['shrink by a quarter', 'grouped', { targetSegmentCount: (segments * 3) / 4 }],
    ['to spread', 'grouped', { mirrorMode: 'spread' }],
    ['to grouped', 'spread', { mirrorMode: 'grouped' }],
    ['to grouped, sizes known', 'drifted', { mirrorMode: 'grouped' }, { bytesByContent }],
    ['to grouped', 'random', { mirrorMode: 'grouped' }],
    ['to grouped, keep roles', 'random', { mirrorMode: 'grouped', keepRoles: true }],
    ['to spread', 'random', { mirrorMode: 'spread' }],
  ];
}

const table = new Table({
  head: ['Segments', 'Hosts', 'Start', 'Request', 'Wall s', 'CPU s', 'Copies', 'Bound', 'Swaps', 'Result'],
  style: { head: [], border: [], compact: true },
});
// An argument picks the cases whose name holds it, such as "1000 spread:".
const filter = process.argv[2] ?? '';
for (const { segments, hosts, seconds } of SIZES) {
  for (const [request, shape, target, survey] of requests(segments, hosts)) {
    const name = `${segments} ${shape}: ${request}`;
    if (!name.includes(filter)) continue;
    console.error(`Planning ${name}`);
    const topology = cluster(shape, segments, hosts);
    const started = { wall: performance.now(), cpu: process.cpuUsage() };
    const plan = await planRebalance(topology, target, survey);
    const wall = (performance.now() - started.wall) / 1000;
    const { user, system } = process.cpuUsage(started.cpu);

    const { copies, swaps } = totalsOf(plan);
    const gap = plan.optimal ? 0 : copies / plan.lowerBound - 1;
    const misses = violationsOf(plan, survey);
    if (wall > seconds) misses.push(`over ${seconds} s`);
    if (gap > MAX_GAP) misses.push(`over ${100 * MAX_GAP}%`);
    if (misses.length > 0) process.exitCode = 1;
    const result = [plan.optimal ? 'optimal' : `within ${(100 * gap).toFixed(2)}%`, ...misses].join(', ');
    const times = [wall, (user + system) / 1e6].map((time) => time.toFixed(1));
    table.push([segments, hosts, shape, request, ...times, copies, plan.lowerBound, swaps, result]);
  }
}
console.log(table.toString());
