import { Refusal } from '../../base/errors.js';
import { fileFilter } from '../../iceberg/commit/file-filter.js';
import { digestFiles } from '../../iceberg/commit/file-set.js';
import { headOf, type FileChange } from '../../iceberg/commit/snapshot.js';
import { parseFilter } from '../../iceberg/expression/bind.js';
import { termsOf, type Predicate } from '../../iceberg/expression/predicate.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import {
  ancestorsOf,
  currentSchema,
  schemaById,
  type Snapshot,
  type TableMetadata,
} from '../../iceberg/format/metadata.js';
import { fieldById } from '../../iceberg/format/schema.js';
import type { Table } from '../../iceberg/table/table.js';
import { keyPaddingOf, paddingRefusal, type KeyPadding } from '../once/key-padding.js';
import { paddedFileFilter, unpaddedLiterals } from './unpadded-filter.js';

/** What an insert replaces. Without `partitions`, everything that the branch has when it commits. */
export interface Overwrite {
  readonly partitions?: {
    readonly where: string;
    readonly schemaId: number;
    readonly padding?: KeyPadding;
    /** Of the files that matched when the request began. */
    readonly digest: string;
    /** The branch's snapshot then. Unset for an empty table, and by release 0.1.0. */
    readonly snapshotId?: string;
  };
}

type Partitions = Omit<NonNullable<Overwrite['partitions']>, 'digest' | 'snapshotId'>;

/** Names mean what they did when the request began, and values take the columns' present types. */
export function bindFilter(metadata: TableMetadata, { where, schemaId, padding }: Partitions): Predicate {
  const now = currentSchema(metadata);
  const fields = schemaById(metadata, schemaId).fields.map((field) => ({
    ...field,
    type: fieldById(now, field.id)?.type ?? field.type,
  }));
  return unpaddedLiterals(parseFilter(where, { type: 'struct', fields }), padding?.ignored ?? []);
}

/** For the files that the table has already. */
function oldFileFilter(metadata: TableMetadata, partitions: Partitions): ReturnType<typeof fileFilter> {
  const filter = bindFilter(metadata, partitions);
  if (!partitions.padding) return fileFilter(metadata, filter);
  const { ignored, suspect } = partitions.padding;
  const { coverage, partitionOf } = paddedFileFilter(metadata, filter, ignored);
  const trimmed = paddedFileFilter(metadata, filter, [...ignored, ...suspect]);
  return {
    partitionOf,
    coverage(file) {
      const covered = coverage(file);
      if (covered !== 'none' || trimmed.coverage(file) !== 'all') return covered;
      throw paddingRefusal(`The partition ${partitionOf(file)} differs from what --overwrite-where matches`);
    },
  };
}

function digestMatches(table: Table, snapshot: Snapshot | undefined, partitions: Partitions): Promise<string> {
  const { coverage, partitionOf } = oldFileFilter(table.metadata, partitions);
  return digestFiles(table, snapshot, (file) => {
    const covered = coverage(file);
    if (covered === 'some' && file.content === 'data') {
      throw new Refusal(
        `--overwrite-where matches only part of the partition ${partitionOf(file)}, as far as its metadata proves, and its other rows would be lost. ` +
          'Make it match whole partitions, or use "iceberg merge".',
      );
    }
    return covered !== 'none';
  });
}

/** Refuses a filter that does not follow the table's partitions. */
export async function checkOverwrite(
  table: Table,
  branch: string,
  where?: string,
  charIds: readonly number[] = [],
): Promise<Overwrite> {
  if (where === undefined) return {};
  const { metadata } = table;
  const schemaId = metadata['current-schema-id'];
  const terms = termsOf(bindFilter(metadata, { where, schemaId }));
  const sources = metadata['partition-specs'].flatMap(({ fields }) => fields.map((field) => field['source-id']));
  const stray = terms.find(({ id }) => !sources.includes(id));
  if (stray) {
    throw new Refusal(
      `--overwrite-where replaces whole partitions, and the table is not partitioned by "${fieldById(currentSchema(metadata), stray.id)?.name}". ` +
        'Filter on its partition columns, or use "iceberg merge".',
    );
  }
  const padding = keyPaddingOf(
    metadata,
    branch,
    terms.map(({ id }) => id),
    charIds,
  );
  const partitions = { where, schemaId, padding };
  const head = headOf(metadata, branch);
  const digest = await digestMatches(table, head, partitions);
  return { partitions: { ...partitions, digest, snapshotId: head?.['snapshot-id'].toString() } };
}

/** Whether the partitions have the rows that they began with. A compaction changes their files, and no row. */
async function areUntouched(table: Table, branch: string, partitions: NonNullable<Overwrite['partitions']>) {
  const head = headOf(table.metadata, branch);
  if ((await digestMatches(table, head, partitions)) === partitions.digest) return true;
  const history = ancestorsOf(table.metadata, head?.['snapshot-id']);
  const since = history.findIndex((snapshot) => String(snapshot['snapshot-id']) === partitions.snapshotId);
  if (since < 0) return false;
  let before = partitions.digest;
  for (const snapshot of history.slice(0, since).reverse()) {
    const after = await digestMatches(table, snapshot, partitions);
    if (after !== before && snapshot.summary?.operation !== 'replace') return false;
    before = after;
  }
  return true;
}

export async function overwriteChange(
  table: Table,
  branch: string,
  { partitions }: Overwrite,
  added: readonly DataFile[],
): Promise<FileChange> {
  if (!partitions) return { added, removes: () => true, replacesAll: true };
  const filter = bindFilter(table.metadata, partitions);
  const { coverage, partitionOf } = fileFilter(table.metadata, filter);
  const outside = added.find((file) => coverage(file) !== 'all');
  if (outside) {
    throw new Refusal(
      `The source has rows outside --overwrite-where, in the partition ${partitionOf(outside)}. ` +
        'Nothing was committed; narrow the source or widen the filter.',
    );
  }
  if (!(await areUntouched(table, branch, partitions))) {
    throw new Refusal(
      'Another commit changed the partitions that --overwrite-where matches, and its rows would be lost. ' +
        'Nothing was committed; look at "iceberg history", then run it again.',
    );
  }
  const old = oldFileFilter(table.metadata, partitions);
  return { added, removes: ({ file }) => old.coverage(file) === 'all' };
}
