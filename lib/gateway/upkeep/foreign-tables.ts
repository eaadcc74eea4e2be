// Foreign tables of Iceberg: their DDL, and their statistics.
import { Refusal } from '../../base/errors.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../iceberg/catalog/choice.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import { fieldByName } from '../../iceberg/format/schema.js';
import {
  chooseSnapshot,
  resolveView,
  schemaFor,
  type ScanRequest,
  type TimeTravel,
  type View,
} from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { escapeLiteral, type Session } from '../../postgres/session.js';
import { describeSelect, type SqlColumn } from '../../postgres/types.js';
import { checkedName } from '../../transfer/load/destination.js';
import { sqlTypeOf } from '../../transfer/types/registry.js';
import { catalogOf } from '../pxf/request.js';
import { loadTable, pickCatalog, servedCatalogs } from '../shared/catalogs.js';
import { hasOutgrown, hasStatistics, measure, readMeasured, recordMeasured } from '../statistics/measurement.js';
import { storeEstimates } from '../statistics/store.js';
import { inTurn, type Refreshed } from './attached-refresh.js';

export interface ForeignTable {
  readonly view: string;
  readonly table: string;
  /** As its owner wrote it. It only picks among the catalogs that we were given. */
  readonly catalog: CatalogChoice;
  readonly travel: TimeTravel;
}

export interface DdlRequest extends CatalogChoice, ScanRequest {
  readonly table: string;
  /** Both as SQL spells them. */
  readonly name: string;
  readonly server: string;
}

export async function foreignTableDdl(request: DdlRequest): Promise<string> {
  if (request.where !== undefined)
    throw new Refusal('A foreign table has no filter. Drop --where, and put a view on it.');
  const choice = await resolveCatalogChoice(request);
  const resource = formatTableName(parseTableName(request.table));
  const { schema, columns, snapshot } = resolveView((await loadTable(choice, resource)).metadata, request);
  const inner = columns.find(({ id }) => !schema.fields.some((field) => field.id === id));
  if (inner) throw new Refusal(`A foreign table has only whole columns. Leave ${inner.name} out of --select.`);
  const snapshotId = (request.snapshotId ?? request.asOf) && String(snapshot!['snapshot-id']);
  const options = Object.entries({ resource, ...choice, snapshot_id: snapshotId, ref: request.ref }).flatMap(
    ([name, value]) => (value ? `${name} ${escapeLiteral(value).trim()}` : []),
  );
  const declared = columns.map(({ name, type }) => `  ${checkedName(name)} ${sqlTypeOf(type)}`);
  return `CREATE FOREIGN TABLE ${request.name} (\n${declared.join(',\n')}\n) SERVER ${request.server} OPTIONS (${options.join(', ')});`;
}

/** Those whose options make no sense are left out. Reading them fails too. */
export async function listForeignTables(session: Session): Promise<ForeignTable[]> {
  const rows = await session.query<{ view: string; options: string[] }>(
    `SELECT ftrelid::regclass::text AS view, fdwoptions || srvoptions || ftoptions AS options
       FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw
       JOIN pg_class c ON c.oid = ftrelid
      WHERE 'protocol=iceberg' = ANY (fdwoptions) AND relpersistence <> 't' ORDER BY 1`,
  );
  return rows.flatMap(({ view, options }) => {
    const option = (name: string) => options.findLast((each) => each.startsWith(`${name}=`))?.slice(name.length + 1);
    const travel = { snapshotId: option('snapshot_id'), asOf: option('as_of'), ref: option('ref') };
    try {
      return {
        view,
        table: formatTableName(parseTableName(option('resource') ?? '')),
        catalog: catalogOf(option),
        travel,
      };
    } catch (error) {
      if (error instanceof Refusal) return [];
      throw error;
    }
  });
}

interface Subject {
  readonly catalog: CatalogChoice;
  readonly table: Table;
  readonly view: View;
  readonly declared: readonly SqlColumn[];
}

async function subjectOf(session: Session, foreign: ForeignTable, given: CatalogChoice): Promise<Subject> {
  const catalog = pickCatalog(
    await servedCatalogs(given.catalog ? [given.catalog] : [], given.warehouse),
    foreign.catalog,
  );
  const table = await loadTable(catalog, foreign.table);
  const snapshot = chooseSnapshot(table.metadata, foreign.travel);
  const schema = schemaFor(table.metadata, foreign.travel, snapshot);
  const declared = await describeSelect(session, `SELECT * FROM ${foreign.view}`);
  const columns = [...new Set(declared.flatMap(({ name }) => fieldByName(schema, name) ?? []))];
  return { catalog, table, declared, view: { snapshot, schema, columns, filter: TRUE } };
}

async function renew(
  session: Session,
  foreign: ForeignTable,
  { catalog, table, view, declared }: Subject,
): Promise<Refreshed> {
  const { estimates, state } = await measure(table, view);
  const columns = declared.map(({ name, type }) => {
    const field = fieldByName(view.schema, name);
    const column = field && estimates.whole.columns[view.columns.indexOf(field)];
    // Another type may order the values otherwise, or not hold them.
    return column && (type.builtin && sqlTypeOf(field.type) === spelled(type) ? column : { ...column, bounds: [] });
  });
  const { rows } = estimates.whole;
  await inTurn(session, async () => {
    await recordMeasured(session, foreign.view, { ...state, catalog });
    await storeEstimates(session, [{ relation: foreign.view, rows, columns }]);
  });
  return { view: foreign.view, table: foreign.table, estimatedRows: rows };
}

const spelled = ({ label }: SqlColumn['type']): string =>
  label.replace('timestamp with time zone', 'timestamptz').replace(' without time zone', '');

/** `given` is the catalog that it may be in. Default: those that a gateway serves by default. */
export const refreshForeign = async (
  session: Session,
  foreign: ForeignTable,
  given: CatalogChoice,
): Promise<Refreshed> => renew(session, foreign, await subjectOf(session, foreign, given));

/** Any role may have made it, so it is measured only in the catalog where a superuser once had that done. */
export async function refreshForeignIfDue(session: Session, foreign: ForeignTable): Promise<boolean> {
  const state = await readMeasured(session, foreign.view);
  if (!state?.catalog) return false;
  const subject = await subjectOf(session, foreign, state.catalog);
  const isDue =
    !(await hasStatistics(session, foreign.view)) || (await hasOutgrown(state, subject.table, subject.view));
  if (isDue) await renew(session, foreign, subject);
  return isDue;
}
