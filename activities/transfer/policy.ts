import { cancellationSignal } from '@temporalio/activity';
import { Refusal, codeOf } from '../../lib/base/errors.js';
import { doublingPauses, retry } from '../../lib/base/retry.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { SourceChanged } from '../../lib/greengage/staging/horizons.js';
import { BrokenFile } from '../../lib/iceberg/format/errors.js';
import { metCatalogLock } from '../../lib/postgres/user-errors.js';
import type { ActivityPolicy, Caller } from '../shared/on-cluster.js';

export interface TransferCaller extends Caller {
  /** Written on each staging table, so that a person can tell whose it is. */
  readonly workflowId: string;
}

/** A closed connection does not stop a statement at work. */
async function endOwnSessions(cluster: Cluster): Promise<void> {
  await cluster.session.execute(
    `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()`,
  );
}

/** Bad data, a limit of the server, a missing right or a damaged page. No retry gets past these. */
const FINAL_SQLSTATE = /^(?:(?:22|54|0A)\w{3}|42501|XX00[12])$/;

/** About twelve hours. */
const CATALOG_LOCK_PAUSES_MS = doublingPauses(4320, 500, 10_000);

/** gpexpand's set-up would outlast a request's retries, and a staging table left behind would hold the expand up. */
export const outlastingCatalogLock = <Result>(work: () => Promise<Result>): Promise<Result> =>
  retry({ pausesMs: CATALOG_LOCK_PAUSES_MS, isTransient: metCatalogLock, signal: cancellationSignal() }, work);

/** For an activity that is the only one of its run. */
export const ALONE: ActivityPolicy = {
  isFinal: (error) =>
    error instanceof Refusal ||
    error instanceof BrokenFile ||
    error instanceof SourceChanged ||
    FINAL_SQLSTATE.test(codeOf(error) ?? ''),
  sparesSegments: true,
  interrupt: endOwnSessions,
  around: outlastingCatalogLock,
};

/** For one of many writers or readers. Its sessions share their name with others', so it can only hang up. */
export const besideOthers = (tag: string): ActivityPolicy => ({
  ...ALONE,
  tag,
  interrupt: (cluster) => cluster.close(),
});
