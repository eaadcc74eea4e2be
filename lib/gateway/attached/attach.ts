// Attaching a table: a view over readable external tables, with a rule that sends inserts to a writable one.
import { Refusal } from '../../base/errors.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../iceberg/catalog/choice.js';
import { refByName, type TableMetadata } from '../../iceberg/format/metadata.js';
import { resolveView, type ScanRequest, type View } from '../../iceberg/scan/view.js';
import type { Session } from '../../postgres/session.js';
import { requireWritable } from '../../transfer/insert/writable.js';
import { qualifiedName } from '../../transfer/load/destination.js';
import { tableIdentity } from '../../transfer/once/commit-once.js';
import { parsePruning, type Pruning, type PruningFlags } from '../pruning/column.js';
import { rangesOf } from '../pruning/ranges.js';
import { loadTable } from '../shared/catalogs.js';
import { findSplit, measure, type Measurement } from '../statistics/measurement.js';
import { install, prepareDatabase, replacedBy, uninstall, type Installation } from './install.js';
import { needsPlanner } from './reading.js';

export interface AttachRequest
  extends CatalogChoice, ScanRequest, PruningFlags, Pick<Installation, 'gateways' | 'warn'> {
  readonly table: string;
  /** The view's name, as SQL spells it. */
  readonly as: string;
  /** With `none`, inserted rows are not regrouped by partition. */
  readonly distBy?: 'auto' | 'none';
  readonly forceParquet?: boolean;
  readonly replace?: boolean;
}

/** What the planner was told. */
export interface Summary {
  readonly estimatedRows: number;
  /** Neither is set if every query reads the whole table. */
  readonly pruneBy?: string;
  readonly ranges?: number;
  /** Whether ORCA leaves the statements that read it to the Postgres planner. */
  readonly needsPlanner?: boolean;
}

export interface Attached extends Summary {
  readonly view: string;
  readonly table: string;
  readonly snapshotId?: string;
  /** Why the view takes no INSERT, if it does not. */
  readonly readOnly?: string;
  /** The dependent views that were made anew. */
  readonly carried: readonly string[];
}

function whyReadOnly(table: string, metadata: TableMetadata, request: AttachRequest): string | undefined {
  const { snapshotId, asOf, ref, where, select, forceParquet } = request;
  if ((snapshotId ?? asOf) !== undefined || (ref && refByName(metadata, ref)?.type === 'tag'))
    return 'It shows one past version.';
  if (where !== undefined) return 'It has a filter.';
  if (select !== undefined) return 'It has a list of columns.';
  try {
    requireWritable(table, metadata, forceParquet);
  } catch (error) {
    if (error instanceof Refusal) return error.message;
    throw error;
  }
  return undefined;
}

/** The name means what it would in the user's own session. All else is resolved in the catalog alone. */
export async function viewNamed(session: Session, name: string, flag: string): Promise<string> {
  await session.execute('RESET search_path');
  return qualifiedName(session, name, flag).finally(() => session.execute('SET search_path = pg_catalog'));
}

export const summaryOf = ({ columns }: View, { split, estimates }: Measurement): Summary => ({
  estimatedRows: estimates.whole.rows,
  pruneBy: columns.find(({ id }) => id === split?.fieldId)?.name,
  ranges: split && rangesOf(split).length,
  needsPlanner: needsPlanner(split),
});

export function warnIfUnsplit(
  view: View,
  { pruneBy }: Pruning,
  { split, estimates }: Measurement,
  warn: Installation['warn'],
): void {
  const column = view.columns.find(({ id }) => id === pruneBy);
  if (column && !split && estimates.whole.rows > 0)
    warn(
      `Too few files or row groups differ in "${column.name}" to skip any. Sort the table by it, and refresh the view.`,
    );
}

export async function attach(session: Session, request: AttachRequest): Promise<Attached> {
  const { ref, where, select, distBy, gateways, warn, replace: mayReplace = false } = request;
  const choice = await resolveCatalogChoice(request);
  const table = formatTableName(parseTableName(request.table));
  const loaded = await loadTable(choice, table);
  const { metadata } = loaded;
  const rows = resolveView(metadata, request);
  const pruning = parsePruning(request, rows.columns);
  const readOnly = whyReadOnly(table, metadata, request);
  const snapshotId =
    (request.snapshotId ?? request.asOf) === undefined ? undefined : String(rows.snapshot!['snapshot-id']);
  const view = await viewNamed(session, request.as, '--as');
  await prepareDatabase(session);
  await replacedBy(session, view, mayReplace);

  const measurement = await measure(loaded, rows, await findSplit(session, loaded, rows, pruning));
  warnIfUnsplit(rows, pruning, measurement, warn);
  const definition = {
    ...choice,
    table,
    identity: tableIdentity(metadata),
    snapshotId,
    ref,
    where,
    filterFields: where !== undefined && select !== undefined ? rows.schema.fields : undefined,
    isWritable: !readOnly,
    distBy,
    ...pruning,
  };
  const carried = await install(session, {
    view,
    definition,
    fields: rows.columns,
    metadata,
    measurement,
    gateways,
    mayReplace,
    warn,
  });
  return { view, table, snapshotId, readOnly, ...summaryOf(rows, measurement), carried };
}

/** Returns the view's name. */
export async function detach(session: Session, name: string, warn: Installation['warn']): Promise<string> {
  const view = await viewNamed(session, name, "the view's name");
  await prepareDatabase(session);
  await uninstall(session, view, warn);
  return view;
}
