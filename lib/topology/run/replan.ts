// Going on from an unfinished plan that no longer fits the cluster.
import { rebuildsOf } from '../model/dead-hosts.js';
import { parseHostEntry } from '../model/names.js';
import { applyStages, type Plan, type Stage, type Target } from '../model/plan.js';
import { entriesFor, isNameOf } from '../model/target.js';
import { dataSegments, segmentCount, type Topology } from '../model/topology.js';
import { isOpen, type StepProgress } from './progress.js';

/** A plan's end, in terms that still hold when part of it has been done, less and plus the hosts of `change`. */
export function destinationOf(plan: Plan, now: Topology, change: Target = {}): Target {
  const end = dataSegments(applyStages(plan.before, plan.stages));
  const kept = end.filter(({ host }) => !change.removeHosts?.some((name) => isNameOf([...now, ...end], host, name)));
  const added = change.addHosts?.filter(
    (entry) => !kept.some(({ host }) => isNameOf(end, host, parseHostEntry(entry).host)),
  );
  const { keepRoles, inplaceSwapRoles } = plan.target;
  const skipRebalance = change.removeHosts ? undefined : plan.target.skipRebalance;
  return {
    ...{ keepRoles, inplaceSwapRoles, skipRebalance },
    targetDatadirs: change.targetDatadirs ?? plan.target.targetDatadirs,
    hostsInfo: change.hostsInfo ?? plan.target.hostsInfo,
    targetHosts: [...entriesFor(kept), ...(added ?? [])],
    targetSegmentCount: segmentCount(end),
    mirrorMode: skipRebalance ? undefined : plan.mirrorMode,
  };
}

/** Only giving contents their mirrors back comes before it. */
export function withTablesFirst(plan: Plan, tables: Stage): Plan {
  return { ...plan, stages: plan.stages.toSpliced(rebuildsOf(plan).length > 0 ? 1 : 0, 0, tables) };
}

/** The planner sees no tables, so it cannot know that an expand has added its segments and not yet filled them. */
export function withUnfinishedTables(plan: Plan, earlier: readonly StepProgress[]): Plan {
  const tables = earlier.find((step) => step.action.kind === 'tables' && isOpen(step))?.action;
  return !tables || plan.stages.some(({ kind }) => kind === 'tables') ? plan : withTablesFirst(plan, tables);
}
