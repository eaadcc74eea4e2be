// What a merge's matching of keys rests on, and whether that still holds when it commits.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { fileFilter } from '../../iceberg/commit/file-filter.js';
import { digestFiles } from '../../iceberg/commit/file-set.js';
import { headOf } from '../../iceberg/commit/snapshot.js';
import { FALSE, and, type Predicate } from '../../iceberg/expression/predicate.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { currentSchema, schemaById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { fieldById } from '../../iceberg/format/schema.js';
import type { Field, PrimitiveType } from '../../iceberg/format/types.js';
import { compareValues, deserializeValue } from '../../iceberg/format/values.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports, type FileReport } from '../../iceberg/write/staged-files.js';
import { withAttempt } from '../once/attempt.js';
import type { KeyPadding } from '../once/key-padding.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { stemOf } from '../types/padding.js';
import { identifierFields } from './keys.js';
import type { MergeJob } from './mode.js';

export interface MatchBasis {
  /** The snapshot whose rows are matched. Unset for an empty table. */
  readonly snapshotId?: string;
  readonly schemaId: number;
  /** Of its files that bear on the merge. */
  readonly digest: string;
  /** How many activities share the matching. */
  readonly parts: number;
  /** Every writer's key files in one report. Each part is sent it, and thousands would overfill Temporal's history. */
  readonly keys: FileReport;
}

/** Another commit may have touched the rows. The keys must be matched again. */
export class StaleMatch extends Error {
  override readonly name = 'StaleMatch';
}

const BYTES_PER_PART = 256 * 2 ** 20;
/** Ten rounds of so many, after 4,096 writers, stay within the 51,200 events of a workflow's history. */
const MOST_PARTS = 256;

/** The key as it was when the request began, in the columns' present types. */
export const keyFields = (metadata: TableMetadata, job: MergeJob, schema = currentSchema(metadata)): Field[] =>
  identifierFields(schemaById(metadata, job.schemaId)).map((field) => fieldById(schema, field.id) ?? field);

/** Holds for every key of the source, padded or not, by the bounds of its key files. */
export function keyRange(fields: readonly Field[], keyFiles: readonly DataFile[], padding?: KeyPadding): Predicate {
  if (keyFiles.length === 0) return FALSE;
  const padded = padding ? [...padding.ignored, ...padding.suspect] : [];
  const limits = fields.flatMap(({ id, type }) =>
    (['ge', 'le'] as const).flatMap((op) => {
      const bounds = keyFiles.map((file) => (op === 'ge' ? file.lowerBounds : file.upperBounds)?.get(id));
      // Java orders UUIDs as signed numbers, so its bounds and ours may disagree.
      if (bounds.includes(undefined) || type === 'uuid') return [];
      const values = bounds.map((bytes) => deserializeValue(type as PrimitiveType, bytes!)).sort(compareValues);
      const bound = values.at(op === 'ge' ? 0 : -1)!;
      const value = padded.includes(id) ? stemOf(bound as string) + (op === 'ge' ? '' : '!') : bound;
      return { op, term: { id, type }, value };
    }),
  );
  return and(...limits);
}

/**
 * New deletes matter only to a rewrite, which would bring their rows back. Otherwise a row is at worst deleted twice,
 * and the outcome is that of this merge coming after the other commit.
 */
export async function measureBasis(table: Table, job: MergeJob, keyFiles: readonly DataFile[]) {
  const { metadata } = table;
  const { coverage } = fileFilter(metadata, keyRange(keyFields(metadata, job), keyFiles, job.keyPadding));
  let files = 0;
  let bytes = 0;
  const digest = await digestFiles(table, headOf(metadata, job.ticket.branch), (file) => {
    if (coverage(file) === 'none') return false;
    if (file.content !== 'data') return job.merge === 'copy-on-write';
    files = files + 1;
    bytes = bytes + file.sizeInBytes;
    return true;
  });
  return { digest, files, bytes };
}

export const readKeyFiles = async (table: Table, job: MergeJob, keys: readonly FileReport[]): Promise<DataFile[]> =>
  (await readReports(table, job.ticket.prefix, keys)).map(({ file }) => file);

export async function planMatch(
  cluster: Cluster,
  job: MergeJob,
  keys: readonly FileReport[],
  parallel: number,
): Promise<MatchBasis> {
  const table = await loadJobTable(job);
  const keyFiles = await readKeyFiles(table, job, keys);
  const { digest, files, bytes } = await measureBasis(table, job, keyFiles);
  const entries = keyFiles.map((file) => ({ status: 'added' as const, file }));
  return {
    snapshotId: headOf(table.metadata, job.ticket.branch)?.['snapshot-id'].toString(),
    schemaId: table.metadata['current-schema-id'],
    digest,
    parts: Math.min(files, parallel, MOST_PARTS, Math.ceil(bytes / BYTES_PER_PART)),
    keys: await withAttempt(cluster, table, job.ticket, 0, () => Promise.resolve(entries)),
  };
}
