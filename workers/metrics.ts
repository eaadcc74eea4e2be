// The worker's own gauges. monitoring/alerts.yml has rules for them.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client } from '@temporalio/client';
import type { MetricMeter } from '@temporalio/common';
import { sum } from '../lib/base/collections.js';
import { messageOf } from '../lib/base/errors.js';
import { PHASES } from '../workflows/rebalance/contracts.js';
import { RUN_STATES, readOverview, type Overview } from './overview.js';

const EVERY_MS = 10_000;

/** A failure stops counting against the cluster's health after this long. */
const RECENT_SECONDS = 3600;

/** By the name of each gauge that has no labels. Those of the cluster keep their last values while it does not answer. */
export function gaugesOf({ cluster, secondsBlocked, icebergJobs }: Overview): Record<string, number> {
  const running = icebergJobs.filter(({ state }) => state === 'running');
  const failed = icebergJobs.filter(({ state, ageSeconds }) => state === 'failed' && ageSeconds < RECENT_SECONDS);
  return {
    cluster_up: Number(cluster !== undefined),
    rebalance_seconds_blocked: secondsBlocked,
    iceberg_jobs_running: running.length,
    iceberg_jobs_failed: failed.length,
    iceberg_oldest_job_seconds: Math.max(0, ...running.map(({ ageSeconds }) => ageSeconds)),
    ...(cluster && {
      rebalance_seconds_since_progress: cluster.secondsSinceProgress,
      rebalance_bytes_left: cluster.bytesLeft,
      unmirrored_contents: cluster.unmirroredContents,
      publications_pending: sum(cluster.publications.map(({ pending }) => pending)),
      publications_failed: sum(cluster.publications.map((backlog) => backlog.failed)),
      oldest_publication_seconds: Math.max(0, ...cluster.publications.map(({ oldestSeconds }) => oldestSeconds)),
    }),
  };
}

/** Never ends, and keeps no process alive. */
export async function publishMetrics(client: Client, meter: MetricMeter): Promise<never> {
  const set = (name: string, value: number, tags?: Record<string, string>): void =>
    meter.createGauge(`ggflow_${name}`).set(value, tags);
  for (;;) {
    try {
      const overview = await readOverview(client);
      for (const [name, value] of Object.entries(gaugesOf(overview))) set(name, value);
      for (const state of RUN_STATES) set('rebalance_state', Number(state === overview.state), { state });
      for (const phase of PHASES) set('rebalance_phase', Number(phase === overview.rebalance?.phase), { phase });
      set('refreshed_timestamp_seconds', Math.round(Date.now() / 1000));
    } catch (error) {
      console.error(`The metrics were not refreshed: ${messageOf(error)}`);
    }
    await sleep(EVERY_MS, undefined, { ref: false });
  }
}
