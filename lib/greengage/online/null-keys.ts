// The one thing that the server still concludes from a transit class: a row whose key is all null lies on segment 0, so
// `WHERE key IS NULL` asks only that one. Under the usual hash that is where such rows are, at any size. But they may lie
// anywhere in a random table or leaf, and the legacy hash has another place for them. Such a table can enter transit only
// if no snapshot could see one, and under the legacy hash the same goes for leaving.
import { queryValue } from '../../postgres/session.js';
import { progressOf } from './barriers.js';
import { TableChanged, TableUnsuited, type OnlineJob } from './job.js';
import type { Member } from './members.js';
import type { Policy } from './protocol.js';
import type { Table } from './tables.js';

/** Whether a key column has been NOT NULL since before the oldest snapshot. */
const hasNeverHadNulls = ({ coordinator }: OnlineJob, { key }: Table, { oid }: Member): Promise<boolean> =>
  queryValue(
    coordinator,
    `SELECT count(*) > 0 FROM pg_attribute a WHERE attrelid = $1 AND quote_ident(attname) = ANY ($2) AND attnotnull
        AND NOT EXISTS (SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND age(backend_xmin) >= age(a.xmin))`,
    [oid, key.map(({ name }) => name)],
  );

/** The members whose null keys would be looked for in another place under `policy`. */
function membersAtRisk({ members, hashing, transit }: Table, policy: Policy): Member[] {
  const isEntering = !transit;
  const isLeaving = !policy.transit;
  return members.filter(({ holdsRows, listed }) => {
    return holdsRows && (hashing === 'modulo' ? isEntering || isLeaving : isEntering && listed.length === 0);
  });
}

/** Call in the transaction that declares `policy`, once writers are locked out. */
export async function requireNullKeysInPlace(job: OnlineJob, table: Table, policy: Policy): Promise<void> {
  const isNull = table.key.map(({ name }) => `${name} IS NULL`).join(' AND ');
  const isAtRisk = policy.transit ? `${isNull} AND gp_segment_id <> 0` : isNull;
  for (const member of membersAtRisk(table, policy)) {
    if (await hasNeverHadNulls(job, table, member)) continue;
    const rows = await job.session.execute(
      `SET LOCAL gp_select_invisible = on; SELECT 1 FROM ONLY ${member.name} WHERE ${isAtRisk} LIMIT 1`,
    );
    await job.session.execute('SET LOCAL gp_select_invisible = off');
    if (rows === 0) continue;
    const columns = table.key.map(({ name }) => name).join(', ');
    if (table.hashing === 'random') {
      const { oid } = table.members[0];
      const progress = await progressOf(job, oid);
      await job.progress.write(oid, { ...progress, withNulls: [...(progress.withNulls ?? []), columns] });
      throw new TableChanged(`${member.name} must borrow another column`);
    }
    const how = table.hashing === 'modulo' ? 'has legacy hash operators' : 'is distributed randomly';
    throw new TableUnsuited(`${member.name} ${how}, and has nulls in ${columns}`);
  }
}
