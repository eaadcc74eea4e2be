import { codeOf, messageOf } from '../base/errors.js';
import { tailOf } from '../base/log.js';
import { listDatabases } from '../greengage/cluster/catalog.js';
import type { Cluster } from '../greengage/cluster/cluster.js';
import type { Resize, ResizeOptions } from '../greengage/cluster/redistribution.js';
import { connectDatabase } from '../greengage/resize/databases.js';
import { heldByTransfer } from '../greengage/staging/staging-table.js';
import { queryValue, withSession, type Session } from '../postgres/session.js';
import type { QueuedRelation, TableQueue } from './table-queue.js';

export interface TableWorkOptions extends ResizeOptions {
  readonly parallel: number;
}

const NO_SUCH_DATABASE = '3D000';

/** Queues what every database still has at the old size. Tables are born at that size until the catalog changes. */
export async function refillQueue(cluster: Cluster, queue: TableQueue, resize: Resize): Promise<void> {
  const databases = await listDatabases(cluster.session);
  for (const database of databases) {
    const pending = await withSession(connectDatabase(cluster, database), (session) =>
      cluster.tables.pending(cluster, session, resize),
    ).catch((error) => {
      if (codeOf(error) === NO_SUCH_DATABASE) return [];
      throw error;
    });
    await queue.refill(database, pending);
  }
  await queue.keepOnly(databases);
}

/** Redistributes these relations, several at once. A cancel ends the statements at work, which roll back. */
export async function redistributeQueued(
  cluster: Cluster,
  queue: TableQueue,
  relations: readonly QueuedRelation[],
  resize: Resize,
  options: TableWorkOptions,
): Promise<void> {
  const origin = Date.now() / 1000 - (await queue.workedSeconds());
  const backends = new Set<number>();
  const endStatements = (): void =>
    void withSession(cluster.connect(), (session) =>
      session.execute(
        `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = ANY ($1) AND application_name = current_setting('application_name')`,
        [[...backends]],
      ),
    ).catch(() => undefined);

  async function redistribute(session: Session, relation: QueuedRelation): Promise<void> {
    const name = `${relation.database}.${relation.name}`;
    const started = Date.now() / 1000;
    const outcome =
      (await heldByTransfer(session, relation.oid)) ??
      (await cluster.tables.resize(cluster, session, relation.oid, resize, options));
    if (outcome.state === 'busy') {
      cluster.log('DEBUG', `${name} is busy, and will be tried again: ${outcome.blocker}`);
      return queue.postpone(relation, outcome.blocker);
    }
    if (outcome.state === 'done' && outcome.warning) cluster.log('WARNING', outcome.warning);
    cluster.log('DEBUG', outcome.state === 'done' ? `Redistributed ${name}` : `${name} was dropped`);
    return queue.finish(relation, Date.now() / 1000 - started, Date.now() / 1000 - origin);
  }

  const waiting = relations.values();
  /** One session at a time, kept for as long as its relations are in the same database. */
  async function lane(): Promise<void> {
    let open: { oid: number; session: Session } | undefined;
    const hangUp = async (): Promise<void> => {
      const closing = open?.session.close();
      open = undefined;
      await closing;
    };
    try {
      for (const relation of waiting) {
        try {
          if (open?.oid !== relation.databaseOid) {
            await hangUp();
            const database = { oid: relation.databaseOid, name: relation.database, allowsConnections: true };
            open = { oid: database.oid, session: await connectDatabase(cluster, database) };
            backends.add(await queryValue(open.session, 'SELECT pg_backend_pid()'));
          }
          cluster.signal.throwIfAborted();
          await redistribute(open.session, relation);
        } catch (error) {
          await hangUp().catch(() => undefined);
          // A cancel or a lost cluster is not this table's fault.
          await cluster.guard();
          cluster.log('WARNING', `${relation.database}.${relation.name}: ${messageOf(error)}`);
          await queue.fail(relation, tailOf(messageOf(error), 3, 400));
        }
      }
    } finally {
      await hangUp();
    }
  }

  cluster.signal.addEventListener('abort', endStatements);
  const lanes = await Promise.allSettled(Array.from({ length: Math.min(options.parallel, relations.length) }, lane));
  cluster.signal.removeEventListener('abort', endStatements);
  for (const result of lanes) if (result.status === 'rejected') throw result.reason;
}
