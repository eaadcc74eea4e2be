import { setSegmentCount, withCatalogEditor } from './catalog-edit.js';
import { copyDepartingRows, countDepartingRows } from './departing-rows.js';
import { needsRehash, rehash } from './legacy-hash.js';
import { asPlainTables, type FlagEditor } from './plain-tables.js';
import type { TreeMember } from './relations.js';
import type { ResizeMethod } from './resize.js';

/** Shrinks a tree on a server that has no statement for it. Under jump hashing only the departing rows move. */
export const shrinkInPlace: ResizeMethod = {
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
      const editFlags: FlagEditor = (...change) => edit.everywhere('pg_class', ...change);
      await asPlainTables(editFlags, [...new Set([...vacated, ...rehashed])], async () => {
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
