// SELECT from a foreign table, with its list of columns pushed down, and its filter if the table trusts it.
import { createHash } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import { TRUE, type Predicate } from '../../iceberg/expression/predicate.js';
import { stringifyJson } from '../../iceberg/format/json.js';
import { fieldByName, type Schema } from '../../iceberg/format/schema.js';
import { describeType, type Field } from '../../iceberg/format/types.js';
import { fragmentsOf, type Fragment } from '../../iceberg/scan/fragments.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { refuseUnreadableTypes } from '../../iceberg/scan/view.js';
import { cellSql, inputText } from '../../transfer/types/copy-sql.js';
import { canLoad, sqlTypeOf } from '../../transfer/types/registry.js';
import { send, type Exchange } from '../http/exchange.js';
import { loadTable } from '../shared/catalogs.js';
import { LEDGER_DATABASE } from '../shared/connections.js';
import type { Gateway } from '../shared/gateway.js';
import { pinVersion, type PinnedVersion } from '../shared/pins.js';
import { deliverRows } from '../shared/rows.js';
import { parsePxfFilter } from './filter-syntax.js';
import { pushDown } from './pushdown.js';
import type { PxfRequest } from './request.js';
import { declaredColumns, describeStatement, isFilterComplete, type Statement } from './statement.js';

const KEPT_MS = 2000;

function fieldsOf({ label, columns }: PxfRequest, schema: Schema): Field[] {
  return columns.map(({ name, type }) => {
    const field = fieldByName(schema, name);
    if (!field) throw new Refusal(`${label} has no column "${name}". Drop it from the foreign table.`);
    if (canLoad(field.type, type)) return field;
    throw new Refusal(
      `Column "${name}" is ${describeType(field.type)} in ${label} and ${type.label} here. Make it ${sqlTypeOf(field.type)}.`,
    );
  });
}

function predicateOf(request: PxfRequest, fields: readonly Field[], statement: Statement | undefined): Predicate {
  const filter = request.filter ? parsePxfFilter(request.filter) : undefined;
  if (!filter || (statement && !isFilterComplete(filter, request.foreignTable.name ?? '', statement))) return TRUE;
  const names = request.columns.map(({ name }) => name);
  // A filter counts dropped columns, and the request's list of columns does not.
  const numbered = statement?.columns.map((column) => column && column.name) ?? names;
  if (JSON.stringify(numbered.filter((name) => name !== null)) !== JSON.stringify(names)) return TRUE;
  return pushDown(filter, (number) => {
    const at = names.indexOf(numbered[number] ?? '');
    return at < 0 ? undefined : { field: fields[at]!, type: request.columns[at]!.type };
  });
}

/** Rows are always full width, with nulls in the columns that the query does not use. */
function lineOf({ columns, projection, format }: PxfRequest, fields: readonly Field[]): string {
  const used = new Set(projection);
  const cells = columns.map((column, at) => {
    if (format === 'text') return used.has(at) ? cellSql(fields[at]!, column) : `'\\N'`;
    return used.has(at) ? `'"' || replace(${inputText(fields[at]!, column)}, '"', '""') || '"'` : 'NULL::VARCHAR';
  });
  return `concat(${cells.join(format === 'text' ? ', chr(9), ' : ", ',', ")})`;
}

/** By each file's own name, so that segments agree even if they were not all given the filter. */
function dealOut(tasks: readonly FileTask[], segments: number): Fragment[][] {
  const hands = Array.from({ length: segments }, (): Fragment[] => []);
  for (const task of tasks) {
    const first = createHash('sha1').update(task.file.path).digest().readUInt32BE();
    for (const [at, fragment] of fragmentsOf([task], 1).entries()) hands[(first + at) % segments]!.push(fragment);
  }
  return hands;
}

export function foreignReads(gateway: Gateway): (exchange: Exchange, request: PxfRequest) => Promise<void> {
  const { connections } = gateway;
  const describing = singleFlight<Statement | undefined>();
  const pinning = singleFlight<PinnedVersion>(KEPT_MS);
  const planning = singleFlight<Fragment[][]>(KEPT_MS);
  return async (exchange, sent) => {
    const { catalog, label, travel, sessionId, xid, command, segment, segments } = sent;
    const query = JSON.stringify([catalog, label, travel, sessionId, xid, command]);
    const statement = await describing(JSON.stringify([query, sent.foreignTable, sent.filter]), () =>
      describeStatement(connections, sent),
    );
    const request = { ...sent, columns: declaredColumns(sent, statement) };
    const { table, snapshot, schema } = await pinning(query, () =>
      pinVersion(connections, {
        database: LEDGER_DATABASE,
        query: [query],
        load: () => loadTable(catalog, label),
        choose: (table) => Promise.resolve({ table, travel }),
      }),
    );
    const fields = fieldsOf(request, schema);
    const columns = [...new Set(request.projection.map((at) => fields[at]!))];
    refuseUnreadableTypes(schema, columns);
    const view = { snapshot, schema, columns, filter: predicateOf(request, fields, statement) };
    const hands = await planning(stringifyJson([query, segments, view.filter]), async () =>
      dealOut((await planScan(table, view)).tasks, segments),
    );
    const reading = { table, view, fragments: hands[segment]!, line: lineOf(request, fields) };
    await deliverRows(gateway, reading, exchange.signal, (lines) => send(exchange, lines));
    exchange.response.end();
  };
}
