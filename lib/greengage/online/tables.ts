// Works out what the protocol needs to know of a table: its key, and how far it has come.
import { minBy, range } from '../../base/collections.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import { FIRST_USER_OID } from './catalog-edits.js';
import type { CatalogReader } from './job.js';
import { qualified, readTrees, type Column, type Member, type Tree } from './members.js';
import type { Hashing, TableState } from './protocol.js';
import { transitOf } from './routing.js';
import { readClasses, type KeyClass, type OwnHash } from './transit-classes.js';

export interface KeyColumn extends Column {
  readonly own: OwnHash;
}

export interface Table extends Tree, Omit<TableState, 'hasMoved'> {
  /** For a randomly distributed table, the column that it borrows. */
  readonly key: readonly KeyColumn[];
}

export interface ReplicatedTable {
  readonly replicated: Member;
}

/** A table that this method cannot move, and why. */
export interface Unsuited {
  readonly reason: string;
}

/** More values than this spread rows no better. */
const ENOUGH_VALUES = 10_000;

const listedColumns = ({ listed, columns }: Member): Column[] =>
  listed.map((number) => columns.find((column) => column.number === number)!);

/** As the server chooses it: the family's function for the column's type, or else for the class's. */
async function readOwnHash(session: Session, opclass: number, type: string): Promise<OwnHash> {
  const [own] = await session.query<OwnHash>(
    `SELECT ${qualified('opcnamespace', 'opcname')} AS opclass, ${qualified('pronamespace', 'proname')} AS function,
            CASE t.typtype WHEN 'p' THEN $2::text ELSE ${qualified('t.typnamespace', 't.typname')} END AS type,
            CASE lanname WHEN 'internal' THEN prosrc END AS symbol
       FROM pg_opclass o JOIN pg_amproc ON amprocfamily = opcfamily AND amprocnum = 1 AND amproclefttype = amprocrighttype
       JOIN pg_proc f ON f.oid = amproc JOIN pg_language l ON l.oid = prolang JOIN pg_type t ON t.oid = amproclefttype
      WHERE o.oid = $1 AND amproclefttype IN ($2::text::regtype, opcintype) ORDER BY amproclefttype = opcintype LIMIT 1`,
    [opclass, type],
  );
  return own!;
}

/** The number of values in each column that has statistics, and whether one of them is null. */
async function readStatistics(session: Session, { oid }: Member) {
  const rows = await session.query<{ number: number; values: number; hasNulls: boolean }>(
    `SELECT staattnum AS number, CASE WHEN stadistinct < 0 THEN -stadistinct * reltuples ELSE stadistinct END AS values,
            stanullfrac > 0 AS "hasNulls"
       FROM pg_statistic JOIN pg_class c ON c.oid = starelid WHERE starelid = $1`,
    [oid],
  );
  return ({ number }: Column) => rows.find((row) => row.number === number) ?? { values: 1, hasNulls: false };
}

async function readWidestColumn(session: Session, root: Member, key: readonly Column[]): Promise<number> {
  if (key.length === 1) return 0;
  const statisticsOf = await readStatistics(session, root);
  return minBy(range(key.length), (position) => -statisticsOf(key[position]!).values)!;
}

/** The first column that has many values and is not known to have nulls. That is an id as a rule, which nobody updates. */
async function chooseBorrowedColumn(session: Session, root: Member, withNulls: readonly string[] = []) {
  const classes = await session.query<{ type: string; opclass: number }>(
    `SELECT ${qualified('t.typnamespace', 't.typname')} AS type, o.oid AS opclass
       FROM pg_opclass o JOIN pg_am a ON a.oid = opcmethod JOIN pg_type t
         ON t.oid = opcintype OR t.oid = 'varchar'::regtype AND opcintype = 'text'::regtype
      WHERE amname = 'hash' AND opcdefault AND o.oid < ${FIRST_USER_OID}`,
  );
  const statisticsOf = await readStatistics(session, root);
  const candidates = root.columns.flatMap((column) => {
    const opclass = classes.find(({ type }) => type === column.type)?.opclass;
    const hasNulls = statisticsOf(column).hasNulls || withNulls.includes(column.name);
    return opclass && !column.isGenerated && !hasNulls ? [{ column, opclass }] : [];
  });
  return minBy(candidates, ({ column }) => -Math.min(statisticsOf(column).values, ENOUGH_VALUES));
}

function policyText(member: Member): string {
  const names = listedColumns(member).map(({ name }) => name);
  return JSON.stringify([member.width, names, member.classes]);
}

const isRandom = ({ listed }: Member): boolean => listed.length === 0;

function hashingOf(root: Member, key: readonly KeyColumn[]): Hashing {
  if (isRandom(root)) return 'random';
  return key.some(({ own }) => own.symbol?.startsWith('cdblegacyhash_')) ? 'modulo' : 'jump';
}

function whyUnsuited([root, ...parts]: Tree['members']): string | undefined {
  if (!['r', 'p', 'm'].includes(root.relkind)) return 'it is not a table';
  const odd = parts.find((part) =>
    isRandom(part) ? part.width !== root.width : policyText(part) !== policyText(root),
  );
  return odd && `its partition ${odd.name} is distributed differently`;
}

async function describeTables(job: CatalogReader, roots: readonly number[]) {
  const { coordinator } = job;
  const trees = await readTrees(job, roots);
  const transitClasses = await readClasses(coordinator);
  const ownHashes = new Map<string, OwnHash>();

  /** Empty for a filler. */
  async function keyColumnOf(column: Column, opclass: number): Promise<KeyColumn[]> {
    const known = transitClasses.get(opclass);
    if (known) return 'own' in known ? [{ ...column, own: known.own }] : [];
    const id = `${opclass} ${column.type}`;
    if (!ownHashes.has(id)) ownHashes.set(id, await readOwnHash(coordinator, opclass, column.type));
    return [{ ...column, own: ownHashes.get(id)! }];
  }

  async function keyOf(root: Member): Promise<KeyColumn[]> {
    if (isRandom(root)) {
      const borrowed = await chooseBorrowedColumn(coordinator, root, (await job.progress?.read(root.oid))?.withNulls);
      return borrowed ? keyColumnOf(borrowed.column, borrowed.opclass) : [];
    }
    const key: KeyColumn[] = [];
    for (const [at, column] of listedColumns(root).entries())
      key.push(...(await keyColumnOf(column, root.classes[at]!)));
    return key;
  }

  async function describe(tree: Tree): Promise<Table | ReplicatedTable | Unsuited> {
    const [root, ...parts] = tree.members;
    const reason = whyUnsuited(tree.members);
    if (reason) return { reason };
    if (root.isReplicated) return { replicated: root };
    const key = await keyOf(root);
    if (key.length === 0) return { reason: 'it has no key, and no column without nulls that could serve as one' };
    const hashing = hashingOf(root, key);
    if (hashing === 'modulo' && key.length > 1) return { reason: 'it has legacy hash operators on several columns' };
    const routes = (transitClasses.get(root.classes.at(-1)!) as KeyClass | undefined)?.routes;
    return {
      ...tree,
      key,
      width: root.width,
      hashing: routes?.hashing ?? hashing,
      transit: routes && transitOf(routes, root.width),
      keyColumns: key.length,
      widestColumn: await readWidestColumn(coordinator, root, key),
      isUnique: tree.members.some(({ isUnique }) => isUnique),
      isPartitioned: root.hasPartitions,
      hasRandomLeaves: !isRandom(root) && parts.some(isRandom),
    };
  }

  const tables = new Map<number, Table | ReplicatedTable | Unsuited>();
  for (const [oid, tree] of trees) tables.set(oid, await describe(tree));
  return tables;
}

/** Tables that are gone, external or partitions are left out. Call outside a transaction. */
export const readTables = (job: CatalogReader, roots: readonly number[]) =>
  inTransaction(job.coordinator, async () => {
    // No lock is held, so only one snapshot makes the several catalogs agree.
    await job.coordinator.execute('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    return describeTables(job, roots);
  });
