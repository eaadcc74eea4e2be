// What a foreign table's options say about an insert. The table itself is never read or written.
import { Refusal } from '../../base/errors.js';
import { findRelation } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';

export type ForeignOptions = ReadonlyMap<string, string>;

export interface ForeignTable {
  /** The wrapper's options, then the server's, then the table's, each overriding those before. */
  readonly options: ForeignOptions;
  /** The columns with `insert_dist_by_key`, in the order of the key. */
  readonly key: readonly string[];
  /** Whether `mpp_execute` is 'all segments'. */
  readonly onAllSegments: boolean;
}

const TRUTHS = /^(true|on|1)$/i;
const FALSEHOODS = /^(false|off|0)$/i;

const optionsOf = (items: readonly string[] | null): ForeignOptions =>
  new Map((items ?? []).map((item) => [item.slice(0, item.indexOf('=')), item.slice(item.indexOf('=') + 1)]));

/** Weighted keys come first, lightest first, and the others follow in column order. */
export function distributionKey(
  table: string,
  columns: readonly { name: string; options: ForeignOptions }[],
): string[] {
  const fault = (column: string, problem: string): Refusal =>
    new Refusal(`Column "${column}" of ${table} ${problem}. Change it with ALTER FOREIGN TABLE.`);
  const keys = columns.flatMap(({ name, options }) => {
    const isKey = options.get('insert_dist_by_key') ?? 'false';
    const weight = options.get('insert_dist_by_key_weight');
    if (FALSEHOODS.test(isKey)) return [];
    if (!TRUTHS.test(isKey)) throw fault(name, `has insert_dist_by_key '${isKey}', which is neither true nor false`);
    if (weight !== undefined && !/^\s*\+?\d{1,10}\s*$/.test(weight))
      throw fault(name, `has insert_dist_by_key_weight '${weight}', which is not a whole number of 0 or more`);
    return { name, weight: weight === undefined ? undefined : Number(weight) };
  });
  const weighted = keys.filter(({ weight }) => weight !== undefined).sort((a, b) => a.weight! - b.weight!);
  const tie = weighted.findIndex(({ weight }, index) => weight === weighted[index + 1]?.weight);
  if (tie >= 0)
    throw fault(weighted[tie + 1]!.name, `has the same insert_dist_by_key_weight as "${weighted[tie]!.name}"`);
  return [...weighted, ...keys.filter(({ weight }) => weight === undefined)].map(({ name }) => name);
}

export async function readForeignTable(session: Session, name: string): Promise<ForeignTable> {
  const { oid } = await blamingUser(`--foreign-table ${name} cannot be used`, () => findRelation(session, name));
  const [table] = await session.query<{ items: string[] | null }>(
    `SELECT fdwoptions || srvoptions || ftoptions AS items
       FROM pg_catalog.pg_foreign_table JOIN pg_catalog.pg_foreign_server s ON s.oid = ftserver
       JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = srvfdw WHERE ftrelid = $1`,
    [oid],
  );
  if (!table) throw new Refusal(`${name} is not a foreign table. Name the source with --from.`);
  const columns = await session.query<{ name: string; items: string[] | null }>(
    `SELECT attname AS name, attfdwoptions AS items FROM pg_catalog.pg_attribute
      WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [oid],
  );
  const options = optionsOf(table.items);
  return {
    options,
    key: distributionKey(
      name,
      columns.map((column) => ({ name: column.name, options: optionsOf(column.items) })),
    ),
    onAllSegments: options.get('mpp_execute')?.toLowerCase() === 'all segments',
  };
}
