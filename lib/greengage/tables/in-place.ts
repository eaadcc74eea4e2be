import { codeOf, messageOf } from '../../errors.js';
import { queryValue } from '../session.js';
import { oidList, setSegmentCount, withCatalogEditor, type CatalogEditor } from './catalog-edit.js';
import { takeTurn } from './locks.js';
import type { Member } from './relations.js';
import type { Job, Method } from './resize.js';
import { executeOnUsersPath } from './search-path.js';

/** A member's rows from the departing segments, copied to a temp table. */
interface Stage {
  readonly member: Member;
  readonly table: string;
  /** Quoted. */
  readonly columns: string;
  readonly rows: number;
}

// A failed partition rule has its own code on 6, and is a check violation later.
const MISFIT_ERRORS = ['22M01', '23514'];

async function stageRows({ session, dialect, segmentCount }: Job, member: Member): Promise<Stage> {
  const columns = await queryValue<string>(
    session,
    `SELECT coalesce(string_agg(quote_ident(attname), ', ' ORDER BY attnum), '') FROM pg_attribute
      WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
        ${dialect.family === 'greengage6' ? '' : `AND attgenerated = ''`}`,
    [member.oid],
  );
  // With a list, unlike a range, the server scans only the departing segments.
  const departing = Array.from({ length: member.segmentCount! - segmentCount }, (_, index) => segmentCount + index);
  const table = `pg_temp.ggflow_rows_${member.oid}`;
  // Without a distribution clause the copy takes the table's key, and so stays on those segments.
  // An append-optimised row may be too wide for a heap page.
  const rows = await session.execute(
    `CREATE TEMP TABLE ${table} WITH (appendonly = ${member.appendOptimized}) ON COMMIT DROP AS
     SELECT ${columns} FROM ONLY ${member.name} WHERE gp_segment_id IN (${departing.join(', ')})`,
  );
  return { member, table, columns, rows };
}

async function insertRows({ session, dialect }: Job, { member, table, columns, rows }: Stage): Promise<void> {
  const target = `${member.name} ${columns && `(${columns})`}`;
  const identities = dialect.family === 'greengage6' ? '' : 'OVERRIDING SYSTEM VALUE';
  const insert = `INSERT INTO ${target} ${identities} SELECT ${columns} FROM ${table}`;
  const inserted = await executeOnUsersPath(session, insert).catch((error: unknown) => {
    if (member.partitioning !== 'part' || !MISFIT_ERRORS.includes(codeOf(error) ?? '')) throw error;
    throw new Error(
      `${member.name} holds rows outside its partition's bounds, as after EXCHANGE PARTITION WITHOUT VALIDATION: ` +
        `${messageOf(error)}. Move them to the partition they belong in, then retry.`,
    );
  });
  if (inserted !== rows) {
    throw new Error(
      `${member.name}: ${rows} rows left the departing segments but ${inserted} arrived, so its move was undone. ` +
        'Copy it to a new table and drop it, then retry.',
    );
  }
}

/**
 * Makes members look like plain tables while `work` runs. Triggers would change the moved rows, rules would divert
 * them, a NOT VALID check would reject them, and a materialized view takes no INSERT.
 */
async function asPlainTables(edit: CatalogEditor, members: readonly Member[], work: () => Promise<void>) {
  const groups = new Map<string, Member[]>();
  for (const member of members) {
    const { kind, hasTriggers, hasRules, checks } = member;
    if (!hasTriggers && !hasRules && checks === 0) continue;
    const flags = `'${kind === 'table' ? 'r' : 'm'}', ${hasTriggers}, ${hasRules}, ${checks}`;
    if (!groups.has(flags)) groups.set(flags, []);
    groups.get(flags)!.push(member);
  }
  const set = (flags: string, group: readonly Member[]): Promise<void> =>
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
export const shrinkInPlace: Method = {
  async prepare({ session }) {
    // Without the detector, an UPDATE locks its whole catalog until COMMIT. Moves would time out on each other.
    if ((await queryValue(session, 'SHOW gp_enable_global_deadlock_detector')) === 'off') await takeTurn(session);
    await session.execute('SET LOCAL gp_create_table_random_default_distribution = on');
  },

  async move(job, tree) {
    const { session, segmentCount } = job;
    const members = tree.filter((member) => member.pending);
    const stored = members.filter((member) => member.holdsRows);
    // All copies come first, so that the catalogs are locked for as short a time as possible.
    const stages: Stage[] = [];
    for (const member of stored) if (!member.replicated) stages.push(await stageRows(job, member));
    const filled = stages.filter((stage) => stage.rows > 0);
    // The legacy hash is a modulo, which also misplaces the rows that stay.
    const rehashed = stored.filter((member) => member.legacyHash && member.partitioning !== 'root');
    const written = [...new Set([...filled.map((stage) => stage.member), ...rehashed])];

    await withCatalogEditor(session, async (edit) => {
      await setSegmentCount(edit, members, segmentCount);
      await asPlainTables(edit, written, async () => {
        if (filled.length > 0) {
          // Rows left behind would be exported twice by COPY ON SEGMENT.
          const tables = filled.map(({ member }) => `ONLY ${member.name}`);
          await edit.onSegmentsFrom(segmentCount, `TRUNCATE ${tables.join(', ')}`);
        }
        for (const stage of filled) await insertRows(job, stage);
        for (const { name } of rehashed) {
          await executeOnUsersPath(session, `ALTER TABLE ONLY ${name} SET WITH (REORGANIZE = true)`);
        }
      });
    });
  },
};
