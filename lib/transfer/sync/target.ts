// Makes a source's Iceberg table ready for its rows: creates it, or follows its columns.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import type { SourceTable } from '../../greengage/staging/moment.js';
import { formatTableName, parseNamespace, parseTableName, type Catalog } from '../../iceberg/catalog/catalog.js';
import { alterTable } from '../../iceberg/evolve/alter.js';
import { NoSuchTable, TableExists } from '../../iceberg/format/errors.js';
import type { TableMetadata } from '../../iceberg/format/metadata.js';
import { applyUpdates, assertSameTable, newTableMetadata } from '../../iceberg/format/updates.js';
import type { Session } from '../../postgres/session.js';
import { defineLike } from '../insert/create.js';
import { requireWritable } from '../insert/writable.js';
import { tableIdentity } from '../once/commit-once.js';
import { followColumns, type FollowedSchema, type SourceColumn } from './columns.js';
import type { SyncScope } from './job.js';
import { SOURCE_PROPERTY, headIdOf, type Mirror } from './mirror.js';
import { followPartitioning } from './partitioning.js';

export interface TargetContext {
  readonly cluster: Cluster;
  /** In the transaction of the moment. */
  readonly session: Session;
  readonly catalog: Catalog;
  readonly scope: SyncScope;
  readonly isDryRun: boolean;
  /** By the identity of the Iceberg table. */
  readonly mirrors: ReadonlyMap<string, Mirror>;
  /** By the table's name. It is filled before the moment, so that a slow catalog does not keep the source locked. */
  readonly loaded: Map<string, TableMetadata | undefined>;
  warn(this: void, warning: string): void;
}

export interface Target extends FollowedSchema {
  readonly metadata: TableMetadata;
  readonly mirror?: Mirror;
}

export const targetNameOf = ({ namespace }: SyncScope, { name }: Pick<SourceTable, 'name'>): string =>
  formatTableName({ namespace: parseNamespace(namespace), name });

export async function loadIfThere(catalog: Catalog, table: string): Promise<TableMetadata | undefined> {
  try {
    return (await catalog.loadTable(parseTableName(table))).metadata;
  } catch (error) {
    if (error instanceof NoSuchTable) return undefined;
    throw error;
  }
}

const sourceLabelOf = ({ database }: SyncScope, { sql }: Pick<SourceTable, 'sql'>): string => `${sql} in ${database}`;

async function create(context: TargetContext, table: string, source: SourceTable): Promise<TableMetadata> {
  const { cluster, session, catalog, scope } = context;
  const properties = { ...scope.property, [SOURCE_PROPERTY]: sourceLabelOf(scope, source) };
  const like = await defineLike(cluster, session, { like: source.sql, formatVersion: scope.formatVersion, properties });
  for (const notice of like.notices) context.warn(`${table}: ${notice}`);
  const spec = await followPartitioning(session, cluster.dialect, source.oid, like.definition.schema);
  const definition = { ...like.definition, spec };
  if (context.isDryRun) return newTableMetadata(definition, '');
  const created = await catalog.createTable(parseTableName(table), definition).catch((error: unknown) => {
    if (!(error instanceof TableExists)) throw error;
    return catalog.loadTable(parseTableName(table));
  });
  return created.metadata;
}

export async function prepareTarget(
  context: TargetContext,
  source: SourceTable,
  columns: readonly SourceColumn[],
): Promise<Target> {
  const { catalog, scope, loaded } = context;
  const table = targetNameOf(scope, source);
  const existing = loaded.has(table) ? loaded.get(table) : await loadIfThere(catalog, table);
  let metadata = existing ?? (await create(context, table, source));
  requireWritable(table, metadata);
  const label = sourceLabelOf(scope, source);
  const owner = metadata.properties[SOURCE_PROPERTY];
  if (owner !== undefined && owner !== label) {
    throw new Refusal(
      `It mirrors ${owner}, not ${label}. Choose another namespace, or unset its property ${SOURCE_PROPERTY} to replace its rows.`,
    );
  }

  const mirror = context.mirrors.get(tableIdentity(metadata));
  const known = mirror?.source.oid === source.oid ? mirror.columns : [];
  const followed = followColumns(table, metadata, columns, { known, dropsColumns: scope.dropColumns });
  const setProperties = owner ? undefined : { [SOURCE_PROPERTY]: label };
  const { requirements, updates, warnings = [] } = alterTable(metadata, { setProperties }, followed.schema);
  for (const warning of warnings) context.warn(`${table}: ${warning}`);
  if (!owner && headIdOf(metadata))
    context.warn(`${table} had rows from elsewhere. Snapshot ${headIdOf(metadata)} keeps them until it expires.`);
  if (updates.length > 0 && context.isDryRun) metadata = applyUpdates(metadata, updates, '');
  else if (updates.length > 0)
    ({ metadata } = await catalog.commit(
      parseTableName(table),
      [...assertSameTable(metadata), ...requirements],
      updates,
    ));
  if (!context.isDryRun) loaded.set(table, metadata);
  return { ...followed, changes: existing ? followed.changes : ['created'], metadata, mirror };
}
