// What pxf_fdw says in its headers: the foreign table's columns and options, and whose statement it is.
import { range } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import { catalogTypeOf } from '../../iceberg/catalog/java-classes.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import type { TimeTravel } from '../../iceberg/scan/view.js';
import { MOST_TABLE_COLUMNS } from '../../postgres/relations.js';
import type { SqlColumn, SqlType } from '../../postgres/types.js';
import { header, optionalHeader, segmentPlaceOf, type Exchange, type SegmentPlace } from '../http/exchange.js';
import { pickCatalog, type ServedCatalog } from '../shared/catalogs.js';

export interface PxfRequest extends SegmentPlace {
  readonly catalog: CatalogChoice;
  /** The Iceberg table. */
  readonly label: string;
  readonly travel: TimeTravel;
  readonly columns: readonly SqlColumn[];
  /** The positions of the columns that the query uses. */
  readonly projection: readonly number[];
  /** Unset unless the table has `trust_filter`: the wrapper may send less of a condition than the query has. */
  readonly filter?: string;
  readonly format: 'csv' | 'text';
  readonly foreignTable: { readonly schema?: string; readonly name?: string };
  readonly sessionId: string;
  readonly xid: string;
  /** Unset where the wrapper does not know it. */
  readonly command?: string;
  readonly option: Read;
}

const FIRST_USER_OID = 16_384;
const COPY_OPTIONS = ['delimiter', 'null', 'quote', 'escape', 'header', 'newline', 'force_not_null', 'force_null'];
const CATALOG_TYPES = ['hive', 'rest', 'jdbc', 'hadoop'];

type Read = (name: string) => string | undefined;

export const isOn = ({ option }: Pick<PxfRequest, 'option'>, name: string): boolean =>
  /^(true|on|yes|1)$/i.test(option(name) ?? '');

function headerReader(exchange: Exchange): Read {
  const isEncoded = optionalHeader(exchange, 'X-GP-ENCODED-HEADER-VALUES') === 'true';
  return (name) => {
    const value = optionalHeader(exchange, `X-GP-${name}`);
    try {
      return isEncoded && value ? decodeURIComponent(value) : value;
    } catch {
      throw new Refusal(`The request's header X-GP-${name.toUpperCase()} is not percent-encoded UTF-8.`);
    }
  };
}

function columnAt(read: Read, at: number): SqlColumn {
  const [name, typeName, oid] = ['NAME', 'TYPENAME', 'TYPECODE'].map((part) => read(`ATTR-${part}${at}`));
  if (!name || !typeName || !oid) throw new Refusal(`The request does not describe column ${at + 1}.`);
  const typeOf = (label: string, modifier = -1): SqlType => ({
    builtin: Number(oid) < FIRST_USER_OID ? label : '',
    sql: label,
    label,
    modifier,
  });
  if (typeName.startsWith('_')) return { name, type: { ...typeOf(typeName), element: typeOf(typeName.slice(1)) } };
  const [first, second] = [0, 1].map((part) => Number(read(`ATTR-TYPEMOD${at}-${part}`))) as [number, number];
  if (!Number.isInteger(first)) return { name, type: typeOf(typeName) };
  // As the server keeps it.
  let modifier = first;
  if (typeName === 'numeric') modifier = ((first << 16) | second) + 4;
  else if (typeName.endsWith('char')) modifier = first + 4;
  return { name, type: typeOf(typeName, modifier) };
}

function projectionOf({ request }: Exchange, count: number): number[] {
  const given = request.headersDistinct['x-gp-attrs-proj-idx']?.flatMap((value) => value.split(/, */));
  if (given?.some((at) => !/^\d+$/.test(at) || Number(at) >= count))
    throw new Refusal('The request projects a column that it does not describe.');
  return given ? [...new Set(given.map(Number))] : range(count);
}

/** The article's option names, then those of PXF's own connector, and `catalog` for a configured name. */
export function catalogOf(option: Read): CatalogChoice {
  const className = option('catalog_impl');
  const type = className === undefined ? option('catalog_type')?.toLowerCase() : catalogTypeOf(className);
  if (type !== undefined && !CATALOG_TYPES.includes(type))
    throw new Refusal(`The catalog_type "${type}" is not supported. Use one of: ${CATALOG_TYPES.join(', ')}.`);
  const uri = option('catalog') ?? (type === 'hadoop' ? undefined : (option('catalog_uri') ?? option('uri')));
  const warehouse = option('warehouse_location') ?? option('warehouse');
  return uri ? { catalog: uri, warehouse } : { catalog: warehouse ?? option('catalog_uri') ?? option('uri') };
}

function formatOf(read: Read): PxfRequest['format'] {
  const altered = COPY_OPTIONS.find((name) => read(`OPTIONS-${name}`) !== undefined);
  if (altered) throw new Refusal(`The option ${altered} has no meaning for an Iceberg table. Drop it.`);
  if (!/^(utf-?8|unicode)$/i.test(read('DATA-ENCODING') ?? 'UTF8'))
    throw new Refusal("Iceberg's text is UTF-8. Give the foreign table the option encoding 'UTF8'.");
  if (read('FORMAT') === 'GPDBWritable') throw new Refusal('PXF external tables are not served. Use pxf_fdw.');
  return read('OPTIONS-FORMAT')?.toLowerCase() === 'text' ? 'text' : 'csv';
}

export function parsePxfRequest(exchange: Exchange, served: readonly ServedCatalog[]): PxfRequest {
  const read = headerReader(exchange);
  const option: Read = (name) => read(`OPTIONS-${name}`);
  const count = Number(header(exchange, 'X-GP-ATTRS', /^[1-9]\d{0,3}$/));
  if (count > MOST_TABLE_COLUMNS) throw new Refusal(`A table has at most ${MOST_TABLE_COLUMNS} columns.`);
  const travel = { snapshotId: option('snapshot_id'), asOf: option('as_of'), ref: option('ref') };
  if (Object.values(travel).filter((value) => value !== undefined).length > 1)
    throw new Refusal('Give only one of the options snapshot_id, as_of and ref.');
  const command = read('COMMAND-COUNT');
  return {
    ...segmentPlaceOf(exchange),
    catalog: pickCatalog(served, catalogOf(option)),
    label: formatTableName(parseTableName(read('DATA-DIR') ?? '')),
    travel,
    columns: range(count).map((at) => columnAt(read, at)),
    projection: projectionOf(exchange, count),
    filter: isOn({ option }, 'trust_filter') ? read('FILTER') : undefined,
    format: formatOf(read),
    foreignTable: { schema: read('SCHEMA-NAME'), name: read('TABLE-NAME') },
    sessionId: header(exchange, 'X-GP-SESSION-ID', /^\d{1,10}$/),
    xid: header(exchange, 'X-GP-XID', /^[\d-]{1,40}$/),
    command: command !== undefined && /^[1-9]\d{0,9}$/.test(command) ? command : undefined,
    option,
  };
}
