// A batch is what becomes one snapshot: an insert alone, or all that a transaction with a delete did to one branch.
import { whileWaiting } from '../../base/progress.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { DeletionJob } from './deletion.js';
import { isDeletionSql, readPublications, siblingsSql, type Publication } from './records.js';

export interface Batch {
  /** The member whose request makes the snapshot. */
  readonly leader: Publication;
  readonly members: readonly Publication[];
  readonly deletes: readonly DeletionJob[];
}

/**
 * Final once the transaction has ended. The outbox keeps a batch's rows until all are settled, which they are at once.
 * So the records are read last: if a member is missing here, they show that nothing is left to do.
 */
export async function readBatch(session: Session, id: string): Promise<Batch | undefined> {
  const siblings = await session.query<{ id: string; deletes: boolean }>(
    `SELECT p.id, ${isDeletionSql('p')} AS deletes ${siblingsSql('$1')}`,
    [id],
  );
  const ids = siblings.some(({ deletes }) => deletes) ? siblings.map((sibling) => sibling.id) : [id];
  const members = await readPublications(session, ids);
  const leader = members.find(({ job }) => job.deletion) ?? members[0];
  const deletes = members.flatMap(({ job }) => (job.deletion ? { ...job, deletion: job.deletion } : []));
  return leader && { leader, members, deletes };
}

export const idsOf = ({ members }: Batch): string[] => members.map(({ id }) => id);

const TURN = `hashtext('ggflow batch'), hashtext($1)`;

/**
 * Every member's workflow would search the table for the same rows. That is safe, but wasteful, so they take turns.
 * Unless it `waits`, `work` is left to whoever is at it, and the result is undefined.
 */
export async function inBatchTurn<Result>(
  session: Session,
  { leader: { id } }: Batch,
  waits: boolean,
  work: () => Promise<Result>,
): Promise<Result | undefined> {
  if (waits) await whileWaiting(`the publication of ${id}`, session.execute(`SELECT pg_advisory_lock(${TURN})`, [id]));
  else if (!(await queryValue(session, `SELECT pg_try_advisory_lock(${TURN})`, [id]))) return undefined;
  try {
    return await work();
  } finally {
    await session.execute(`SELECT pg_advisory_unlock(${TURN})`, [id]).catch(() => undefined);
  }
}
