// A second run's estimate, beside what the run then takes.
import { readFile } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { sum } from '../../lib/base/collections.js';
import { queryValue } from '../../lib/postgres/session.js';
import { DATADIRS, built, openRig } from '../support/rig.js';

const DATABASE = 'ggflow_test_estimates';
const TPCH = built('../.tools/tpch');
const AWAY = ['-x', '4', '-H', 'sdw1,sdw2', ...DATADIRS];
const BACK = ['-x', '6', '-H', 'sdw1,sdw2,sdw3', ...DATADIRS];
const LONGEST_MS = 1_800_000;
let rig, session, names;

/** The pages of the tables on some segments. */
const bytesOn = (condition) =>
  queryValue(
    session,
    `SELECT sum(bytes)::float8 FROM (SELECT pg_table_size(oid) AS bytes FROM gp_dist_random('pg_class')
      WHERE relname = ANY ($1) AND gp_segment_id ${condition}) parts`,
    [names],
  );

beforeAll(async () => {
  rig = await openRig();
  await rig.sql(`CREATE DATABASE ${DATABASE}`);
  session = await rig.connect({ database: DATABASE });
  const { tables } = JSON.parse(await readFile(`${TPCH}/tpch.json`, 'utf8'));
  names = Object.keys(tables);
  for (const [name, columns] of Object.entries(tables)) {
    await session.execute(
      `CREATE TABLE ${name} (${columns.map((column) => column.join(' '))}) DISTRIBUTED BY (${columns[0][0]}); COPY ${name} FROM '${TPCH}/${name}.csv' CSV`,
    );
  }
  await rig.complete('--clean');
  for (const target of [AWAY, BACK]) await rig.complete(...target);
  // The second time there is more to move, so that the first run's figures cannot just be repeated.
  await session.execute('INSERT INTO lineitem SELECT * FROM lineitem');
  for (const name of names) await session.execute(`VACUUM FULL ${name}`);
}, LONGEST_MS);
afterAll(async () => {
  await session.close();
  await rig.sql(`DROP DATABASE ${DATABASE}`).finally(rig.close);
});

test.each([
  ['shrink', AWAY, '< 4'],
  ['expand', BACK, '>= 4'],
])(
  'a second %s takes within 20%% of its estimated bytes, and a factor of two of its time',
  async (_, target, receivers) => {
    const { estimate } = await rig.plan(...target);
    const before = (await bytesOn(receivers)) ?? 0;
    await rig.complete(...target);
    const report = JSON.parse(await rig.succeed('report', '--json'));
    const tables = estimate.phases.find(({ walBytes }) => walBytes > 0);
    const copying = estimate.phases.filter(({ walBytes }) => walBytes === 0);
    const ratios = {
      written: tables.bytesWritten / ((await bytesOn(receivers)) - before),
      wal: tables.walBytes / report.phases[tables.step - 1].walBytes,
      copied:
        sum(copying.map(({ bytesSent }) => bytesSent)) / sum(report.phases.map(({ bytesCopied = 0 }) => bytesCopied)),
    };
    console.log({
      ...ratios,
      estimated: estimate.seconds,
      seconds: report.seconds,
      unmirrored: JSON.stringify(report.unmirrored),
    });
    expect(tables.basis).toMatch(/^this cluster's last/);
    expect(Object.entries(ratios).filter(([, ratio]) => !(Math.abs(ratio - 1) <= 0.2))).toEqual([]);
    expect(Math.abs(Math.log2(estimate.seconds / report.seconds))).toBeLessThanOrEqual(1);
  },
  LONGEST_MS,
);
