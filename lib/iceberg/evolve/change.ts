import { doublingPauses, retry, type RetryPolicy } from '../../base/retry.js';
import { formatTableName, type Catalog, type TableName } from '../catalog/catalog.js';
import { CommitConflict } from '../format/errors.js';
import { refuseEncrypted, type TableMetadata } from '../format/metadata.js';
import { assertSameTable, type Requirement, type Update } from '../format/updates.js';
import type { Table } from '../table/table.js';

/** A commit that touches only metadata. */
export interface MetadataChange {
  readonly requirements: readonly Requirement[];
  readonly updates: readonly Update[];
  readonly warnings?: readonly string[];
}

const ON_CONFLICT: RetryPolicy = {
  pausesMs: doublingPauses(7, 1),
  isTransient: (error) => error instanceof CommitConflict,
};

/**
 * The change is worked out once. It is sent again if it only lost a race, and its requirements stop it if another
 * commit touched what it rests on.
 */
export async function commitChange(
  catalog: Catalog,
  name: TableName,
  changeOf: (metadata: TableMetadata, table: Table) => MetadataChange | Promise<MetadataChange>,
  warn?: (message: string) => void,
): Promise<Table> {
  const table = await catalog.loadTable(name);
  refuseEncrypted(formatTableName(name), table.metadata);
  const { requirements, updates, warnings = [] } = await changeOf(table.metadata, table);
  for (const warning of warnings) warn?.(warning);
  if (!updates.length) return table;
  const allRequirements = [...assertSameTable(table.metadata), ...requirements];
  try {
    return await retry(ON_CONFLICT, () => catalog.commit(name, allRequirements, updates));
  } catch (error) {
    if (!(error instanceof CommitConflict)) throw error;
    throw new CommitConflict(`${error.message} Nothing was changed; look at the table and try again.`);
  }
}
