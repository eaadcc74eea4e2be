import { Context } from '@temporalio/activity';
import { isGrpcServiceError, type Client } from '@temporalio/client';
import { recordConsent } from '../../lib/ledger/consents.js';
import { withRun, type Dependencies, type RunCaller } from './attempt.js';

/** Something that a person allowed or ordered, and where in the workflow's history their message is. */
export interface Consent {
  readonly what: string;
  /** `start`, `cancel`, or the name of a signal. */
  readonly message: string;
  readonly updateId?: string;
  readonly runId: string;
  /** The workflow task that took the message. */
  readonly eventId: number;
  readonly at: number;
}

const NOT_FOUND = 5;

/** Workflow code cannot see who sent a message. The history has the identity that the sender's client gave. */
export async function senderOf(client: Client, workflowId: string, consent: Consent): Promise<string> {
  const { message, updateId, runId, eventId } = consent;
  const history = await client.workflow
    .getHandle(workflowId, runId)
    .fetchHistory()
    .catch((error: unknown) => {
      if (!isGrpcServiceError(error) || Number(error.code) !== NOT_FOUND) throw error;
    });
  // A run that was continued as new is deleted after the retention period, which an outage can outlast.
  if (!history) return 'a client that Temporal no longer remembers';
  const events = history.events ?? [];
  const earlier = events.slice(0, eventId);
  const taken = earlier.slice(earlier.findLastIndex((event) => event.workflowTaskCompletedEventAttributes) + 1);
  const identities = updateId
    ? events
        .map((event) => event.workflowExecutionUpdateAcceptedEventAttributes?.acceptedRequest?.meta)
        .filter((meta) => meta?.updateId === updateId)
        .map((meta) => meta?.identity)
    : taken.map((event) => {
        const start = event.workflowExecutionStartedEventAttributes;
        const signal = event.workflowExecutionSignaledEventAttributes;
        if (message === 'start') return start && (start.identity || start.parentWorkflowExecution?.workflowId);
        if (message === 'cancel') return event.workflowExecutionCancelRequestedEventAttributes?.identity;
        return signal?.signalName === message
          ? signal.externalWorkflowExecution?.workflowId || signal.identity
          : undefined;
      });
  return [...new Set(identities.filter(Boolean))].join(' or ') || 'a client that gave no identity';
}

export const consentActivities = (dependencies: Dependencies) => ({
  recordConsent: (run: RunCaller, consent: Consent): Promise<void> =>
    withRun(dependencies, run, async ({ cluster }) => {
      const { what, runId, eventId, at } = consent;
      const { workflowId } = Context.current().info.workflowExecution!;
      const who = (await senderOf(dependencies.client, workflowId, consent)).replace(/\p{Cc}/gu, ' ').slice(0, 200);
      await recordConsent(cluster.session, run.planId, `${runId} ${eventId} ${what}`, { what, who, at: new Date(at) });
      cluster.log('INFO', `${what}, by ${who}`);
    }),
});
