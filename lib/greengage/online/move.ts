// Moves rows with INSERT and DELETE, which older snapshots do not see. The table's transit classes route the INSERT.
import { randomUUID } from 'node:crypto';
import { groupBy } from '../../base/collections.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { oidList, withCatalogEditor, type CatalogEditor } from '../resize/catalog-edit.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { executeOnUsersPath } from '../resize/search-path.js';
import type { OnlineJob } from './job.js';
import { lockOutWriters, requireLocksOn, requireSameMembers } from './locks.js';
import { keyClassesOf, policyUpdates, updateOnCoordinator, type PolicyRow } from './policies.js';
import type { Move } from './protocol.js';
import { BECOME_MOVER, routesOf, rowsToMove } from './routing.js';
import { readMembers, readTrees, type Member, type Table } from './tables.js';
import { ensureClasses, openClass, ownHashFunction } from './transit-classes.js';

/** All the members of a table if the move turns its writes, and else any of those that hold rows. */
export interface MovePart {
  readonly table: Table;
  readonly move: Move;
  readonly members: readonly Member[];
}

const SETTINGS = `SET LOCAL gp_autostats_mode = none; SET LOCAL gp_select_invisible = off; ${BECOME_MOVER}`;

/** The table and condition of a statement on the rows to move. */
function rowsOf({ table, move }: MovePart, member: Member): string {
  const hashes = table.key.map(({ name, own }) => {
    // The server hashes a key under the default collation, whatever the column's.
    const { isCollatable } = member.columns.find((column) => column.name === name)!;
    return `${ownHashFunction(own)}(${name}::${own.type}${isCollatable ? ' COLLATE pg_catalog."default"' : ''})`;
  });
  return `ONLY ${member.name} WHERE ${rowsToMove(move, hashes)}`;
}

/** Whether any snapshot at all could see a row that the move would take. */
export async function hasEverHadStrays({ session }: OnlineJob, part: MovePart, member: Member): Promise<boolean> {
  await ensureClasses(session, [], [part.move.to.segments]);
  return inTransaction(session, () =>
    queryValue(session, `SET LOCAL gp_select_invisible = on; SELECT EXISTS (SELECT 1 FROM ${rowsOf(part, member)})`),
  );
}

async function moveRows({ session, dialect }: OnlineJob, part: MovePart, member: Member): Promise<void> {
  const rows = rowsOf(part, member);
  const columns = member.columns.flatMap(({ name, isGenerated }) => (isGenerated ? [] : [name])).join(', ');
  const copied = await executeOnUsersPath(
    session,
    `INSERT INTO ${member.name} (${columns}) ${dialect.relations.overridingIdentity} SELECT ${columns} FROM ${rows}`,
  );
  if (copied === 0) return;
  // A copy that went to the wrong segment would be deleted too, so this proves each one's place.
  const deleted = await session.execute(`DELETE FROM ${rows}`);
  if (deleted === copied) return;
  throw new Error(
    `The move of ${member.name} was undone: ${copied} rows were copied, but ${deleted} were to be deleted.`,
  );
}

/**
 * Hides triggers, rules and checks while `work` runs. They could change, divert or reject the moved rows. An edit on the
 * coordinator makes the database's DDL wait, so that is kept for what a replica's session would not silence there.
 */
async function asPlainTables(edit: CatalogEditor, members: readonly Member[], work: () => Promise<void>) {
  const groups = groupBy(
    members.filter(({ hasTriggers, checks, firesInReplica }) => hasTriggers || checks > 0 || firesInReplica),
    ({ hasTriggers, hasRules, checks, firesInReplica }) => [hasTriggers, hasRules, checks, firesInReplica].join(),
  ).values();
  const setFlags = (group: readonly Member[], flags: readonly unknown[]): Promise<void> => {
    const update = `UPDATE pg_catalog.pg_class SET (relhastriggers, relhasrules, relchecks) = (${flags.join(', ')})
                     WHERE oid = ANY ('{${oidList(group)}}'::oid[])`;
    return group[0]!.firesInReplica ? edit.everywhere(update, group.length) : edit.onSegmentsFrom(0, update);
  };
  const hidden = [...groups];
  for (const group of hidden) await setFlags(group, [false, false, 0]);
  await work();
  for (const group of hidden) await setFlags(group, [group[0]!.hasTriggers, group[0]!.hasRules, group[0]!.checks]);
}

interface Turn {
  readonly rows: readonly PolicyRow[];
  /** SQL that makes the classes in those rows send writes to the new places. */
  readonly opening: string;
}

/**
 * Writes must turn in the move's own commit, yet the coordinator's policy can only be changed from another session. So just
 * before that commit the tables get new classes, which refuse writes, and the move's transaction replaces their functions.
 * Writers are locked out until then. They meet the refusal only if the move dies in between, and until it is taken up.
 */
async function prepareTurn(session: Session, parts: readonly MovePart[]): Promise<Turn> {
  const closedBy = randomUUID();
  const turns = parts.map(({ table, move }) => ({
    table,
    closed: keyClassesOf(table, table.transit!, table.width).map((keyClass) => ({ ...keyClass, closedBy })),
    routes: routesOf({ writes: move.to }, table.width),
  }));
  const oidOf = await ensureClasses(
    session,
    turns.flatMap(({ closed }) => closed),
  );
  const openings = turns.flatMap(({ closed, routes }) => closed.map((keyClass) => openClass(keyClass, routes)));
  const rows = turns.flatMap(({ table, closed }) => {
    const columns = table.key.map(({ name }, position) => ({ name, opclass: oidOf(closed[position]!) }));
    return table.members.map((member) => ({ member, width: table.width, columns }));
  });
  return { rows, opening: [...new Set(openings)].join('; ') };
}

/** Returns the members as they are now, which must be as the move was chosen for. */
async function reread(job: OnlineJob, parts: readonly MovePart[]): Promise<Member[]> {
  const seen = parts.flatMap(({ members }) => members);
  const trees = await readTrees(
    job,
    parts.flatMap(({ move, members }) => (move.turnsWrites ? [members[0]!.oid] : [])),
  );
  const leaves = await readMembers(
    job,
    parts.flatMap(({ move, members }) => (move.turnsWrites ? [] : members.map(({ oid }) => oid))),
  );
  const now = [...[...trees.values()].flat(), ...leaves.values()];
  requireSameMembers(seen, now);
  return now;
}

/** Moves the parts in one transaction. */
export async function moveParts(job: OnlineJob, parts: readonly MovePart[]): Promise<void> {
  const { session, coordinator } = job;
  const members = parts.flatMap((part) => part.members);
  const turning = parts.filter(({ move }) => move.turnsWrites);
  await ensureClasses(
    session,
    [],
    parts.map(({ move }) => move.to.segments),
  );
  const turn = turning.length > 0 ? await prepareTurn(session, turning) : undefined;
  const pid = await queryValue<number>(session, 'SELECT pg_backend_pid()');
  await inTransaction(session, async () => {
    await session.execute(SETTINGS);
    const restoreEventTriggers = await silenceEventTriggers(session);
    await lockOutWriters(session, members, job.lockTimeoutMs);
    const locked = await reread(job, parts);
    await withCatalogEditor(session, async (edit) => {
      await asPlainTables(edit, locked, async () => {
        for (const part of parts) {
          for (const member of part.members.filter(({ holdsRows }) => holdsRows)) await moveRows(job, part, member);
        }
      });
      if (turn) await edit.onSegmentsFrom(0, policyUpdates(turn.rows));
    });
    if (turn) await session.execute(turn.opening);
    await restoreEventTriggers();
    await requireLocksOn(coordinator, pid, members);
    await reread(job, parts);
    job.signal.throwIfAborted();
    if (turn) await inTransaction(coordinator, () => updateOnCoordinator(job, turn.rows));
  });
}
