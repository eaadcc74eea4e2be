// Which of a table's files may hold a source's keys.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { fileFilter } from '../../iceberg/commit/file-filter.js';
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
import { basisOf, type Search, type SearchBasis } from './search.js';

export interface MatchBasis extends SearchBasis {
  /** Every writer's key files in one report. Each part is sent it, and thousands would overfill Temporal's history. */
  readonly keys: FileReport;
  /** The same for their data files. Unset by release 0.1.0, which replaced every row that had a key. */
  readonly rows?: FileReport;
  /** With the delete files. A row that is spared must not have been deleted meanwhile. */
  readonly fullDigest?: string;
}

/** The key as it was when the request began, in the columns' present types. */
export const keyFields = (metadata: TableMetadata, job: MergeJob, schema = currentSchema(metadata)): Field[] =>
  identifierFields(schemaById(metadata, job.schemaId), job.keyIds).map((field) => fieldById(schema, field.id) ?? field);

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

export function keySearch({ metadata }: Table, job: MergeJob, keyFiles: readonly DataFile[]): Search {
  const { coverage } = fileFilter(metadata, keyRange(keyFields(metadata, job), keyFiles, job.keyPadding));
  const rewrites = job.merge === 'copy-on-write';
  return { branch: job.ticket.branch, rewrites, concerns: (file) => coverage(file) !== 'none' };
}

export const readStagedFiles = async (
  table: Table,
  job: MergeJob,
  reports: readonly FileReport[],
): Promise<DataFile[]> => (await readReports(table, job.ticket.prefix, reports)).map(({ file }) => file);

export async function planMatch(
  cluster: Cluster,
  job: MergeJob,
  keys: readonly FileReport[],
  parallel: number,
  rows?: readonly FileReport[],
): Promise<MatchBasis> {
  const table = await loadJobTable(job);
  const keyFiles = await readStagedFiles(table, job, keys);
  const asOneReport = (files: readonly DataFile[]): Promise<FileReport> =>
    withAttempt(cluster, table, job.ticket, 0, () => Promise.resolve(files.map((file) => ({ status: 'added', file }))));
  const search = keySearch(table, job, keyFiles);
  return {
    ...(await basisOf(table, search, parallel)),
    fullDigest: (await basisOf(table, { ...search, rewrites: true })).digest,
    keys: await asOneReport(keyFiles),
    rows: rows && (await asOneReport(await readStagedFiles(table, job, rows))),
  };
}
