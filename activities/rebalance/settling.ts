import pMap from 'p-map';
import { messageOf } from '../../lib/base/errors.js';
import { probeTopology, readTopology } from '../../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { removeOldCopy, type OldCopy } from '../../lib/greengage/cluster/directories.js';
import { stopServer } from '../../lib/greengage/cluster/servers.js';
import { HOSTS_AT_ONCE } from '../../lib/greengage/cluster/survey.js';
import { awaitUtility } from '../../lib/greengage/cluster/utility.js';
import { abandonMove } from '../../lib/greengage/mirrors/mirror-move.js';
import { awaitSync } from '../../lib/greengage/mirrors/replication.js';
import { settleSwaps } from '../../lib/greengage/mirrors/role-swap.js';
import { undoHalfAddedSegments } from '../../lib/greengage/resize/segment-addition.js';
import { removeSegments } from '../../lib/greengage/resize/segment-removal.js';
import { queryValue } from '../../lib/postgres/session.js';
import { movesOf } from '../../lib/topology/model/plan.js';
import type { Topology } from '../../lib/topology/model/topology.js';
import { isOpen, runnableSteps, showsInCatalog, type StepProgress } from '../../lib/topology/run/progress.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import { moveOptions, moveTask } from './moves.js';
import { lockTimeoutMs } from './operator.js';
import { recordSwaps, swapsIn } from './swaps.js';
import { resizeOf } from './tables.js';

const startedAfter = ({ session }: Cluster, time: number): Promise<boolean> =>
  queryValue(session, 'SELECT pg_postmaster_start_time() > to_timestamp($1)', [time / 1000]);

/** Completes or undoes one step that was begun, other than a swap. Returns whether it is complete. */
async function settle(attempt: RunAttempt, step: StepProgress, settings: Settings): Promise<boolean> {
  const { cluster, ledger } = attempt;
  if (step.action.kind === 'moves') {
    const arrived = await abandonMove(cluster, moveTask(attempt, step), moveOptions(attempt.cluster, settings));
    await ledger.regainMirror([step.id]);
    return arrived;
  }
  if (step.action.kind === 'add') await undoHalfAddedSegments(cluster);
  if (step.action.kind !== 'remove' || !showsInCatalog(step, await readTopology(cluster.session))) return false;
  await removeSegments(cluster, resizeOf(attempt).segmentCount, { lockTimeoutMs: lockTimeoutMs(settings) });
  await ledger.apply([step.id]);
  return true;
}

/** Returns what the operator should know about it. */
async function discard({ cluster }: RunAttempt, topology: Topology, copy: OldCopy): Promise<string[]> {
  const place = `${copy.host}:${copy.datadir}`;
  if (cluster.hosts.isDead?.(copy.address))
    return [`${place} is left on the dead host. Delete it before that host is used again.`];
  cluster.log('INFO', `Removing old segment's datadir (dbid = ${copy.dbid}): ${place}`);
  const { refused, kept } = await removeOldCopy(cluster, topology, copy).catch((error) => ({
    refused: messageOf(error),
    kept: undefined,
  }));
  if (refused) cluster.log('WARNING', `${place} was not deleted: ${refused}`);
  return [
    ...(refused ? [`${place} was not deleted: ${refused}. Check it, and delete it by hand.`] : []),
    ...(kept ? [`The logs and backups of ${place} are kept in ${copy.host}:${kept}.`] : []),
  ];
}

async function cleanUpAfter(attempt: RunAttempt, topology: Topology, { action }: StepProgress): Promise<string[]> {
  const copies: OldCopy[] = movesOf([action]).map(({ from, dbid, content }) => ({ ...from, dbid, content }));
  if (action.kind === 'remove') {
    const { cluster } = attempt;
    const gone = action.segments.filter((segment) => !topology.some(({ content }) => content === segment.content));
    // Primaries first: one whose mirror has gone would wait for it for ever.
    for (const role of ['p', 'm']) {
      await cluster.guard();
      await pMap(
        gone.filter((segment) => segment.role === role),
        (segment) => stopServer(cluster.hosts, segment).catch(() => undefined),
        { concurrency: HOSTS_AT_ONCE },
      );
    }
    copies.push(...gone);
  }
  return (await pMap(copies, (copy) => discard(attempt, topology, copy), { concurrency: HOSTS_AT_ONCE })).flat();
}

export const settlingActivities = (dependencies: Dependencies) => ({
  /**
   * Leaves no step half done: each is completed, or undone and its mirror restored. With a `failure`,
   * the incomplete ones then wait for a decision, as do the steps named, or a whole swap round if none is.
   * If the cluster has been restarted `since` they began, they are not to blame, and begin again.
   */
  settleSteps: (
    run: RunCaller,
    failure?: { cause: string; stepIds?: readonly string[]; since?: number },
  ): Promise<void> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster, ledger } = attempt;
      const named = runnableSteps(attempt.steps).filter(
        ({ id, action }) => failure && (failure.stepIds?.includes(id) ?? action.kind === 'swaps'),
      );
      const steps = attempt.steps.filter((step) => isOpen(step) && (step.state === 'running' || named.includes(step)));
      const wasRestarted = failure?.since !== undefined && (await startedAfter(cluster, failure.since));
      const giveUp = async (step: StepProgress, trouble?: string): Promise<void> => {
        const cause = [step.error ?? failure?.cause, trouble].filter(Boolean).join('\n');
        if (wasRestarted && !trouble)
          cluster.log('WARNING', `Step ${step.id} begins again, since the cluster was restarted`);
        if ((!failure || wasRestarted) && !trouble) return ledger.reopen([step.id]);
        cluster.log('ERROR', `Step ${step.id} failed: ${cause}`);
        await ledger.fail(step.id, cause);
      };
      const unrestored = async (error: unknown): Promise<string> => {
        await cluster.guard();
        return `Putting things back failed too: ${messageOf(error)}`;
      };
      await awaitUtility(cluster);

      const swaps = steps.filter(({ action, attempted }) => action.kind === 'swaps' && attempted);
      if (swaps.length > 0) {
        const causes = await settleSwaps(cluster, swapsIn(swaps), run.settings).then(
          (faults) => recordSwaps(attempt, swaps, faults),
          async (error) => {
            const trouble = await unrestored(error);
            return new Map(swaps.map(({ id }) => [id, trouble]));
          },
        );
        for (const step of swaps.filter(({ id }) => causes.has(id)))
          await giveUp(step, step.error?.includes(causes.get(step.id)!) ? undefined : causes.get(step.id));
      }
      for (const step of steps.filter((other) => !swaps.includes(other))) {
        const outcome = step.attempted && (await settle(attempt, step, run.settings).catch(unrestored));
        if (outcome !== true) await giveUp(step, outcome || undefined);
      }
    }),

  /** Deletes the directories that finished steps have replaced. One that cannot be proved dead is left and reported. */
  cleanUp: (run: RunCaller): Promise<void> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster, ledger } = attempt;
      const applied = attempt.steps.filter(({ state }) => state === 'applied');
      await awaitSync(
        cluster,
        movesOf(applied.map(({ action }) => action)).map(({ content }) => content),
      );
      const topology = await probeTopology(cluster);
      const finish = async (step: StepProgress): Promise<void> => {
        const notes = await cleanUpAfter(attempt, topology, step);
        await cluster.guard();
        await ledger.finish(step.id, notes.join('\n') || undefined);
      };
      await pMap(applied, finish, { concurrency: HOSTS_AT_ONCE });
    }),
});
