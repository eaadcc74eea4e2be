import { expect } from '@jest/globals';
import { withSession } from '../../lib/postgres/session.js';
import { distanceFrom, hostPairOf, isBalanced, pairsOf } from '../../lib/topology/model/layout.js';
import { dataSegments, locationOf } from '../../lib/topology/model/topology.js';
import { healthFaultsOf } from '../../lib/topology/run/drift.js';
import { IS_REAL } from './rig.js';

/** In the form of `--show-plan --json`. */
export const layoutOf = (topology) =>
  pairsOf(topology).map(({ content, primary, mirror }) => ({
    content,
    primary: { dbid: primary.dbid, ...locationOf(primary) },
    mirror: mirror ? { dbid: mirror.dbid, ...locationOf(mirror) } : null,
  }));

export const currentLayout = async (rig) => layoutOf(await rig.topology());

export const exists = async (rig, { address, datadir }) =>
  (await rig.hosts.run(address, '[ ! -e "$ROOT$1" ] || echo yes', [datadir])) === 'yes';

/** Every pair is in sync and in role, and no primary keeps a slot or a setting of ours. */
export async function expectWhole(rig) {
  const topology = await rig.topology();
  expect(healthFaultsOf(topology)).toEqual([]);
  for (const primary of dataSegments(topology).filter(({ role }) => role === 'p')) {
    await withSession(rig.connectSegment(primary), async (session) => {
      expect(await session.query(`SELECT slot_name FROM pg_replication_slots WHERE slot_name LIKE 'ggflow%'`)).toEqual(
        [],
      );
      const [{ text }] = await session.query(`SELECT pg_read_file('postgresql.auto.conf') AS text`);
      expect(text).not.toContain('grace_period');
    });
  }
}

export async function expectBalanced(rig, hosts, mode) {
  const layout = pairsOf(await rig.topology()).map(hostPairOf);
  expect({ layout, balanced: isBalanced(layout, hosts), misfits: distanceFrom(mode, layout) }).toEqual({
    layout,
    balanced: true,
    misfits: 0,
  });
  await expectWhole(rig);
}

/** Saves a plan, runs exactly that, and checks the layout, the old directories and these tables. Returns the plan. */
export async function expectRunsToPlan(rig, tables, target, ...settings) {
  const checksums = () => Promise.all(tables.map(rig.checksum));
  const before = await checksums();
  const plan = await rig.plan(...target, '--save-plan', 'plan.json');
  expect(await rig.complete('--plan', 'plan.json', ...settings)).toMatchObject({ outcome: 'done' });

  const layout = await currentLayout(rig);
  expect(layout).toEqual(plan.layout);
  expect(await checksums()).toEqual(before);
  const inUse = layout.flatMap(({ primary, mirror }) => [primary, mirror]);
  for (const old of [...plan.moves.map(({ from }) => from), ...plan.removed]) {
    expect({ old, exists: await exists(rig, old) }).toEqual({
      old,
      exists: inUse.some((at) => at?.host === old.host && at.datadir === old.datadir),
    });
  }
  await expectWhole(rig);
  return plan;
}

/** Only a real cluster has gpcheckcat. */
export async function expectCatalogClean(rig, database = 'postgres') {
  if (!IS_REAL) return;
  const { exitCode, all } = await rig.utility('gpcheckcat', database);
  expect(exitCode === 0 ? 'clean' : all).toBe('clean');
}
