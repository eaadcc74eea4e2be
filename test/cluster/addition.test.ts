import { readFile, readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { pollUntil } from '../../lib/base/poll.js';
import { editCatalog, listDatabases, readTopology } from '../../lib/greengage/cluster/catalog.js';
import { addSegments, undoHalfAddedSegments } from '../../lib/greengage/resize/segment-addition.js';
import { removeSegments } from '../../lib/greengage/resize/segment-removal.js';
import { escapeLiteral, queryValue, withSession } from '../../lib/postgres/session.js';
import { dataSegments, segmentCount } from '../../lib/topology/model/topology.js';
import { requireDisposable } from './support/disposable.js';
import { createEveryKind, expectLookupsWork, fingerprint } from './support/every-kind.js';
import * as fixture from './support/fixture.js';

const { connectUser, expandTo, shrinkTo } = fixture;
const [DATABASE, CLOSED] = ['ggflow_test_addition', 'ggflow_test_closed'];
let cluster, original, before, tablespace;

const inDatabase = (work) => withSession(connectUser(DATABASE), work);
const topology = () => readTopology(cluster.session);
const add = (segments) => addSegments(cluster, segments, { hbaHostnames: false });
const gpexpandState = async () => [
  ...(await readdir(cluster.coordinatorDir)).filter((file) => /^gpexpand\.(status|gp_)/.test(file)),
  ...(await cluster.session.query(`SELECT nspname FROM pg_namespace WHERE nspname = 'gpexpand'`)),
];
const onEveryHost = (script) =>
  Promise.all(
    [...new Set(original.map((s) => s.address))].map((host) => cluster.hosts.run(host, script, [tablespace])),
  );

/** A removed content in its old place, with the dbids that gpexpand demands. */
async function successors(content) {
  const last = Math.max(...(await topology()).map(({ dbid }) => dbid));
  return original.filter((s) => s.content === content).map((s, index) => ({ ...s, dbid: last + 1 + index }));
}

/** Starts adding segments, and kills gpexpand with its children once its status file shows `status`. */
async function killSetUpAt(status, segments) {
  const stop = new AbortController();
  const adding = addSegments({ ...cluster, signal: stop.signal }, segments, { hbaHostnames: false });
  const read = (file) => readFile(join(cluster.coordinatorDir, file), 'utf8').catch(() => '');
  const reached = pollUntil(async () => (await read('gpexpand.status')).includes(status), {
    intervalMs: 10,
    signal: stop.signal,
  });
  await Promise.race([reached, adding]).finally(() => stop.abort());
  const stat = await readFile(`/proc/${Number(await read('gpexpand.pid'))}/stat`, 'utf8');
  process.kill(-Number(stat.split(') ')[1].split(' ')[2]), 'SIGKILL');
  await expect(adding).rejects.toThrow();
}

beforeAll(async () => {
  await requireDisposable();
  cluster = await fixture.openTestCluster();
  original = await topology();
  tablespace = join(dirname(dirname(dataSegments(original)[0].datadir)), 'ggflow_test_space');
  await onEveryHost('mkdir -p "$1"');
  await cluster.session.execute(`CREATE TABLESPACE ggflow_test LOCATION ${escapeLiteral(tablespace)}`);
  for (const name of [DATABASE, CLOSED]) await fixture.createDatabase(cluster, name);
  await editCatalog(cluster, (s) =>
    s.execute('UPDATE pg_database SET datallowconn = false WHERE datname = $1', [CLOSED]),
  );
  before = await inDatabase(async (user) => {
    await createEveryKind(user);
    await user.execute('ALTER TABLE kinds.heap SET TABLESPACE ggflow_test');
    return fingerprint(user);
  });
});
afterAll(async () => {
  if (!cluster) return;
  for (const name of [DATABASE, CLOSED]) await fixture.dropDatabase(cluster, name);
  await cluster.session.execute('DROP TABLESPACE IF EXISTS ggflow_test');
  await onEveryHost('rm -rf "$1"');
  await cluster.close();
});

// Each test starts from the cluster that the one before it left.
test('every kind of relation survives the loss of two removed segments', async () => {
  await fixture.resizeEveryDatabase(cluster, shrinkTo(4));
  expect(await removeSegments(cluster, 4, { lockTimeoutMs: 5000 })).toEqual({ state: 'removed' });
  await fixture.discardSegments(
    cluster,
    original.filter(({ content }) => content >= 4),
  );
  expect(await inDatabase(fingerprint)).toEqual(before);
  await inDatabase(expectLookupsWork);
});

test('a directory that holds files is refused', async () => {
  const [primary, mirror] = await successors(4);
  await expect(add([primary, { ...mirror, datadir: tablespace }])).rejects.toThrow(/is not empty/);
  expect(await gpexpandState()).toEqual([]);
});

test('a set-up killed once its segments are built is undone', async () => {
  const segments = await successors(4);
  await killSetUpAt('BUILD_SEGMENTS_DONE', segments);
  await undoHalfAddedSegments(cluster);
  expect([segmentCount(await topology()), await gpexpandState()]).toEqual([4, []]);
  for (const { address, datadir } of segments) {
    expect(await cluster.hosts.run(address, '[ -e "$1" ] || echo gone', [datadir])).toBe('gone');
  }
});

test('a set-up killed while it copies the coordinator is started again', async () => {
  const segments = await successors(4);
  await killSetUpAt('BUILD_SEGMENT_TEMPLATE_STARTED', segments);
  await add(segments);
  expect([segmentCount(await topology()), await gpexpandState()]).toEqual([5, []]);
});

test('the set-up leaves partitions alone, and leaves that release 0.1.0 had it make random get their key back', async () => {
  const key = `SELECT distkey::text FROM gp_distribution_policy WHERE localoid = 'kinds.part_external_1_prt_inside'::regclass`;
  expect(await inDatabase((user) => queryValue(user, key))).toBe('1');
  await inDatabase((user) => user.execute('ALTER TABLE kinds.part_external EXPAND PARTITION PREPARE'));
  expect(await inDatabase((user) => queryValue(user, key))).toBe('');
  await fixture.resizeEveryDatabase(cluster, expandTo(5));
  expect(await inDatabase(fingerprint)).toEqual(before);
});

test('a set-up killed after it changed the catalog is finished, and a repeat changes nothing', async () => {
  const segments = await successors(5);
  await killSetUpAt('UPDATE_CATALOG_DONE', segments);
  await add(segments);
  await add(segments);
  const layout = (rows) => rows.map((row) => ({ ...row, dbid: 0 }));
  expect([layout(await topology()), await gpexpandState()]).toEqual([layout(original), []]);
});

test('the tables spread over the new segments with nothing lost, and a closed database is still closed', async () => {
  await fixture.resizeEveryDatabase(cluster, expandTo(6));
  expect(await inDatabase(fingerprint)).toEqual(before);
  await inDatabase(expectLookupsWork);
  expect(await listDatabases(cluster.session)).toContainEqual(
    expect.objectContaining({ name: CLOSED, allowsConnections: false }),
  );
  // It is closed on the coordinator only, which gpcheckcat would report.
  await fixture.dropDatabase(cluster, CLOSED);
  await fixture.expectCatalogClean(DATABASE);
});
