import { ActivityCancellationType, proxyActivities, type ActivityOptions } from '@temporalio/workflow';

export interface Patience {
  /** Infinity waits out any outage. */
  readonly retries: number;
  /** Seconds of silence after which a worker counts as lost. */
  readonly workerTimeout: number;
}

/** Every workflow calls its activities through this. `summary` is their label in the web UI. */
export const activitiesOf = <Activities>(
  { retries, workerTimeout }: Patience,
  summary?: string,
  options?: ActivityOptions,
) =>
  proxyActivities<Activities>({
    summary,
    // Copying terabytes has no sensible limit. A lost worker shows by its heartbeat.
    startToCloseTimeout: '30 days',
    heartbeatTimeout: 1000 * workerTimeout,
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    retry: { maximumAttempts: retries + 1, initialInterval: '1s', maximumInterval: '30s' },
    ...options,
  });
