// Reads from the catalog what the protocol needs to know of a table.
import { groupBy, minBy, range } from '../../base/collections.js';
import type { Session } from '../../postgres/session.js';
import type { OnlineJob } from './job.js';
import type { TableState } from './protocol.js';
import { transitOf } from './routing.js';
import { readClasses, type KeyClass, type OwnHash, type TransitClass } from './transit-classes.js';

export interface Column {
  readonly number: number;
  /** Quoted. */
  readonly name: string;
  /** Under any domains. */
  readonly type: string;
  readonly isCollatable: boolean;
  readonly isGenerated: boolean;
  /** On servers where an UPDATE can move a row to another partition. */
  readonly isPartitionKey: boolean;
}

/** A table by itself, or one relation of a partition tree. */
export interface Member {
  readonly oid: number;
  /** Qualified and quoted. */
  readonly name: string;
  /** Changes whenever its policy does. */
  readonly version: string;
  readonly isTable: boolean;
  readonly holdsRows: boolean;
  readonly width: number;
  /** The columns that its policy lists, and the class of each. */
  readonly listed: readonly number[];
  readonly classes: readonly number[];
  readonly columns: readonly Column[];
  readonly isUnique: boolean;
  readonly hasTriggers: boolean;
  readonly hasRules: boolean;
  readonly checks: number;
  /** Whether it has a trigger or a rule that `session_replication_role` does not silence. */
  readonly firesInReplica: boolean;
}

export interface Table extends Omit<TableState, 'hasMoved'> {
  /** The root comes first. */
  readonly members: readonly [Member, ...Member[]];
  /** Names of the key's columns, and how each is hashed at rest. */
  readonly key: readonly { readonly name: string; readonly own: OwnHash }[];
  /** Whether a move that was about to commit has left it refusing writes. */
  readonly isClosed: boolean;
}

/** A table that this method cannot move, and why. */
export interface Unsuited {
  readonly reason: string;
}

const qualified = (namespace: string, name: string): string =>
  `(SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = ${namespace}) || '.' || quote_ident(${name})`;

/** Each domain, and the type under all of its levels. */
const DOMAINS = `domains (oid, base) AS (
  SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'
  UNION ALL SELECT d.oid, t.typbasetype FROM domains d JOIN pg_type t ON t.oid = d.base WHERE t.typtype = 'd')`;

async function readColumns({ coordinator, dialect }: OnlineJob, oids: readonly number[]) {
  const columns = await coordinator.query<Column & { oid: number }>(
    `WITH RECURSIVE ${DOMAINS}
     SELECT attrelid AS oid, attnum AS number, quote_ident(attname) AS name, attcollation <> 0 AS "isCollatable",
            ${qualified('t.typnamespace', 't.typname')} AS type, ${dialect.relations.isGeneratedColumn} AS "isGenerated",
            EXISTS (SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = attrelid AND objsubid = attnum
                       AND refclassid = classid AND refobjid = attrelid AND deptype = 'i') AS "isPartitionKey"
       FROM pg_attribute LEFT JOIN domains d ON d.oid = atttypid JOIN pg_type t ON t.oid = coalesce(d.base, atttypid)
      WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 AND NOT attisdropped AND t.typtype <> 'd' ORDER BY attnum`,
    [oids],
  );
  return groupBy(columns, ({ oid }) => oid);
}

/** Leaves out relations that are gone or external. Takes no lock on them. */
export async function readMembers(job: OnlineJob, oids: readonly number[]): Promise<Map<number, Member>> {
  const { isExternal, isPartition, isPartitionRoot } = job.dialect.relations;
  const members = await job.coordinator.query<Omit<Member, 'columns'>>(
    `SELECT c.oid, ${qualified('c.relnamespace', 'c.relname')} AS name, c.oid::text || ':' || p.xmin::text AS version,
            c.relkind IN ('r', 'p') AS "isTable", p.numsegments AS width,
            c.relkind = 'r' AND NOT (${isPartitionRoot}) AND NOT (${isPartition} AND EXISTS (
              SELECT 1 FROM pg_inherits WHERE inhparent = c.oid)) AS "holdsRows",
            string_to_array(p.distkey::text, ' ')::int[] AS listed, string_to_array(p.distclass::text, ' ')::oid[] AS classes,
            EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)) AS "isUnique",
            c.relhastriggers AS "hasTriggers", c.relhasrules AS "hasRules", c.relchecks AS checks,
            EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN ('A', 'R')) OR
            EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled IN ('A', 'R')) AS "firesInReplica"
       FROM pg_class c JOIN gp_distribution_policy p ON p.localoid = c.oid
      WHERE c.oid = ANY ($1::oid[]) AND NOT (${isExternal})`,
    [oids],
  );
  const columns = await readColumns(job, oids);
  return new Map(members.map((member) => [member.oid, { ...member, columns: columns.get(member.oid) ?? [] }]));
}

/** Each root with its partitions, from the top down, as the server locks them. */
export async function readTrees(job: OnlineJob, roots: readonly number[]): Promise<Map<number, Member[]>> {
  const links = await job.coordinator.query<{ root: number; oid: number }>(
    `WITH RECURSIVE tree (root, oid, depth) AS (
       SELECT oid, oid, 0 FROM pg_class WHERE oid = ANY ($1::oid[])
       UNION ALL SELECT root, c.oid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid
                   JOIN pg_class c ON c.oid = inhrelid WHERE ${job.dialect.relations.isPartition})
     SELECT root, oid FROM tree ORDER BY depth, oid`,
    [roots],
  );
  const members = await readMembers(
    job,
    links.map(({ oid }) => oid),
  );
  const trees = [...groupBy(links, ({ root }) => root)].filter(([root]) => members.has(root));
  return new Map(trees.map(([root, tree]) => [root, tree.flatMap(({ oid }) => members.get(oid) ?? [])]));
}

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

/** Columns without statistics count as having one value. */
async function readWidestColumn(session: Session, root: Member, key: readonly Column[]): Promise<number> {
  if (key.length === 1) return 0;
  const rows = await session.query<{ number: number; values: number }>(
    `SELECT staattnum AS number, CASE WHEN stadistinct < 0 THEN -stadistinct * reltuples ELSE stadistinct END AS values
       FROM pg_statistic JOIN pg_class c ON c.oid = starelid WHERE starelid = $1`,
    [root.oid],
  );
  const valuesAt = (position: number) => rows.find(({ number }) => number === key[position]!.number)?.values ?? 1;
  return minBy(range(key.length), (position) => -valuesAt(position))!;
}

function policyText(member: Member): string {
  const names = listedColumns(member).map(({ name }) => name);
  return JSON.stringify([member.width, names, member.classes]);
}

function whyUnsuited([root, ...parts]: Table['members']): string | undefined {
  if (!root.isTable) return 'it is not a table';
  if (root.listed.length === 0) return 'it has no distribution key';
  const odd = parts.find((part) => policyText(part) !== policyText(root));
  return odd && `its partition ${odd.name} is distributed differently`;
}

/** `roots` are not partitions. Tables that are gone are left out. */
export async function readTables(job: OnlineJob, roots: readonly number[]): Promise<Map<number, Table | Unsuited>> {
  const trees = await readTrees(job, roots);
  const transitClasses = await readClasses(job.coordinator);
  const ownHashes = new Map<string, OwnHash>();

  async function ownHashOf(opclass: number, { type }: Column): Promise<OwnHash | undefined> {
    const known: TransitClass | undefined = transitClasses.get(opclass);
    if (known) return 'own' in known ? known.own : undefined;
    const id = `${opclass} ${type}`;
    if (!ownHashes.has(id)) ownHashes.set(id, await readOwnHash(job.coordinator, opclass, type));
    return ownHashes.get(id);
  }

  async function describe(members: Table['members']): Promise<Table | Unsuited> {
    const reason = whyUnsuited(members);
    if (reason) return { reason };
    const [root] = members;
    const key: (Column & { own: OwnHash })[] = [];
    for (const [at, column] of listedColumns(root).entries()) {
      const own = await ownHashOf(root.classes[at]!, column);
      if (own) key.push({ ...column, own });
    }
    if (key.some(({ own }) => own.symbol?.startsWith('cdblegacyhash_')))
      return { reason: 'it has legacy hash operators' };
    const keyClass = transitClasses.get(root.classes.at(-1)!) as KeyClass | undefined;
    return {
      members,
      key,
      width: root.width,
      transit: keyClass && transitOf(keyClass.routes, root.width),
      isClosed: keyClass?.closedBy !== undefined,
      keyColumns: key.length,
      widestColumn: await readWidestColumn(job.coordinator, root, key),
      isUnique: members.some(({ isUnique }) => isUnique),
      isPartitioned: !root.holdsRows,
    };
  }

  const tables = new Map<number, Table | Unsuited>();
  for (const [oid, [root, ...parts]] of trees) tables.set(oid, await describe([root!, ...parts]));
  return tables;
}
