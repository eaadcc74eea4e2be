// Changes tables' policies with no lock that a reader or other tables' DDL would wait for.
//
// With the deadlock detector off, an ordinary session's UPDATE locks the whole of gp_distribution_policy, and so waits for
// every open transaction that has created a table. A session in utility mode takes no such lock, but reaches only the
// coordinator. So the segments' copies are changed first, in a transaction of their own. Plans come from the coordinator's
// copy alone, and so does the next step: after a crash between the two, both are changed again.
import { escapeLiteral, inTransaction, queryValue } from '../../postgres/session.js';
import { oidList, withCatalogEditor } from '../resize/catalog-edit.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { TableChanged, type OnlineJob } from './job.js';
import { lockOutWriters, requireLocksOn, requireSameMembers } from './locks.js';
import type { Policy, Transit } from './protocol.js';
import { routesOf } from './routing.js';
import { readTrees, type Member, type Table } from './tables.js';
import { TRANSIT_CLASSES, ensureClasses, type KeyClass, type TransitClass } from './transit-classes.js';

/** OIDs below this belong to built-in objects, on which the server records no dependency. */
const FIRST_USER_OID = 16384;

/** One row of gp_distribution_policy. */
export interface PolicyRow {
  readonly member: Member;
  readonly width: number;
  readonly columns: readonly { readonly name: string; readonly opclass: number }[];
}

export const keyClassesOf = ({ key }: Table, transit: Transit, width: number): KeyClass[] =>
  key.map(({ own }, position) => ({ own, position, columns: key.length, routes: routesOf(transit, width) }));

/**
 * An UPDATE that sends a stray to another partition would leave it on its segment, perhaps in a leaf that is finished. If the
 * policy lists the partition's columns, the server finds the row's segment anew. They come first, where they change no hash.
 */
function fillersOf({ members, key }: Table): Map<string, TransitClass> {
  const columns = members.flatMap((member) => member.columns.filter(({ isPartitionKey }) => isPartitionKey));
  const others = columns.filter((column) => !key.some(({ name }) => name === column.name));
  return new Map(others.map(({ name, type }) => [name, { filler: type }]));
}

function classesOf(table: Table, transit: Transit, width: number): Map<string, TransitClass> {
  const classes = transit.strays ? fillersOf(table) : new Map<string, TransitClass>();
  keyClassesOf(table, transit, width).forEach((keyClass) => classes.set(table.key[keyClass.position]!.name, keyClass));
  return classes;
}

/** Statements for each copy of the catalog. */
export function policyUpdates(rows: readonly PolicyRow[]): string {
  const values = rows.map(({ member, width, columns }) => {
    const numbers = columns.map(({ name }) => member.columns.find((column) => column.name === name)!.number);
    const classes = columns.map(({ opclass }) => opclass);
    return `(${member.oid}::oid, ${width}, '${numbers.join(' ')}'::int2vector, '${classes.join(' ')}'::oidvector)`;
  });
  const oids = `ANY ('{${oidList(rows.map(({ member }) => member))}}'::oid[])`;
  // A table that was created with a transit class depends on it, and not yet on its own.
  return `UPDATE pg_catalog.gp_distribution_policy SET numsegments = width, distkey = numbers, distclass = classes
            FROM (VALUES ${values.join(', ')}) wanted (relation, width, numbers, classes) WHERE localoid = relation;
          DELETE FROM pg_catalog.pg_depend WHERE classid = 'pg_class'::regclass AND objid = ${oids}
             AND refclassid = 'pg_opclass'::regclass;
          INSERT INTO pg_catalog.pg_depend
          SELECT 'pg_class'::regclass::oid, localoid, 0, 'pg_opclass'::regclass::oid, o.oid, 0, 'n'
            FROM pg_catalog.gp_distribution_policy JOIN pg_catalog.pg_opclass o ON o.oid = ANY (distclass)
           WHERE localoid = ${oids} AND o.oid >= ${FIRST_USER_OID} AND o.oid NOT IN (${TRANSIT_CLASSES})`;
}

/** Call in a transaction of the session in utility mode. */
export async function updateOnCoordinator({ coordinator }: OnlineJob, rows: readonly PolicyRow[]): Promise<void> {
  const unchanged = await coordinator.execute(
    `SET LOCAL allow_system_table_mods = on;
     SELECT 1 FROM gp_distribution_policy WHERE localoid = ANY ('{${oidList(rows.map(({ member }) => member))}}'::oid[])
        AND localoid::text || ':' || xmin::text IN (${rows.map(({ member }) => escapeLiteral(member.version)).join(', ')})`,
  );
  if (unchanged !== rows.length) throw new TableChanged('a distribution policy was altered');
  await coordinator.execute(policyUpdates(rows));
}

async function readOwnClasses({ coordinator }: OnlineJob): Promise<Map<string, number>> {
  const classes = await coordinator.query<{ name: string; oid: number }>(
    `SELECT quote_ident(nspname) || '.' || quote_ident(opcname) AS name, o.oid FROM pg_opclass o
       JOIN pg_namespace n ON n.oid = opcnamespace JOIN pg_am a ON a.oid = opcmethod WHERE amname = 'hash'`,
  );
  return new Map(classes.map(({ name, oid }) => [name, oid]));
}

export interface Declaration {
  readonly table: Table;
  readonly policy: Policy;
}

async function rowsFor(job: OnlineJob, declarations: readonly Declaration[]): Promise<PolicyRow[]> {
  const inTransit = declarations.map(
    ({ table, policy }) => policy.transit && classesOf(table, policy.transit, policy.width),
  );
  const oidOf = await ensureClasses(
    job.session,
    inTransit.flatMap((classes) => [...(classes?.values() ?? [])]),
  );
  const ownClasses = await readOwnClasses(job);
  const ownOid = (opclass: string): number => {
    if (ownClasses.has(opclass)) return ownClasses.get(opclass)!;
    throw new Error(`The operator class ${opclass} was renamed or dropped while a table needed it. Put it back.`);
  };
  return declarations.flatMap(({ table, policy }, at) => {
    const classes = inTransit[at];
    const columns = classes
      ? [...classes].map(([name, definition]) => ({ name, opclass: oidOf(definition) }))
      : table.key.map(({ name, own }) => ({ name, opclass: ownOid(own.opclass) }));
    return table.members.map((member) => ({ member, width: policy.width, columns }));
  });
}

/** Writers are locked out meanwhile, so that none of them has a plan for the old policy afterwards. */
export async function declarePolicies(job: OnlineJob, declarations: readonly Declaration[]): Promise<void> {
  const { session, coordinator } = job;
  const rows = await rowsFor(job, declarations);
  const members = rows.map(({ member }) => member);
  await inTransaction(coordinator, async () => {
    await lockOutWriters(coordinator, members, job.lockTimeoutMs);
    await requireLocksOn(coordinator, await queryValue(coordinator, 'SELECT pg_backend_pid()'), members);
    const trees = await readTrees(
      job,
      declarations.map(({ table }) => table.members[0].oid),
    );
    requireSameMembers(members, [...trees.values()].flat());
    await inTransaction(session, async () => {
      const restoreEventTriggers = await silenceEventTriggers(session);
      await withCatalogEditor(session, (edit) => edit.onSegmentsFrom(0, policyUpdates(rows)));
      await restoreEventTriggers();
    });
    await updateOnCoordinator(job, rows);
  });
}
