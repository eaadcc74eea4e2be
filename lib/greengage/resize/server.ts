import { Refusal } from '../../base/errors.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Redistribution } from '../cluster/redistribution.js';
import type { Session } from '../../postgres/session.js';
import { shrinkInPlace } from './shrink-in-place.js';
import { pendingRelations, temporaryTableOwners } from './relations.js';
import { resizeRelation, type Method } from './resize.js';
import { expandByStatement, probeShrinkStatement } from './statements.js';

/** Table redistribution on Greengage, Greenplum and Cloudberry. */
export function serverRedistribution(dialect: Dialect): Redistribution {
  let shrink: Method | undefined;
  const shrinkMethod = async (session: Session): Promise<Method> =>
    (shrink ??= (await probeShrinkStatement(session)) ?? shrinkInPlace);
  return {
    async check(cluster, { direction }, allowUntested) {
      if (direction === 'expand' || dialect.family === 'greengage6' || allowUntested) return;
      if ((await shrinkMethod(cluster.session)) !== shrinkInPlace) return;
      throw new Refusal(
        'This server has no statement that shrinks a table, and the in-place method, which edits the catalog, ' +
          'has only been run on version 6. Upgrade the server, or take a backup and pass --allow-untested-shrink.',
      );
    },
    pending: (_cluster, session, resize) => pendingRelations(session, dialect, resize),
    async resize(cluster, session, oid, resize, options) {
      const method = resize.direction === 'expand' ? expandByStatement : await shrinkMethod(session);
      return resizeRelation({ session, dialect, ...resize, ...options, signal: cluster.signal }, oid, method);
    },
    temporaryTableOwners,
  };
}
