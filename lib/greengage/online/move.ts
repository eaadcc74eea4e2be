// Moves rows with INSERT and DELETE, which older snapshots do not see.
//
// For the INSERT, the move's transaction gives the table the policy that it is heading for, so that the server itself
// routes the rows. It takes that back before the DELETE, and no other session ever sees it.
import { inTransaction, queryValue } from '../../postgres/session.js';
import { copyRows } from '../resize/departing-rows.js';
import { asPlainTables } from '../resize/plain-tables.js';
import { verifying, type Verified } from '../resize/verification.js';
import { flagsEverywhere, setPolicies } from './catalog-edits.js';
import type { OnlineJob } from './job.js';
import { withoutWriters } from './locks.js';
import type { Member } from './members.js';
import { listingOf, policyRow, transitClassesIn } from './policies.js';
import type { Move } from './protocol.js';
import { chooseRows, type RowChoice } from './row-choice.js';
import type { Table } from './tables.js';
import { ensureClasses } from './transit-classes.js';

/** A whole table, or one leaf's strays. */
export interface MovePart {
  readonly table: Table;
  readonly move: Move;
  readonly leaf?: Member;
}

interface Batch extends RowChoice {
  /** The whole table's. */
  readonly oid: number;
  readonly member: Member;
  readonly segments: number;
}

export const membersOf = ({ table, leaf }: MovePart): readonly Member[] => (leaf ? [leaf] : table.members);

/** Whether any snapshot at all could see a row that the move would take from the leaf. */
export async function hasEverHadStrays({ session }: OnlineJob, { table, move }: MovePart, leaf: Member) {
  await ensureClasses(session, [], [move.to.segments]);
  const rows = await chooseRows(session, table, move, leaf);
  if (!rows) return false;
  const found = await inTransaction(session, () =>
    session.execute(
      `SET LOCAL gp_select_invisible = on; SELECT 1 FROM ONLY ${leaf.name} WHERE ${rows.condition} LIMIT 1`,
    ),
  );
  return found > 0;
}

/** SQL that inserts into a member what `select` gives for a list of its columns. */
export function insertInto({ dialect }: OnlineJob, member: Member, select: (columns: string) => string): string {
  const columns = member.columns.filter(({ isGenerated }) => !isGenerated);
  // A union cannot carry the type `unknown`, which CREATE TABLE AS gives to a column of literals on version 6.
  const converted = (from: string, to: string): string =>
    columns
      .map(({ name, type }) => (/^pg_catalog\."?unknown/.test(type) ? `${to}in(${from}out(${name})) AS ${name}` : name))
      .join(', ');
  return `INSERT INTO ${member.name} (${columns.map(({ name }) => name).join(', ')}) ${dialect.relations.overridingIdentity}
          SELECT ${converted('text', 'unknown')} FROM (${select(converted('unknown', 'text'))}) copied`;
}

/** Alone, the table would be read only where its new policy says, and its rows not sent on. A union runs on every segment. */
function copyStatement(job: OnlineJob, { member, condition }: Batch): string {
  const nothing = `SELECT (NULL::${member.name}).* FROM gp_dist_random('pg_catalog.gp_id') WHERE gp_segment_id < 0`;
  const select = (columns: string): string =>
    `SELECT ${columns} FROM ONLY ${member.name} WHERE ${condition} UNION ALL SELECT ${columns} FROM (${nothing}) nothing`;
  return insertInto(job, member, select);
}

async function deleteOriginals({ session }: OnlineJob, { member, condition, segments }: Batch, copied: number) {
  // Only a narrower policy could have kept rows from the copy.
  if (copied === 0 && segments === member.width) return;
  // A copy that went to the wrong segment would be deleted too, so this proves each one's place.
  const deleted = await session.execute(`DELETE FROM ONLY ${member.name} WHERE ${condition}`);
  if (deleted === copied) return;
  throw new Error(
    `The move of ${member.name} was undone: ${copied} rows were copied, but ${deleted} were to be deleted.`,
  );
}

async function batchesOf({ session }: OnlineJob, parts: readonly MovePart[]): Promise<Batch[]> {
  const batches: Batch[] = [];
  for (const part of parts) {
    for (const member of membersOf(part).filter(({ holdsRows }) => holdsRows)) {
      const rows = await chooseRows(session, part.table, part.move, member);
      if (rows) batches.push({ ...rows, oid: part.table.members[0].oid, member, segments: part.move.to.segments });
    }
  }
  return batches;
}

/** A row that is left on a departing segment counts as lost. */
function verifiedPartOf({ oid, member: { name }, segments }: Batch): Verified {
  return { oid, name, sources: [`ONLY ${name}`, `ONLY ${name} WHERE gp_segment_id < ${segments}`] };
}

/** Moves the parts in one transaction. Returns how to get the `version` that a member has after it. */
export async function moveParts(
  job: OnlineJob,
  parts: readonly MovePart[],
  onLocked: () => void,
): Promise<(member: Member) => string> {
  const { session } = job;
  const batches = await batchesOf(job, parts);
  const turned = parts.map(({ table, move }) =>
    move.turnsWrites ? listingOf(table, { width: table.width, transit: { writes: move.to } }) : undefined,
  );
  const oidOf = await ensureClasses(
    session,
    transitClassesIn([...batches.map(({ listing }) => listing), ...turned.filter((listing) => !!listing)]),
    batches.map(({ segments }) => segments),
  );
  const policiesForCopy = batches.map(({ member, segments, listing }) => policyRow(member, segments, listing, oidOf));
  const policiesAfter = parts.flatMap((part, at) =>
    membersOf(part).map((member) => (turned[at] ? policyRow(member, member.width, turned[at], oidOf) : member)),
  );
  const scope = {
    trees: parts.flatMap(({ table, leaf }) => (leaf ? [] : [table])),
    leaves: parts.flatMap(({ leaf }) => leaf ?? []),
    redeclared: parts.flatMap(({ table, move }) => (move.turnsWrites ? [table] : [])),
  };

  const copied: number[] = [];
  async function copyAndDelete(): Promise<void> {
    await session.execute(setPolicies(policiesForCopy, 'for plans'));
    for (const batch of batches) copied.push(await copyRows(session, batch.member.name, copyStatement(job, batch)));
    await session.execute(setPolicies(policiesAfter, turned.some(Boolean) ? 'for good' : 'for plans'));
    for (const [at, batch] of batches.entries()) await deleteOriginals(job, batch, copied[at]!);
  }
  const { transaction, onCommit } = await withoutWriters(job, scope, async () => {
    onLocked();
    const moved = batches.map(({ member }) => member);
    return {
      onCommit: await verifying(job, batches.map(verifiedPartOf), () =>
        asPlainTables(flagsEverywhere(session), moved, copyAndDelete),
      ),
      transaction: await queryValue<string>(session, 'SELECT txid_current() % 4294967296'),
    };
  });
  onCommit();
  batches.forEach(({ oid }, at) => job.tally?.(oid, { rowsMoved: copied[at]! }));
  return ({ oid }) => `${oid}:${transaction}`;
}
