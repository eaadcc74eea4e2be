import { Refusal } from '../../base/errors.js';
import { readForeignTable, type ForeignOptions, type ForeignTable } from '../../greengage/staging/foreign-table.js';
import type { SourceRequest } from '../../greengage/staging/source.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../iceberg/catalog/choice.js';
import type { Session } from '../../postgres/session.js';
import type { Destination } from '../once/ticketed-job.js';
import type { WriterStrategy } from '../writer/rows.js';

/** An insert or a merge, as a person asks for it. */
export interface InsertRequest extends SourceRequest, CatalogChoice {
  readonly kind: 'insert' | 'merge';
  readonly database: string;
  readonly requestId: string;
  readonly table?: string;
  readonly foreignTable?: string;
  readonly branch?: string;
  readonly distBy?: string;
  readonly writer?: WriterStrategy;
  readonly forceParquet?: boolean;
  readonly skipDiskCheck?: boolean;
  readonly freeze?: boolean;
  readonly requireRows?: boolean;
  readonly overwrite?: boolean;
  readonly overwriteWhere?: string;
  readonly key?: string;
  readonly deleteWhen?: string;
  readonly equalityDeletes?: boolean;
  readonly unfit?: readonly string[];
  /** Set only by an offload: the branch gets just these rows. */
  readonly isOffload?: boolean;
}

/** The article's option names, and then those of PXF's own connector. */
function catalogOf(options: ForeignOptions): CatalogChoice {
  const uri = options.get('catalog_uri') ?? options.get('uri');
  const warehouse = options.get('warehouse_location') ?? options.get('warehouse');
  const kind = options.get('catalog_impl') ?? options.get('catalog_type') ?? '';
  if (kind && !/hadoop|hive|jdbc|rest/i.test(kind))
    throw new Refusal(`The foreign table's catalog is ${kind}, which is not supported. Name one with --catalog.`);
  return uri && !/hadoop/i.test(kind) ? { catalog: uri, warehouse } : { catalog: warehouse ?? uri };
}

/** Where the rows go. What the request says itself comes before the foreign table's options. */
export async function resolveDestination(
  session: Session,
  request: InsertRequest,
): Promise<{ destination: Destination; foreign?: ForeignTable }> {
  const foreign = request.foreignTable ? await readForeignTable(session, request.foreignTable) : undefined;
  const options = foreign?.options ?? new Map<string, string>();
  const resource = options.get('resource');
  const given = request.table ?? resource;
  if (given === undefined) throw new Refusal(`${request.foreignTable} has no resource option. Name the Iceberg table.`);
  const table = formatTableName(parseTableName(given));
  if (resource !== undefined && formatTableName(parseTableName(resource)) !== table)
    throw new Refusal(`${request.foreignTable} stands for ${resource}, not for ${table}. Drop one of the two.`);
  const fromOptions = request.catalog ? {} : catalogOf(options);
  const catalog = await resolveCatalogChoice({
    catalog: request.catalog ?? fromOptions.catalog,
    warehouse: request.warehouse ?? fromOptions.warehouse,
  });
  return { destination: { ...catalog, table, branch: request.branch ?? options.get('ref') }, foreign };
}
