// `status --check`: one line and an exit code, as Nagios and its kin expect of a plugin.
import { counted } from '../../lib/base/phrases.js';
import { formatDuration } from '../../lib/base/time.js';
import { gaugesOf } from '../../workers/metrics.js';
import type { Overview } from '../../workers/overview.js';

/** Each one's place is its exit code. */
export const VERDICTS = ['OK', 'WARNING', 'CRITICAL', 'UNKNOWN'] as const;

export interface Check {
  readonly verdict: (typeof VERDICTS)[number];
  readonly reasons: readonly string[];
  readonly gauges?: Record<string, number>;
}

const LONG_SECONDS = 600;

export function checkOf(overview: Overview): Check {
  const { state, rebalance, secondsBlocked, cluster } = overview;
  const gauges = gaugesOf(overview);
  const { unmirrored_contents: unmirrored = 0, publications_failed: unpublished = 0 } = gauges;
  const { iceberg_jobs_failed: failedJobs = 0, oldest_publication_seconds: delay = 0 } = gauges;
  // A run at work takes mirrors away on purpose, and a swap stops the cluster for a moment.
  const isAtWork = state === 'working';
  const critical = [
    !cluster && !isAtWork && 'the cluster does not answer',
    state === 'stopped' && 'a rebalance is unfinished, and no worker is at work on it',
    rebalance?.failures.length && `the rebalance needs a decision on ${counted(rebalance.failures.length, 'step')}`,
    unmirrored && !isAtWork && `${counted(unmirrored, 'content has', 'contents have')} no mirror in sync`,
    unpublished && `${counted(unpublished, 'SQL insert')} could not be published`,
  ].filter((reason) => typeof reason === 'string');
  const warnings = [
    rebalance?.phase === 'awaitingApproval' && 'the rebalance awaits approval',
    secondsBlocked >= LONG_SECONDS && `the rebalance has been held up for ${formatDuration(secondsBlocked)}`,
    failedJobs && `${counted(failedJobs, 'Iceberg job')} failed in the last hour`,
    delay >= LONG_SECONDS && `an SQL insert has waited ${formatDuration(delay)} to be published`,
  ].filter((reason) => typeof reason === 'string');
  const reasons = [...critical, ...warnings];
  if (reasons.length > 0) return { verdict: critical.length > 0 ? 'CRITICAL' : 'WARNING', reasons, gauges };
  return {
    verdict: 'OK',
    reasons: [state === 'idle' ? 'no rebalance is running' : `the rebalance is ${state}`],
    gauges,
  };
}

export function renderCheck({ verdict, reasons, gauges = {} }: Check): string {
  const figures = Object.entries(gauges).map(([name, value]) => `${name}=${value}`);
  const line = `GGFLOW ${verdict} - ${reasons.join('; ').replace(/[|\p{Cc}]/gu, ' ')}`;
  return figures.length > 0 ? `${line} | ${figures.join(' ')}` : line;
}
