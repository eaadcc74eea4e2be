import { Refusal } from '../../../lib/base/errors.js';
import { connectReader, coordinatorEndpoint } from '../../../lib/greengage/cluster/cluster.js';
import { queryValue, withSession } from '../../../lib/postgres/session.js';

/** These tests remove segments and kill sessions, so the cluster must say that it may be lost. */
export async function requireDisposable(): Promise<void> {
  const marked = await withSession(connectReader(), (session) =>
    queryValue(session, `SELECT count(*) > 0 FROM pg_database WHERE datname = 'ggflow_disposable'`),
  );
  if (marked) return;
  throw new Refusal(
    `The cluster at ${coordinatorEndpoint()} is not marked as disposable, and these tests may destroy it. ` +
      'If nothing on it matters, run: createdb ggflow_disposable',
  );
}
