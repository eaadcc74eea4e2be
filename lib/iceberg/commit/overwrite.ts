import { Refusal } from '../../errors.js';
import { parseFilter } from '../expression/bind.js';
import { termsOf, type Predicate } from '../expression/predicate.js';
import type { DataFile } from '../format/manifest.js';
import { currentSchema, schemaById, type TableMetadata } from '../format/metadata.js';
import { fieldById } from '../format/schema.js';
import type { Table } from '../table.js';
import { fileFilter } from './file-filter.js';
import { digestFiles } from './file-set.js';
import { headOf, type Change } from './snapshot.js';

/** What an insert replaces. Without `partitions`, everything that the branch has when it commits. */
export interface Overwrite {
  readonly partitions?: {
    readonly where: string;
    readonly schemaId: number;
    /** Of the files that matched when the request began. */
    readonly digest: string;
  };
}

/** Names mean what they did when the request began, and values take the columns' present types. */
function bindFilter(metadata: TableMetadata, where: string, schemaId: number): Predicate {
  const now = currentSchema(metadata);
  const fields = schemaById(metadata, schemaId).fields.map((field) => ({
    ...field,
    type: fieldById(now, field.id)?.type ?? field.type,
  }));
  return parseFilter(where, { type: 'struct', fields });
}

function digestMatches(table: Table, branch: string, filter: Predicate): Promise<string> {
  const { coverage, partitionOf } = fileFilter(table.metadata, filter);
  return digestFiles(table, headOf(table.metadata, branch), (file) => {
    const covered = coverage(file);
    if (covered === 'some' && file.content === 'data') {
      throw new Refusal(
        `--overwrite-where matches only part of the partition ${partitionOf(file)}, whose other rows would be lost. ` +
          'Make it match whole partitions, or use "iceberg merge".',
      );
    }
    return covered !== 'none';
  });
}

/** Refuses a filter that does not follow the table's partitions. */
export async function checkOverwrite(table: Table, branch: string, where?: string): Promise<Overwrite> {
  if (where === undefined) return {};
  const { metadata } = table;
  const schemaId = metadata['current-schema-id'];
  const filter = bindFilter(metadata, where, schemaId);
  const sources = metadata['partition-specs'].flatMap(({ fields }) => fields.map((field) => field['source-id']));
  const stray = termsOf(filter).find(({ id }) => !sources.includes(id));
  if (stray) {
    throw new Refusal(
      `--overwrite-where replaces whole partitions, and the table is not partitioned by "${fieldById(currentSchema(metadata), stray.id)?.name}". ` +
        'Filter on its partition columns, or use "iceberg merge".',
    );
  }
  return { partitions: { where, schemaId, digest: await digestMatches(table, branch, filter) } };
}

export async function overwriting(
  table: Table,
  branch: string,
  { partitions }: Overwrite,
  added: readonly DataFile[],
): Promise<Change> {
  if (!partitions) return { added, removes: () => true };
  const filter = bindFilter(table.metadata, partitions.where, partitions.schemaId);
  const { coverage, partitionOf } = fileFilter(table.metadata, filter);
  const outside = added.find((file) => coverage(file) !== 'all');
  if (outside) {
    throw new Refusal(
      `The source has rows outside --overwrite-where, in the partition ${partitionOf(outside)}. ` +
        'Nothing was committed; narrow the source or widen the filter.',
    );
  }
  if ((await digestMatches(table, branch, filter)) !== partitions.digest) {
    throw new Refusal(
      'Another commit changed the partitions that --overwrite-where matches, and its rows would be lost. ' +
        'Nothing was committed; look at "iceberg history", then run it again.',
    );
  }
  return { added, removes: ({ file }) => coverage(file) === 'all' };
}
