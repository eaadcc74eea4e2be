import { queryValue } from '../../postgres/session.js';
import { oidList, setSegmentCount, withCatalogEditor, type CatalogEditor } from './catalog-edit.js';
import { copyDepartingRows, countDepartingRows } from './departing-rows.js';
import { needsRehash, rehash } from './legacy-hash.js';
import { takeTurn } from './locks.js';
import type { TreeMember } from './relations.js';
import type { ResizeMethod } from './resize.js';

/**
 * Makes members look like plain tables while `work` runs. Triggers would change the moved rows, rules would divert
 * them, a NOT VALID check would reject them, and a materialized view takes no INSERT.
 */
async function asPlainTables(edit: CatalogEditor, members: readonly TreeMember[], work: () => Promise<void>) {
  const groups = new Map<string, TreeMember[]>();
  for (const member of members) {
    const { kind, hasTriggers, hasRules, checks } = member;
    if (!hasTriggers && !hasRules && checks === 0) continue;
    const flags = `'${kind === 'table' ? 'r' : 'm'}', ${hasTriggers}, ${hasRules}, ${checks}`;
    if (!groups.has(flags)) groups.set(flags, []);
    groups.get(flags)!.push(member);
  }
  const set = (flags: string, group: readonly TreeMember[]): Promise<void> =>
    edit.everywhere(
      `UPDATE pg_catalog.pg_class SET (relkind, relhastriggers, relhasrules, relchecks) = (${flags})
        WHERE oid = ANY ('{${oidList(group)}}'::oid[])`,
      group.length,
    );
  if (groups.size > 0) await set(`'r', false, false, 0`, [...groups.values()].flat());
  await work();
  for (const [flags, group] of groups) await set(flags, group);
}

/** Shrinks a tree on a server that has no statement for it. Under jump hashing only the departing rows move. */
export const shrinkInPlace: ResizeMethod = {
  async prepare({ session }) {
    // Without the detector, an UPDATE locks its whole catalog until COMMIT. Moves would time out on each other.
    if ((await queryValue(session, 'SHOW gp_enable_global_deadlock_detector')) === 'off') await takeTurn(session);
  },

  async move(job, tree) {
    const { session, segmentCount } = job;
    const members = tree.filter((member) => member.pending);
    const stored = members.filter((member) => member.holdsRows);
    // Counted under the old policy, so that each copy can prove complete.
    const departing = new Map<TreeMember, number>();
    for (const member of stored.filter(({ replicated }) => !replicated)) {
      const rows = await countDepartingRows(job, member);
      if (rows > 0) departing.set(member, rows);
    }
    const rehashed = members.filter(needsRehash);
    const vacated = stored.filter((member) => member.replicated || departing.has(member));

    await withCatalogEditor(session, async (edit) => {
      await setSegmentCount(edit, members, segmentCount);
      await asPlainTables(edit, [...new Set([...vacated, ...rehashed])], async () => {
        for (const [member, rows] of departing) await copyDepartingRows(job, member, rows);
        if (vacated.length > 0) {
          // Rows left behind would be exported twice by COPY ON SEGMENT.
          const tables = vacated.map(({ name }) => `ONLY ${name}`);
          await edit.onSegmentsFrom(segmentCount, `TRUNCATE ${tables.join(', ')}`);
        }
        for (const member of rehashed) await rehash(session, member);
      });
    });
  },
};
