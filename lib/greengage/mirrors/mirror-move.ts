// Moving a mirror, by gprecoverseg or by a staged copy. The primary serves throughout, and is never touched.
//
// gprecoverseg stops the old mirror first, so the content has one copy for as long as copying takes. The staged move
// shortens that to the cut-over:
//
// 1. A replication slot of our own makes the primary keep all WAL from now on.
// 2. pg_basebackup copies the primary to the target, while the old mirror serves. It takes no slot itself, or commits
//    could come to wait for it in place of the mirror. The copy is not started.
// 3. The old mirror is stopped, and the fault detector marks it down.
// 4. The catalog's row for the mirror is pointed at the copy.
// 5. The copy is started, replays the WAL that the slot kept, and is marked up and in sync by the fault detector.
// 6. The slot is dropped. The old directory is deleted by a later step, on proof that it has been replaced.
//
// The order of 3, 4 and 5 is what makes it safe. A failover goes only to a mirror that the catalog calls in sync. The
// row is down before it names the copy, and only the fault detector calls it in sync again. So a failover can never
// promote a copy that lags.
//
// An attempt may die at any point. The next one keeps no notes, and looks instead: whether the catalog names the old
// place or the new, whether a server runs there, and whether the copy is whole and its WAL still kept. The ledger says
// only whether the move was begun, and so whether what lies at the target is ours to overwrite.
//
// If the content has failed over meanwhile, the "mirror" may be its only live copy. `observe` checks for that between
// steps, and the move then stops for a person. A move that is given up keeps the new mirror if that is in sync, and
// otherwise brings back the old one.
import { StalePlan, messageOf } from '../../base/errors.js';
import { actingPairs, isInSync } from '../../topology/model/acting-pairs.js';
import type { Move } from '../../topology/model/plan.js';
import { formatLocation, sameLocation, type Segment, type Topology } from '../../topology/model/topology.js';
import { editCatalog, probeTopology, readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Dialect } from '../cluster/dialect.js';
import { machineFaults } from '../cluster/machines.js';
import { isServerRunning, startServer } from '../cluster/servers.js';
import { siteFaults } from '../cluster/survey.js';
import { awaitUtility } from '../cluster/utility.js';
import { clearStaleLock, recoverMirrors, type Recovery } from './gprecoverseg.js';
import { repairMirrors, repointMirror } from './mirror-repair.js';
import {
  awaitCopy,
  awaitSync,
  onPrimary,
  requireSync,
  restoreGracePeriod,
  takeMirrorDown,
  type MirroredPair,
} from './replication.js';
import { preferAsPrimaries } from './role-swap.js';
import {
  dropCopySlots,
  forgetCopy,
  isCopyReady,
  requireSynchronousMirror,
  stageCopy,
  type CopyOptions,
} from './staged-copy.js';

export interface MoveOptions extends CopyOptions {
  readonly moveMethod: 'gprecoverseg' | 'staged';
}

/** Only a staged copy can keep to a rate, so to ask for one is to ask for that. */
export const moveMethodOf = (
  { moveMethod, maxRate }: Partial<Pick<MoveOptions, 'moveMethod' | 'maxRate'>>,
  { areStagedMovesTested }: Dialect,
): MoveOptions['moveMethod'] => moveMethod ?? (areStagedMovesTested || maxRate ? 'staged' : 'gprecoverseg');

/** A move, and the ledger's side of it. */
export interface MoveTask {
  readonly move: Move;
  /** The primary that the plan expects. */
  readonly primary: Segment;
  /** Whether an earlier attempt began it, and so owns whatever is at the target. */
  readonly attempted: boolean;
  begin(): Promise<void>;
  loseMirror(): Promise<void>;
  arrive(): Promise<void>;
}

function observe({ move, primary: expected }: MoveTask, topology: Topology): MirroredPair {
  const { primary, mirror } = actingPairs(topology).get(move.content) ?? {};
  if (primary?.dbid !== expected.dbid || !sameLocation(primary, expected) || mirror?.dbid !== move.dbid) {
    throw new StalePlan(
      `Content ${move.content} has failed over: dbid ${expected.dbid} is no longer its primary. Restore it with gprecoverseg, then gprecoverseg -r.`,
    );
  }
  if (!sameLocation(mirror, move.from) && !sameLocation(mirror, move.to)) {
    throw new StalePlan(`dbid ${move.dbid} is at ${formatLocation(mirror)}, where this plan did not put it.`);
  }
  return { primary, mirror };
}

async function stopOldMirror(cluster: Cluster, task: MoveTask): Promise<void> {
  const pair = observe(task, await probeTopology(cluster));
  if (pair.mirror.status === 'u' && !isInSync(pair)) await requireSync(cluster, [task.move.content]);
  await task.loseMirror();
  await takeMirrorDown(cluster, pair);
}

async function confirmArrival(cluster: Cluster, task: MoveTask): Promise<void> {
  const { dbid, to } = task.move;
  const { mirror } = observe(task, await readTopology(cluster.session));
  if (!sameLocation(mirror, to) || !(await isServerRunning(cluster.hosts, to))) {
    throw new Error(`dbid ${dbid} is not running at ${formatLocation(to)}.`);
  }
  // gprecoverseg writes the address into hostname, by which one machine could pass for two.
  if (mirror.host !== to.host) {
    await editCatalog(cluster, (session) =>
      session.execute('UPDATE gp_segment_configuration SET hostname = $2 WHERE dbid = $1', [dbid, to.host]),
    );
  }
  const [fault] = await machineFaults(cluster, [task.primary, to]);
  if (fault) throw new Error(fault);
  await dropCopySlots(cluster, task.primary);
  await forgetCopy(cluster, task.move);
  await task.arrive();
}

/** Only in this order does the catalog never call a lagging copy synchronised. */
async function moveStaged(cluster: Cluster, task: MoveTask, options: MoveOptions): Promise<void> {
  const { move, primary } = task;
  if (!(await isCopyReady(cluster, primary, move))) {
    await stageCopy(cluster, primary, move, options);
    const { mirror } = observe(task, await readTopology(cluster.session));
    if (mirror.status === 'u') await onPrimary(cluster, primary, (session) => requireSynchronousMirror(session, move));
  }
  cluster.log('INFO', `Cutting over to the copy of content ${move.content} on ${move.to.host}`);
  if (move.rebuild) await preferAsPrimaries(cluster, [primary.dbid]);
  else await stopOldMirror(cluster, task);
  await repointMirror(cluster, move.dbid, move.to);
  await startServer(cluster, move.to);
}

/** Does all that a move needs short of gprecoverseg, and returns what it needs of that. */
async function advance(cluster: Cluster, task: MoveTask, options: MoveOptions): Promise<Recovery | undefined> {
  const { move, primary } = task;
  observe(task, await readTopology(cluster.session));
  if (task.attempted) {
    await restoreGracePeriod(cluster, primary);
    await awaitCopy(cluster, primary, move.to);
  }
  const { mirror } = observe(task, await readTopology(cluster.session));
  if (sameLocation(mirror, move.to)) {
    await task.begin();
    if (await isServerRunning(cluster.hosts, move.to)) return undefined;
    if (!(await isCopyReady(cluster, primary, move))) return { from: move.to };
    await startServer(cluster, move.to);
    return undefined;
  }

  const [fault] = await siteFaults(cluster, [
    {
      at: move.to,
      portIsOurs: false,
      directoryIsOurs: task.attempted,
    },
  ]);
  if (fault) throw new Error(fault);
  await task.begin();
  // gprecoverseg would try to reach the dead host.
  if (move.rebuild) await task.loseMirror();
  if (move.rebuild || options.moveMethod === 'staged') {
    await moveStaged(cluster, task, options);
    return undefined;
  }
  await stopOldMirror(cluster, task);
  return move;
}

/** Moves mirrors together, from whatever state an earlier attempt left. One move's failure does not stop the others. */
export async function moveMirrors(
  cluster: Cluster,
  tasks: readonly MoveTask[],
  options: MoveOptions,
): Promise<Map<MoveTask, unknown>> {
  await awaitUtility(cluster);
  await clearStaleLock(cluster);
  const failures = new Map<MoveTask, unknown>();
  const recoveries = new Map<MoveTask, Recovery>();
  const forEach = (list: readonly MoveTask[], work: (task: MoveTask) => Promise<void>): Promise<unknown> =>
    Promise.all(list.map((task) => work(task).catch((error) => failures.set(task, error))));

  await forEach(tasks, async (task) => {
    const recovery = await advance(cluster, task, options);
    if (recovery) {
      recoveries.set(task, recovery);
      return;
    }
    await requireSync(cluster, [task.move.content]);
    await confirmArrival(cluster, task);
  });
  if (recoveries.size > 0) {
    const report = await recoverMirrors(cluster, [...recoveries.values()], 'full', options);
    const faults = await awaitSync(
      cluster,
      [...recoveries.keys()].map(({ move }) => move.content),
    );
    await forEach([...recoveries.keys()], async (task) => {
      if (faults.has(task.move.content)) throw new Error(`${faults.get(task.move.content)} ${report}`);
      await confirmArrival(cluster, task);
    });
  }
  cluster.signal.throwIfAborted();
  return failures;
}

/**
 * Gives a content its mirror back after a move was given up: the new one if that works, or else the old one.
 * Returns whether the move arrived after all.
 */
export async function abandonMove(cluster: Cluster, task: MoveTask, options: MoveOptions): Promise<boolean> {
  const { move } = task;
  const ignore = (error: unknown): void => cluster.log('DEBUG', `While abandoning a move: ${messageOf(error)}`);
  const acting = actingPairs(await probeTopology(cluster)).get(move.content)!;
  if (acting.primary.dbid === move.dbid) await startServer(cluster, acting.primary);
  const { primary } = observe(task, await readTopology(cluster.session));
  await restoreGracePeriod(cluster, primary);
  await awaitCopy(cluster, primary, move.to).catch(ignore);

  const atTarget = sameLocation(observe(task, await readTopology(cluster.session)).mirror, move.to);
  if (
    atTarget &&
    (await awaitSync(cluster, [move.content])).size === 0 &&
    (await isServerRunning(cluster.hosts, move.to).catch(() => false))
  ) {
    await confirmArrival(cluster, task);
    return true;
  }
  try {
    await forgetCopy(cluster, move).catch(ignore);
    if (atTarget) {
      await takeMirrorDown(cluster, observe(task, await probeTopology(cluster))).catch(ignore);
      await repointMirror(cluster, move.dbid, move.from);
    }
    if (move.rebuild) return false;
    const { mirror } = observe(task, await probeTopology(cluster));
    const [fault] = (await repairMirrors(cluster, [mirror], options)).values();
    if (fault) throw new Error(fault);
    return false;
  } finally {
    await dropCopySlots(cluster, primary).catch(ignore);
  }
}
