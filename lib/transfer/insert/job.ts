import { schemaById, specById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { writeSettings } from '../../iceberg/write/settings.js';
import type { MergeJob } from '../merge/mode.js';
import type { Ticket } from '../once/commit-once.js';
import type { UnfitPolicy } from '../types/unfit.js';
import type { WriterStrategy } from '../writer/rows.js';
import type { Overwrite } from './overwrite.js';
import type { TargetLayout } from './plan.js';

/** What every step of an insert or a merge knows, once the request is claimed. */
export interface InsertJob extends MergeJob {
  readonly database: string;
  readonly strategy: WriterStrategy;
  readonly overwrite?: Overwrite;
  readonly standsAlone?: boolean;
  readonly unfit?: UnfitPolicy;
  /** What to do about a value that does not fit, if not what an insert's user would. */
  readonly advice?: string;
}

export const stagingNameOf = ({ snapshotId, generation }: Pick<Ticket, 'snapshotId' | 'generation'>): string =>
  `export_${snapshotId}_${generation}`;

export const targetLayoutOf = (
  table: string,
  metadata: TableMetadata,
  ids: Pick<InsertJob, 'schemaId' | 'specId'>,
): TargetLayout => ({
  table,
  schema: schemaById(metadata, ids.schemaId),
  spec: specById(metadata, ids.specId),
  targetFileBytes: writeSettings(metadata).targetFileBytes,
});
