// A table in transit can become unsuited to the online method, as when a null is written to a legacy key. It then gets its
// key back under the locked method's rules, by a rewrite.
import type { Session } from '../../postgres/session.js';
import type { ResizeOutcome } from '../cluster/redistribution.js';
import { rehash } from '../resize/legacy-hash.js';
import { resizeRelation, type ResizeMethod } from '../resize/resize.js';
import { setPolicies } from './catalog-edits.js';
import type { OnlineJob } from './job.js';
import { listingOf, policyRow } from './policies.js';
import { readTables, type Table } from './tables.js';
import { ensureClasses } from './transit-classes.js';

async function readIfInTransit(job: OnlineJob, oid: number): Promise<Table | undefined> {
  const table = (await readTables(job, [oid])).get(oid);
  return table && 'transit' in table && table.transit ? table : undefined;
}

/** The table keeps the number of segments that it spans. */
export async function leaveTransitLocked(
  job: OnlineJob,
  oid: number,
  connectBeside: () => Promise<Session>,
): Promise<ResizeOutcome> {
  const seen = await readIfInTransit(job, oid);
  if (!seen) return { state: 'done' };
  const oidOf = await ensureClasses(job.session, []);
  const method: ResizeMethod = {
    async move({ session }, tree) {
      const table = await readIfInTransit(job, oid);
      if (!table) return;
      const listing = listingOf(table, { width: table.width });
      const policies = table.members.map((member) => policyRow(member, table.width, listing, oidOf));
      await session.execute(setPolicies(policies, 'for good'));
      for (const member of tree.filter(({ holdsRows, partitioning }) => holdsRows && partitioning !== 'root')) {
        await rehash(session, member);
      }
    },
  };
  const resize = { direction: 'shrink', segmentCount: seen.width } as const;
  return resizeRelation({ ...job, ...resize, analyze: false, connectBeside }, oid, method);
}
