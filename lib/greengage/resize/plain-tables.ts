// Triggers would change the rows that we copy, rules would divert them, a NOT VALID check would reject them, and a
// materialized view takes none.
import { groupBy } from '../../base/collections.js';
import { oidList } from './catalog-edit.js';

/** What pg_class says of a relation. */
export interface RelationFlags {
  readonly oid: number;
  readonly relkind: string;
  readonly hasTriggers: boolean;
  readonly hasRules: boolean;
  readonly checks: number;
}

/** `update` has `%s` for pg_class, uses only `columns` of it, and should touch so many `rows`. */
export type FlagEditor = (columns: string, update: string, rows: number) => Promise<unknown>;

const FLAGS = 'relkind, relhastriggers, relhasrules, relchecks';
const PLAIN = `'r', false, false, 0`;

const flagsOf = ({ relkind, hasTriggers, hasRules, checks }: RelationFlags): string =>
  `'${relkind}', ${hasTriggers}, ${hasRules}, ${checks}`;

/** Makes the relations look like plain tables while `work` runs. Call in a transaction. */
export async function asPlainTables(edit: FlagEditor, relations: readonly RelationFlags[], work: () => Promise<void>) {
  function setFlags(flags: string, group: readonly RelationFlags[]): Promise<unknown> {
    const update = `UPDATE %s SET (${FLAGS}) = (${flags}) WHERE oid = ANY ('{${oidList(group)}}'::oid[])`;
    return edit(`oid, ${FLAGS}`, update, group.length);
  }
  const hidden = relations.filter((relation) => flagsOf(relation) !== PLAIN);
  if (hidden.length > 0) await setFlags(PLAIN, hidden);
  await work();
  for (const [flags, group] of groupBy(hidden, flagsOf)) await setFlags(flags, group);
}
