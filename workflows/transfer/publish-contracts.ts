// What gateways and the outbox's Schedule send to icebergPublish and icebergSweep.
import { z } from 'zod';
import { requestFields } from './insert-contracts.js';

const { database, cluster } = requestFields;

export const sweepInput = z.strictObject({ database, cluster });

export const publishInput = sweepInput.extend({
  /** As in the view ggflow.publications. */
  id: z.string().regex(/^[\da-f]{32}$/, 'It is not 32 hexadecimal digits'),
});

export type SweepInput = z.infer<typeof sweepInput>;
export type PublishInput = z.infer<typeof publishInput>;

export const publishWorkflowId = ({ database, id }: PublishInput): string => `icebergPublish/${database}/${id}`;
