import { Refusal } from '../../base/errors.js';
import { findRelation } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { describeSelect, type SqlColumn } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import type { Cluster } from '../cluster/cluster.js';
import type { TableLayout } from '../cluster/staging.js';

/** A table's name as SQL spells it, or a query. */
export type SourceRequest = { readonly from?: string; readonly query?: string };

export interface Source extends TableLayout {
  /** A FROM item, without an alias. */
  readonly sql: string;
  /** Set for a named relation. */
  readonly oid?: number;
  readonly columns: readonly SqlColumn[];
}

export function describeSource(
  { staging }: Pick<Cluster, 'staging'>,
  session: Session,
  { from, query = '' }: SourceRequest,
): Promise<Source> {
  return blamingUser(from === undefined ? 'The query cannot be used' : `${from} cannot be read`, async () => {
    const table = from === undefined ? undefined : await findRelation(session, from);
    // On lines of its own, so that a closing comment does not swallow the parenthesis.
    const sql = table?.sql ?? `(\n${query.replace(/[\s;]+$/, '')}\n)`;
    const columns = await describeSelect(session, `SELECT * FROM ${sql} source`);
    const twice = columns.find(({ name }, index) => columns.findIndex((other) => other.name === name) < index);
    if (twice) throw new Refusal(`The query has two columns named "${twice.name}". Rename one with AS.`);
    const layout = table ? await staging.layoutOf(session, table.oid) : { isStored: false, key: [] };
    return { ...layout, sql, oid: table?.oid, columns };
  });
}
