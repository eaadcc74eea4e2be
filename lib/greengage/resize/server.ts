import { Refusal } from '../../base/errors.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Redistribution } from '../cluster/redistribution.js';
import { connectBeside } from './databases.js';
import { startFlusher } from './flusher/start.js';
import { pendingRelations, unmovableRelations } from './relations.js';
import { dropAbandonedTempTables, temporaryTableOwners } from './temp-tables.js';
import { resizeRelation, type ResizeMethod } from './resize.js';
import { invalidatingSql } from './session-caches.js';
import { shrinkInPlace } from './shrink-in-place.js';
import { expandRelation, probeShrinkStatement } from './statements.js';

/** Table redistribution on Greengage, Greenplum and Cloudberry. */
export function serverRedistribution(dialect: Dialect): Redistribution {
  let shrink: ResizeMethod | undefined;
  const shrinkMethod = async (session: Session): Promise<ResizeMethod> =>
    (shrink ??= (await probeShrinkStatement(session)) ?? shrinkInPlace);
  return {
    hasOnlineMethod: dialect.areCatalogEditsTested,
    async check(cluster, { direction }, allowUntested) {
      if (direction === 'expand' || dialect.areCatalogEditsTested || allowUntested) return;
      if ((await shrinkMethod(cluster.session)) !== shrinkInPlace) return;
      throw new Refusal(
        'This server has no statement that shrinks a table, and the in-place method, which edits the catalog, ' +
          'has never been run on its kind. Upgrade the server, or take a backup and pass --allow-untested-shrink.',
      );
    },
    async unmovable(session, resize) {
      const rewritesViews = resize.direction === 'expand' || (await shrinkMethod(session)) === shrinkInPlace;
      return unmovableRelations(session, dialect, resize, rewritesViews);
    },
    pending: (_cluster, session, resize) => pendingRelations(session, dialect, resize),
    async resize(cluster, session, oid, resize, options) {
      const { signal, log } = cluster;
      const beside = (): Promise<Session> => connectBeside(cluster, session);
      const job = { session, dialect, ...resize, ...options, signal, log, connectBeside: beside };
      return resize.direction === 'expand'
        ? expandRelation(job, oid)
        : resizeRelation(job, oid, await shrinkMethod(session));
    },
    invalidateCaches: (session) => session.execute(invalidatingSql(dialect)),
    walPosition: (session) =>
      queryValue(
        session,
        `SELECT sum(at)::float8 FROM (SELECT ${dialect.wal.position} AS at FROM gp_dist_random('gp_id')) primaries`,
      ),
    startFlusher,
    temporaryTableOwners,
    dropAbandonedTempTables,
  };
}
