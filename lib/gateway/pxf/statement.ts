// What the coordinator knows of a PXF request's statement, and the request gets wrong or leaves out.
import { Refusal } from '../../base/errors.js';
import { SESSION_ID } from '../../ledger/gateway-tables.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { resolveType, type SqlColumn, type SqlType } from '../../postgres/types.js';
import { LEDGER_DATABASE, type Connections } from '../shared/connections.js';
import { countOrs, type PxfFilter } from './filter-syntax.js';
import type { PxfRequest } from './request.js';

export interface Statement {
  /** Undefined if the server has cut it short. */
  readonly text?: string;
  /** The views that it may be reading, and how many ORs they hold. */
  readonly views: readonly { readonly name: string; readonly ors: number }[];
  /** The foreign table's columns, with null for each dropped one. Empty if it is not committed yet. */
  readonly columns: readonly (SqlColumn | null)[];
}

const viewsOf = (session: Session, pid: number): Promise<Statement['views']> =>
  session.query(
    `SELECT relname AS name, array_length(regexp_split_to_array(ev_action::text, ':boolop (or|not :args \\(\\{BOOLEXPR) '), 1) - 1 AS ors
       FROM pg_class c JOIN pg_rewrite r ON ev_class = c.oid
      WHERE relkind = 'v' AND c.oid IN (SELECT relation FROM pg_locks WHERE ${IS_RELATION_LOCK} AND pid = $1)`,
    [pid],
  );

async function columnsOf(
  session: Session,
  { schema, name }: PxfRequest['foreignTable'],
): Promise<Statement['columns']> {
  const rows = await session.query<{ name: string | null; oid: number; modifier: number; options: string[] | null }>(
    `SELECT CASE WHEN NOT attisdropped THEN attname END AS name, atttypid AS oid, atttypmod AS modifier,
            ftoptions || srvoptions || fdwoptions AS options
       FROM pg_foreign_table JOIN pg_class c ON c.oid = ftrelid JOIN pg_namespace n ON n.oid = relnamespace
       JOIN pg_foreign_server s ON s.oid = ftserver JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw
       JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
      WHERE nspname::text = $1 AND relname::text = $2 ORDER BY attnum`,
    [schema, name],
  );
  // One segment would then ask for its share, and take it for the whole table.
  if (rows[0] && !/=all segments$/i.test(rows[0].options?.find((item) => item.startsWith('mpp_execute=')) ?? ''))
    throw new Refusal(
      `The foreign table ${name} needs mpp_execute 'all segments'. Set it on the table or its wrapper.`,
    );
  const types = new Map<string, SqlType>();
  const columns = [];
  for (const { name, oid, modifier } of rows) {
    const key = `${oid} ${modifier}`;
    if (name !== null && !types.has(key)) types.set(key, await resolveType(session, oid, modifier));
    columns.push(name === null ? null : { name, type: types.get(key)! });
  }
  return columns;
}

/**
 * The request's columns, with the types that they were declared with. Its headers leave out an interval's fields, an
 * array's modifier and what a domain stands for, and the server would round values to those in silence.
 */
export function declaredColumns({ columns, foreignTable }: PxfRequest, statement?: Statement): readonly SqlColumn[] {
  if (!statement) return columns;
  const declared = new Map(statement.columns.map((column) => [column?.name, column]));
  return columns.map((column) => {
    const { builtin, element } = column.type;
    if (builtin && builtin !== 'interval' && !element) return column;
    const found = declared.get(column.name);
    if (found) return found;
    throw new Refusal(
      `The type of "${column.name}" in ${foreignTable.name} cannot be seen yet. Commit the table first.`,
    );
  });
}

/** Undefined if the request is from no session of the cluster. */
export async function describeStatement(connections: Connections, request: PxfRequest): Promise<Statement | undefined> {
  const [found] = await connections.shared(LEDGER_DATABASE, (session) =>
    session.query<{ pid: number; database: string; text: string; isWhole: boolean }>(
      `SELECT pid, datname AS database, query AS text,
              octet_length(query) + 4 < (SELECT setting::int FROM pg_settings WHERE name = 'track_activity_query_size') AS "isWhole"
         FROM pg_stat_activity a WHERE ${SESSION_ID} = $1 AND datname IS NOT NULL ORDER BY backend_start`,
      [request.sessionId],
    ),
  );
  if (!found) return undefined;
  return connections.shared(found.database, async (session) => ({
    text: found.isWhole ? found.text : undefined,
    columns: await columnsOf(session, request.foreignTable),
    views: request.filter ? await viewsOf(session, found.pid) : [],
  }));
}

const LITERALS_AND_COMMENTS = /'[^']*'|"[^"]*"|--.*|\/\*[^]*?\*\//g;

/**
 * The wrapper sends `a = 1 OR f(b)` as `a = 1`, which would lose rows. This catches it where the statement's text
 * or a view shows the OR. It cannot see into functions, which is why trusting the filter is the user's choice.
 */
export function isFilterComplete(filter: PxfFilter, foreignTable: string, { text, views }: Statement): boolean {
  const names = [foreignTable, ...views.map(({ name }) => name)];
  if (text === undefined || !names.some((name) => text.toLowerCase().includes(name.toLowerCase()))) return false;
  // Escapes and dollar quotes could make a keyword look like part of a string.
  const code = /\\|\$\w*\$/.test(text) ? text : text.replace(LITERALS_AND_COMMENTS, ' ');
  // The planner makes an OR of a negated AND.
  if (/\bnot\s*\(|\)\s*(?:=\s*false|(?:<>|!=)\s*true)/i.test(code)) return false;
  const written = (code.match(/\bor\b/gi) ?? []).length + views.reduce((total, { ors }) => total + ors, 0);
  if (written === 0) return true;
  // These make ORs of their own, and a view's OR may have any number of arms.
  return !/\bbetween\b/i.test(code) && views.every(({ ors }) => ors === 0) && written === countOrs(filter);
}
