import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { queryValue } from '../../lib/postgres/session.js';
import { requireDisposable } from './support/disposable.js';
import { createEveryKind, expectLookupsWork, fingerprint } from './support/every-kind.js';
import * as fixture from './support/fixture.js';
import { prepareKills } from './support/kills.js';

const { expandTo, shrinkTo } = fixture;
const DATABASE = 'ggflow_test_kills';
const SEED = Number(process.env.SEED ?? 1);
let cluster, user, runKill, before;

beforeAll(async () => {
  await requireDisposable();
  cluster = await fixture.openTestCluster();
  await fixture.createDatabase(cluster, DATABASE);
  user = await fixture.connectUser(DATABASE);
  await createEveryKind(user);
  before = await fingerprint(user);
  runKill = await prepareKills(cluster);
});
afterAll(async () => {
  if (!cluster) return;
  await fixture.dropDatabase(cluster, DATABASE);
  await cluster.close();
});

// The points follow the transaction from its first write to its commit. The seed picks the instant within each.
const POINTS = [
  ['guarded', 'CREATE FUNCTION', 'process'],
  ['guarded', 'on_segments.*UPDATE.*gp_distribution_policy', 'session'],
  ['stale', 'on_segments.*UPDATE.*pg_class', 'process'],
  ['heap', 'TRUNCATE', 'session'],
  ['ao_column', '^INSERT', 'process'],
  ['ao_row', '^INSERT', 'session'],
  ['partitioned', '^INSERT.*rest', 'statement'],
  ['unlogged', '^INSERT', 'process'],
  ['legacy', 'REORGANIZE', 'session'],
  ['toasted', '^DROP FUNCTION', 'process'],
  ['parent', '^COMMIT', 'process'],
  ['partitioned', '^COMMIT', 'session'],
  ['partitioned', 'REORGANIZE = true. DISTRIBUTED', 'process'],
  ['stale', 'EXPAND TABLE', 'session'],
];
const delays = fc.sample(fc.noBias(fc.nat(15)), { seed: SEED, numRuns: POINTS.length });

test.each(POINTS.map((point, index) => [...point, delays[index]]))(
  'a move of %s killed at /%s/ (%s, after %i ms) loses nothing, and can be repeated',
  async (table, at, target, delayMs) => {
    const oid = await queryValue<number>(user, 'SELECT $1::regclass::oid', [`kinds.${table}`]);
    const [first, second] = /EXPAND|DISTRIBUTED/.test(at) ? [shrinkTo(4), expandTo(6)] : [expandTo(6), shrinkTo(4)];
    const session = await cluster.connect(DATABASE);
    const resize = (to) => cluster.tables.resize(cluster, session, oid, to, fixture.OPTIONS);
    expect(await resize(first)).toEqual({ state: 'done' });
    await runKill({ at, target, delayMs, table: { database: DATABASE, oid, resize: second } });
    const { checksums, catalog } = await fingerprint(user);
    expect(checksums).toEqual(before.checksums);
    // An expand that goes leaf by leaf has left the others random.
    if (!/DISTRIBUTED/.test(at)) expect(catalog).toEqual(before.catalog);
    expect(await resize(second)).toEqual({ state: 'done' });
    expect(await fingerprint(user)).toEqual(before);
    await session.close();
  },
);

test('after the kills, every row is in its place and the catalog is sound', async () => {
  expect(await fingerprint(user)).toEqual(before);
  await expectLookupsWork(user);
  await fixture.expectCatalogClean(DATABASE);
});
