import { Refusal } from '../../base/errors.js';
import type { FileChange } from '../../iceberg/commit/snapshot.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { currentSchema, schemaById, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports, type FileReport } from '../../iceberg/write/staged-files.js';
import type { ProposedChange } from '../once/commit-once.js';
import { keySearch, type MatchBasis } from './basis.js';
import { identifierFields } from './keys.js';
import type { MergeJob } from './mode.js';
import { removalChange } from './removal.js';
import { requireSameBasis } from './search.js';
import { afterTrimming } from './trim.js';

/** The delete files or the rewritten files for the rows that had a source's keys. */
export interface Matches {
  readonly basis: MatchBasis;
  readonly reports: readonly FileReport[];
  /** What `trimSource` has done to the new files. */
  readonly trimming?: FileReport;
}

/** An equality delete reaches every partition only from a spec that has none, which the table may have to gain. */
function withEqualityDeletes(
  metadata: TableMetadata,
  added: readonly DataFile[],
  keyFiles: readonly DataFile[],
): FileChange {
  const specs = metadata['partition-specs'];
  const known = specs.find(({ fields }) => fields.length === 0);
  const spec = known ?? { 'spec-id': Math.max(...specs.map((each) => each['spec-id'])) + 1, fields: [] };
  const deletes = keyFiles.map((file) => ({ ...file, specId: spec['spec-id'], partition: [] }));
  return { added: [...added, ...deletes], newSpec: known || deletes.length === 0 ? undefined : spec };
}

export async function mergeChange(
  table: Table,
  job: MergeJob,
  added: readonly DataFile[],
  keyFiles: readonly DataFile[],
  matches?: Matches,
): Promise<ProposedChange> {
  const { metadata } = table;
  const [before, now] = [schemaById(metadata, job.schemaId), currentSchema(metadata)].map((schema) =>
    String(
      identifierFields(schema, job.keyIds)
        .map(({ id }) => id)
        .sort(),
    ),
  );
  if (before !== now)
    throw new Refusal(
      `The identifier fields of ${job.destination.table} have changed. Nothing was committed; run it again.`,
    );
  if (!matches) return withEqualityDeletes(metadata, added, keyFiles);

  const { basis, reports, trimming } = matches;
  const search = keySearch(table, job, keyFiles);
  if (trimming) await requireSameBasis(table, { ...search, rewrites: true }, { ...basis, digest: basis.fullDigest! });
  else await requireSameBasis(table, search, basis);
  const removal = removalChange(await readReports(table, job.ticket.prefix, reports));
  const trimmed = afterTrimming(added, await readReports(table, job.ticket.prefix, trimming ? [trimming] : []));
  return { ...removal, added: [...trimmed.added, ...removal.added], unused: trimmed.unused };
}
