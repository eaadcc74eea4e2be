import { codeOf, messageOf } from '../../base/errors.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { TreeMember } from './relations.js';
import type { RelationResize } from './resize.js';
import { executeOnUsersPath } from './search-path.js';

// No partition for the row, or the wrong one.
const MISFIT_ERRORS = ['22M01', '23514'];

function departingRows({ segmentCount }: RelationResize, member: TreeMember): string {
  // Given a list, unlike a range, a plain query runs only on those segments.
  const contents = Array.from({ length: member.segmentCount! - segmentCount }, (_, index) => segmentCount + index);
  return `ONLY ${member.name} WHERE gp_segment_id IN (${contents.join(', ')})`;
}

/** Call it while the policy still has its old size. */
export const countDepartingRows = async (job: RelationResize, member: TreeMember): Promise<number> =>
  Number(await queryValue(job.session, `SELECT count(*) FROM ${departingRows(job, member)}`));

async function insertStatement(job: RelationResize, member: TreeMember): Promise<string> {
  const { isGeneratedColumn, overridingIdentity } = job.dialect.relations;
  const columns = await job.session.query<{ name: string; untyped: boolean }>(
    `SELECT quote_ident(attname) AS name, atttypid = 'unknown'::regtype AS untyped FROM pg_attribute
      WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND NOT ${isGeneratedColumn} ORDER BY attnum`,
    [member.oid],
  );
  // A union cannot carry the type `unknown`, which CREATE TABLE AS gives to a column of literals on 6.
  const list = (from: string, to: string): string =>
    columns.map(({ name, untyped }) => (untyped ? `${to}in(${from}out(${name})) AS ${name}` : name)).join(', ');
  const target = columns.length > 0 ? `(${columns.map(({ name }) => name).join(', ')})` : '';
  // The subquery makes this a test that each segment does once, so the remaining ones skip their scan.
  const isDeparting = `current_setting((SELECT 'gp_contentid'::text))::int NOT BETWEEN 0 AND ${job.segmentCount - 1}`;
  // Alone, the table would now be read on the remaining segments only. A union runs on all that any branch spans.
  const nothing = `SELECT (NULL::${member.name}).* FROM gp_dist_random('pg_catalog.gp_id') WHERE gp_segment_id < 0`;
  return `INSERT INTO ${member.name} ${target} ${overridingIdentity}
          SELECT ${list('text', 'unknown')} FROM (
            SELECT ${list('unknown', 'text')} FROM ${departingRows(job, member)} AND ${isDeparting}
            UNION ALL SELECT ${list('unknown', 'text')} FROM (${nothing}) nothing) departing`;
}

/** Runs the INSERT that copies a table's rows to their new places. Its checks are hidden by then, but not a leaf's bounds. */
export const copyRows = (session: Session, table: string, insert: string): Promise<number> =>
  executeOnUsersPath(session, insert).catch((error: unknown) => {
    if (!MISFIT_ERRORS.includes(codeOf(error) ?? '')) throw error;
    throw new Error(
      `${table} holds rows outside its partition's bounds, as after EXCHANGE PARTITION WITHOUT VALIDATION: ` +
        `${messageOf(error)}. Move them to the partition they belong in, then retry.`,
    );
  });

/** Copies the departing rows to their new places in one pass. Call it once the policy has its new size. */
export async function copyDepartingRows(job: RelationResize, member: TreeMember, expected: number): Promise<void> {
  const { session, segmentCount } = job;
  const undone = (cause: string): Error =>
    new Error(`The move of ${member.name} was undone, because ${cause}. Dump and drop it, and restore it afterwards.`);
  const insert = await insertStatement(job, member);
  // Rows inserted where they were read would be counted as moved, and then leave with their segments.
  const plan = JSON.stringify(await session.query(`EXPLAIN ${insert}`));
  if (!new RegExp(`Redistribute Motion \\d+:${segmentCount} `).test(plan)) {
    throw undone(`the server's plan does not send its rows to the first ${segmentCount} segments`);
  }
  const inserted = await copyRows(session, member.name, insert);
  if (inserted !== expected) throw undone(`${inserted} of its ${expected} departing rows arrived`);
}
