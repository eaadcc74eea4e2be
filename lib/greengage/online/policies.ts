// Gives tables their next policy, with no lock that other tables' DDL would wait for, or a reader for long.
import { arrayOf, editCatalog, setPolicies, type PolicyRow } from './catalog-edits.js';
import type { OnlineJob } from './job.js';
import { withoutWriters } from './locks.js';
import { columnNamed, type Member } from './members.js';
import { requireNullKeysInPlace } from './null-keys.js';
import type { Policy } from './protocol.js';
import { routesOf } from './routing.js';
import type { Table } from './tables.js';
import { ensureClasses, type ClassFinder, type OwnHash, type TransitClass } from './transit-classes.js';

/** The columns that a policy lists, by name, and the class of each. */
export type Listing = ReadonlyMap<string, TransitClass | OwnHash>;

/**
 * An UPDATE that sends a stray to another partition would leave it on its segment, perhaps in a leaf that is finished. If the
 * policy lists the partition's columns, the server finds the row's segment anew. They come first, where they change no hash.
 */
function fillersOf({ members, key }: Table): [string, TransitClass][] {
  const columns = members.flatMap((member) => member.columns.filter(({ isPartitionKey }) => isPartitionKey));
  const others = columns.filter((column) => !key.some(({ name }) => name === column.name));
  return others.map(({ name, type }) => [name, { filler: type }]);
}

export function listingOf(table: Table, { width, transit }: Policy): Listing {
  const { key, hashing } = table;
  if (!transit) return new Map(hashing === 'random' ? [] : key.map(({ name, own }) => [name, own]));
  const routes = routesOf(hashing, transit, width);
  const listing = new Map(transit.strays ? fillersOf(table) : []);
  key.forEach(({ name, own }, position) => listing.set(name, { own, position, columns: key.length, routes }));
  return listing;
}

export const transitClassesIn = (listings: readonly Listing[]): TransitClass[] =>
  listings.flatMap((listing) => [...listing.values()].flatMap((each) => ('opclass' in each ? [] : [each])));

export const policyRow = (member: Member, width: number, listing: Listing, oidOf: ClassFinder): PolicyRow => ({
  oid: member.oid,
  width,
  listed: [...listing.keys()].map((name) => columnNamed(member, name).number),
  classes: [...listing.values()].map(oidOf),
});

export interface Declaration {
  readonly table: Table;
  readonly policy: Policy;
}

function distributedClause({ hashing, key }: Table): string {
  const columns = key.map(({ name, own }) => `${name} ${own.opclass}`);
  return hashing === 'random' ? 'DISTRIBUTED RANDOMLY' : `DISTRIBUTED BY (${columns.join(', ')})`;
}

/** Writers are locked out meanwhile, so that none of them has a plan for the old policy afterwards. */
export async function declarePolicies(job: OnlineJob, declarations: readonly Declaration[]): Promise<void> {
  const { session } = job;
  await job.progress.recordKeys(
    new Map(declarations.map(({ table }) => [table.members[0].oid, distributedClause(table)])),
  );
  const listings = declarations.map(({ table, policy }) => listingOf(table, policy));
  const oidOf = await ensureClasses(session, transitClassesIn(listings));
  const rows = declarations.flatMap(({ table, policy }, at) =>
    table.members.map((member) => policyRow(member, policy.width, listings[at]!, oidOf)),
  );
  const trees = declarations.map(({ table }) => table);
  await withoutWriters(job, { trees, redeclared: trees }, async () => {
    for (const { table, policy } of declarations) {
      await requireNullKeysInPlace(job, table, policy);
      if (table.externals.length === 0) continue;
      const update = `UPDATE %s SET numsegments = ${policy.width} WHERE localoid = ANY (${arrayOf(table.externals)})`;
      await session.execute(editCatalog('gp_distribution_policy', '*', update));
    }
    await session.execute(setPolicies(rows, 'for good'));
  });
}
