// How gateways and `attach` ask Temporal to publish SQL inserts.
import {
  ScheduleAlreadyRunning,
  ScheduleOverlapPolicy,
  WorkflowExecutionAlreadyStartedError,
  type Client,
} from '@temporalio/client';
import { TASK_QUEUE } from '../workflows/shared/queues.js';
import { publishWorkflowId, type PublishInput, type SweepInput } from '../workflows/transfer/publish-contracts.js';

export async function ensureSweep(client: Client, input: SweepInput): Promise<void> {
  const scheduleId = `iceberg-outbox/${input.database}`;
  await client.schedule
    .create({
      scheduleId,
      spec: { intervals: [{ every: '1m' }] },
      action: {
        type: 'startWorkflow',
        workflowType: 'icebergSweep',
        workflowId: scheduleId,
        taskQueue: TASK_QUEUE,
        args: [input],
        // A sweep that hangs would make all later ones be skipped.
        workflowExecutionTimeout: '10m',
      },
      policies: { catchupWindow: '1m', overlap: ScheduleOverlapPolicy.SKIP },
      state: { triggerImmediately: true },
    })
    .catch((error: unknown) => {
      if (!(error instanceof ScheduleAlreadyRunning)) throw error;
    });
}

export async function startPublishing(client: Client, input: PublishInput): Promise<void> {
  await client.workflow
    .start('icebergPublish', { workflowId: publishWorkflowId(input), taskQueue: TASK_QUEUE, args: [input] })
    .catch((error: unknown) => {
      if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    });
}
