import { Context } from '@temporalio/activity';
import { WorkflowNotFoundError, type Client } from '@temporalio/client';
import { Refusal } from '../../lib/base/errors.js';
import { readTopology } from '../../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { readLease, readPlan, takeLease, type Holder, type Lease } from '../../lib/ledger/runs.js';
import { withSession, type Session } from '../../lib/postgres/session.js';
import { COORDINATOR_CONTENT, formatLocation } from '../../lib/topology/model/topology.js';
import { sessionTag } from '../shared/on-cluster.js';
import type { RebalanceCaller } from './attempt.js';

async function holderOf(client: Client, cluster: Cluster, caller: RebalanceCaller): Promise<Holder> {
  const coordinator = (await readTopology(cluster.session)).find(
    ({ content, role }) => content === COORDINATOR_CONTENT && role === 'p',
  )!;
  const { namespaceInfo } = await client.workflowService.describeNamespace({ namespace: client.options.namespace });
  return {
    workflowId: Context.current().info.workflowExecution!.workflowId,
    runId: caller.runId,
    namespaceId: namespaceInfo?.id ?? '',
    coordinator: formatLocation(coordinator),
  };
}

async function isRunning(client: Client, { workflowId, runId }: Holder): Promise<boolean> {
  try {
    const { status, raw } = await client.workflow.getHandle(workflowId).describe();
    return status.name === 'RUNNING' && (raw.workflowExecutionInfo?.firstRunId || runId) === runId;
  } catch (error) {
    if (error instanceof WorkflowNotFoundError) return false;
    throw error;
  }
}

/** Refuses unless the lease is the caller's or free to take. It is free once its holder has ended. */
export async function checkLease(
  client: Client,
  cluster: Cluster,
  caller: RebalanceCaller,
  takeOver = false,
): Promise<Lease> {
  const lease = await readLease(cluster.session);
  const { holder, planId } = lease;
  if (!holder || !planId || holder.runId === caller.runId) return lease;
  const { namespaceId, coordinator } = await holderOf(client, cluster, caller);
  if (holder.namespaceId === namespaceId) {
    if (!(await isRunning(client, holder))) return lease;
    throw new Refusal(`Workflow "${holder.workflowId}" is rebalancing this cluster. Wait for it, or cancel it.`);
  }
  const record = await readPlan(cluster.session, planId);
  // After gpactivatestandby, the old coordinator's workflow has no cluster left to act on.
  if (takeOver || holder.coordinator !== coordinator || record.state !== 'open') return lease;
  throw new Refusal(
    `Plan ${planId} is held by a workflow in another Temporal service or namespace. Use that one or, if it is lost for good, add --take-over.`,
  );
}

/** Takes the lease, does `work` in the same transaction, and cuts off whatever the last holder still has open. */
export async function acquireLease(
  client: Client,
  cluster: Cluster,
  caller: RebalanceCaller,
  takeOver: boolean | undefined,
  work: (session: Session) => Promise<unknown>,
): Promise<void> {
  const seen = await checkLease(client, cluster, caller, takeOver);
  const holder = await holderOf(client, cluster, caller);
  await withSession(cluster.connect(), (session) => takeLease(session, seen, holder, () => work(session)));
  if (!seen.holder || seen.holder.runId === caller.runId) return;
  await cluster.session.execute(
    'SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE $1',
    [`ggflow ${sessionTag(seen.holder.runId)} %`],
  );
}
