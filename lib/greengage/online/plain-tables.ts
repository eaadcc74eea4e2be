// Triggers, rules and checks could change, divert or reject the rows that we copy, and a materialized view takes none.
import { groupBy } from '../../base/collections.js';
import type { Session } from '../../postgres/session.js';
import { arrayOf, editCatalog } from './catalog-edits.js';
import type { Member } from './members.js';

const FLAGS = 'relkind, relhastriggers, relhasrules, relchecks';
const PLAIN = `'r', false, false, 0`;

const flagsOf = ({ kind, hasTriggers, hasRules, checks }: Member): string =>
  `'${kind}', ${hasTriggers}, ${hasRules}, ${checks}`;

/** Makes the members look like plain tables while `work` runs. Call in a transaction. */
export async function asPlainTables(
  session: Session,
  members: readonly Member[],
  work: () => Promise<void>,
  where: 'everywhere' | 'on this segment' = 'everywhere',
): Promise<void> {
  function setFlags(flags: string, group: readonly Member[]): Promise<unknown> {
    const update = `UPDATE %s SET (${FLAGS}) = (${flags}) WHERE oid = ANY (${arrayOf(group.map(({ oid }) => oid))})`;
    return session.execute(
      where === 'everywhere'
        ? editCatalog('pg_class', `oid, ${FLAGS}`, update)
        : `SET LOCAL allow_system_table_mods = on; ${update.replace('%s', 'pg_catalog.pg_class')}`,
    );
  }
  const hidden = members.filter((member) => flagsOf(member) !== PLAIN);
  if (hidden.length > 0) await setFlags(PLAIN, hidden);
  await work();
  for (const [flags, group] of groupBy(hidden, flagsOf)) await setFlags(flags, group);
}
