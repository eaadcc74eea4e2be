// What Temporal and the server's utilities will take. The figures are from their source.
import { expect, test } from '@jest/globals';
import { workflowIdOf } from '../../../cli/iceberg/request-run.js';
import { range } from '../../../lib/base/collections.js';
import { parallelFlags } from '../../../lib/greengage/mirrors/gprecoverseg.js';
import { pathFaults } from '../../../lib/greengage/preflight/preflight.js';
import { nextBatch } from '../../../lib/topology/run/pacing.js';
import { stepsOf } from '../../../lib/topology/run/progress.js';
import { outageWaitMs } from '../../../workflows/rebalance/calls.js';
import { parseLoadInput } from '../../../workflows/transfer/load-contracts.js';

const at = (host, datadir = '/data/mirror') => ({ host, address: host, port: 7000, datadir });
const moving = (moves) => ({ stages: [{ kind: 'moves', moves }] });

test('a workflow id fits a SQL store, and long ones stay apart', () => {
  expect(workflowIdOf('icebergInsert', 'db.events', 'r1')).toBe('icebergInsert/db.events/r1');
  const long = (request) => workflowIdOf('icebergInsert', 'д'.repeat(1024), request);
  expect(Buffer.byteLength(long('a'))).toBeLessThanOrEqual(255);
  expect(new Set([long('a'), long('a'), long('b')]).size).toBe(2);
});

test("waiting out a year's outage leaves most of a history free", () => {
  let tries = 0;
  for (let ms = 0; ms < 365 * 86_400_000; ms += outageWaitMs(ms)) tries++;
  const eventsPerTry = 11;
  expect(tries * eventsPerTry).toBeLessThan(51_200 / 2);
  expect(outageWaitMs(600_000)).toBe(10_000);
});

test('a load whose filter would overfill Temporal is refused, with a width that works', () => {
  const input = { table: 'db.t', database: 'dwh', into: 't', where: 'x'.repeat(60_000) };
  expect(() => parseLoadInput({ ...input, parallel: 128 })).toThrow('give --parallel 33');
  expect(parseLoadInput({ ...input, parallel: 33 }).parallel).toBe(33);
  expect(() => parseLoadInput({ ...input, where: '表'.repeat(60_000) })).toThrow('Shorten them');
});

test.each([
  [16, 64, []],
  [17, 1, ['-B', '17']],
  [200, 1, ['-B', '64']],
  [1, 65, ['-b', '65']],
  [20, 200, ['-B', '20', '-b', '128']],
])('gprecoverseg serves %i hosts of %i mirrors with the flags %j', (hosts, each, flags) => {
  expect(parallelFlags(range(hosts * each).map((index) => at(`sdw${index % hosts}`)))).toEqual(flags);
});

test('no batch stops more mirrors than gprecoverseg copies at once', () => {
  const topology = range(100).map((content) => ({ ...at(`p${content}`), content, dbid: content + 2, role: 'p' }));
  const moves = range(100).map((content) => ({ content, dbid: content + 200, from: at('old'), to: at(`n${content}`) }));
  const steps = stepsOf(moving(moves)).map((step) => ({ ...step, attempted: false }));
  const size = (moveMethod) => nextBatch(steps, topology, { batchSize: 128, copiesPerHost: 4, moveMethod }).length;
  expect([size('gprecoverseg'), size('staged')]).toEqual([64, 100]);
});

test.each(['/data//mirror/gpseg0', '/data/mirror/gpseg0/', '/data/./gpseg0'])(
  'a mirror in %s is not stopped for a gprecoverseg that would not find it',
  (datadir) => {
    const plan = moving([{ content: 0, dbid: 5, from: at('sdw1', datadir), to: at('sdw2') }]);
    expect(pathFaults(plan, 'gprecoverseg')).toEqual([expect.stringContaining('--move-method staged')]);
    expect(pathFaults(plan, 'staged')).toEqual([]);
  },
);
