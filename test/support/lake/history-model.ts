// Random inserts, merges, deletes, refs and maintenance, beside a model of the rows of every snapshot.
import { expect } from '@jest/globals';
import fc from 'fast-check';
import { alterTable } from '../../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../../lib/iceberg/evolve/change.js';
import { createRef, dropRef } from '../../../lib/iceberg/evolve/refs.js';
import { snapshotOfRef } from '../../../lib/iceberg/format/metadata.js';
import { nameOf, straysOf } from './lake.js';
import { scanRows } from './model.js';

const ACTIVITIES = {
  insert: ['writeShare', 'commitExport', 'settleExport'],
  merge: ['matchKeys', 'commitExport'],
  delete: ['openDelete', 'planDelete', 'commitDelete'],
  maintain: [
    ...['planCompaction', 'rewriteFiles', 'commitCompaction', 'settleExport', 'planManifests', 'commitManifests'],
    ...['expireSnapshots', 'deleteExpiredFiles', 'removeOrphans'],
  ],
};

const ids = fc.uniqueArray(fc.nat(23), { minLength: 2, maxLength: 10 });
const action = fc.oneof(
  { weight: 2, arbitrary: fc.record({ kind: fc.constant('insert'), ids }) },
  { weight: 3, arbitrary: fc.record({ kind: fc.constant('merge'), ids, equality: fc.boolean() }) },
  {
    weight: 3,
    arbitrary: fc.record({ kind: fc.constant('delete'), column: fc.constantFrom('id', 'grp'), value: fc.nat(23) }),
  },
  {
    weight: 4,
    arbitrary: fc.record({ kind: fc.constant('maintain'), retainLast: fc.constantFrom(undefined, 1, 1, 3) }),
  },
  { weight: 2, arbitrary: fc.record({ kind: fc.constantFrom('branch', 'branch', 'tag', 'drop') }) },
  {
    weight: 1,
    arbitrary: fc.record({ kind: fc.constant('spec'), partitionBy: fc.constantFrom('', 'grp', 'bucket(2, id)') }),
  },
);
const kill = fc.record({ pick: fc.nat(), moment: fc.constantFrom('during', 'during', 'after'), delayMs: fc.nat(80) });
const step = fc.record({ action, pick: fc.nat(), kill });

/** On a wired lake, every `killEvery`th job has its worker killed. Returns how many were. */
export async function expectHistoryFollowsModel(lake, { formatVersion, seed, length, killEvery }) {
  const name = `history_${formatVersion}_${seed}`;
  await lake.sql(`CREATE VIEW lake.${name} AS SELECT 1 AS id, 1 AS grp, ''::text AS note`);
  await lake.create(name, `lake.${name}`, { formatVersion, key: 'id', partitionBy: 'grp' });
  const change = (changeOf) => commitChange(lake.catalog, nameOf(name), changeOf);
  const run = (kind, ...flags) =>
    lake.succeed('iceberg', kind, `ns.${name}`, '--worker-timeout', '3', '--json', ...flags);
  /** The rows by id, of each branch and tag, and of each snapshot that there has been. */
  const refs = new Map([['main', new Map()]]);
  const snapshots = new Map();
  const branches = () => [...refs.keys()].filter((ref) => !ref.startsWith('tag'));

  async function write({ kind, ids: given, equality }, branch, note) {
    const rows = refs.get(branch);
    const written = given
      .map((id) => (kind === 'insert' ? id + 100 * note : id))
      .map((id) => [id, (id + note) % 3, note]);
    const query = `SELECT id, grp, note::text FROM (VALUES ${written.map((row) => `(${row})`)}) v (id, grp, note)`;
    const flags = equality && formatVersion > 1 ? ['--equality-deletes'] : [];
    await run(kind, '--branch', branch, '--query', query, ...flags);
    for (const row of written) rows.set(row[0], row.map(String));
  }

  async function remove({ column, value }, branch) {
    const rows = refs.get(branch);
    const where = column === 'id' ? `id BETWEEN ${value} AND ${value + 4}` : `grp = ${value % 3}`;
    await run('delete', '--branch', branch, '--where', where);
    for (const [id, [, grp]] of rows)
      if (column === 'id' ? id >= value && id <= value + 4 : grp === String(value % 3)) rows.delete(id);
  }

  const maintain = ({ retainLast }, branch) =>
    run(
      'maintain',
      '--branch',
      branch,
      '--min-input-files',
      '2',
      '--orphans-older-than',
      '0s',
      '--sole-writer',
      ...(retainLast ? ['--older-than', '0s', '--retain-last', String(retainLast)] : []),
    );

  async function changeRefs({ kind }, branch, at) {
    const last = [...refs.keys()].at(-1);
    if (kind === 'drop' && last === 'main') return;
    if (kind === 'drop') refs.delete(last);
    else refs.set(kind + at, new Map(refs.get(branch)));
    await change((metadata) =>
      kind === 'drop' ? dropRef(metadata, last) : createRef(metadata, kind + at, kind, snapshotOfRef(metadata, branch)),
    );
  }

  async function expectEverySnapshot(branch) {
    const table = await lake.table(name);
    const listOf = (rows) => [...rows.values()].sort(([a], [b]) => a - b);
    expect(Object.keys(table.metadata.refs).sort()).toEqual([...refs.keys()].sort());
    for (const { 'snapshot-id': id } of table.metadata.snapshots) {
      if (!snapshots.has(id)) snapshots.set(id, listOf(refs.get(branch)));
      expect(await scanRows(table, { snapshotId: String(id) })).toEqual(snapshots.get(id));
    }
    for (const [ref, rows] of refs)
      expect(snapshots.get(table.metadata.refs[ref]['snapshot-id'])).toEqual(listOf(rows));
  }

  const first = { action: { kind: 'insert', ids: [0, 1, 2, 3, 5, 8, 13, 21] }, pick: 0 };
  let [jobs, kills] = [0, 0];
  for (const [at, { action, pick, kill }] of [first, ...fc.sample(step, { seed, numRuns: length })].entries()) {
    const { kind } = action;
    const branch = branches()[pick % branches().length];
    const activities = kill && ACTIVITIES[kind];
    const isStruck = activities && ++jobs % killEvery === 0;
    await lake.setWires(
      isStruck ? [{ ...kill, activity: activities[kill.pick % activities.length], signal: 'SIGKILL' }] : [],
    );
    if (kind === 'insert' || kind === 'merge') await write(action, branch, at);
    else if (kind === 'delete') await remove(action, branch);
    else if (kind === 'maintain') await maintain(action, branch);
    else if (kind === 'spec') await change((metadata) => alterTable(metadata, action));
    else await changeRefs(action, branch, at);
    kills += await lake.tripped();
    await expectEverySnapshot(branch);
  }

  await lake.setWires([]);
  await maintain({ retainLast: 1 }, 'main');
  await expectEverySnapshot('main');
  const table = await lake.table(name);
  expect(await straysOf(table)).toEqual([]);
  expect(table.metadata.snapshots.length).toBeLessThanOrEqual(refs.size);
  expect(await lake.rows(name)).toEqual(snapshots.get(table.metadata.refs.main['snapshot-id']));
  expect(JSON.parse(await maintain({ retainLast: 1 }, 'main'))).toMatchObject({ outcome: 'healthy' });
  return kills;
}
