// What a search for rows to remove rests on, and whether that still holds when it commits.
import { digestFiles } from '../../iceberg/commit/file-set.js';
import { headOf } from '../../iceberg/commit/snapshot.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { ancestorsOf } from '../../iceberg/format/metadata.js';
import type { Table } from '../../iceberg/table/table.js';
import { countParts } from './removal.js';

export interface Search {
  readonly branch: string;
  /** Copy-on-write. */
  readonly rewrites: boolean;
  /** Whether a data file must be searched, or a delete file may apply to one that must. */
  readonly concerns: (file: DataFile) => boolean;
}

export interface SearchBasis {
  /** The snapshot whose rows are searched. Unset for an empty table. */
  readonly snapshotId?: string;
  readonly schemaId: number;
  /** Of its files that bear on the search. */
  readonly digest: string;
  /** How many activities share the search. */
  readonly parts: number;
}

/** Another commit may have touched the rows. They must be searched for again. */
class StaleMatch extends Error {
  override readonly name = 'StaleMatch';
}

export const unlessStale = <Result>(commit: Promise<Result>): Promise<Result | undefined> =>
  commit.catch((error: unknown) => {
    if (error instanceof StaleMatch) return undefined;
    throw error;
  });

/**
 * New deletes matter only to a rewrite, which would bring their rows back. Otherwise a row is at worst deleted twice,
 * and the outcome is that of this request coming after the other commit.
 */
export async function basisOf(
  table: Table,
  { branch, rewrites, concerns }: Search,
  parallel = 1,
): Promise<SearchBasis> {
  const head = headOf(table.metadata, branch);
  let files = 0;
  let bytes = 0;
  const digest = await digestFiles(table, head, (file) => {
    if (!concerns(file)) return false;
    if (file.content !== 'data') return rewrites;
    files = files + 1;
    bytes = bytes + file.sizeInBytes;
    return true;
  });
  return {
    snapshotId: head?.['snapshot-id'].toString(),
    schemaId: table.metadata['current-schema-id'],
    digest,
    parts: countParts(files, bytes, parallel),
  };
}

/** Throws StaleMatch. */
export async function requireSameBasis(table: Table, search: Search, basis: SearchBasis): Promise<void> {
  const { metadata } = table;
  // A rollback can bring back deleted rows without changing any data file.
  const history = ancestorsOf(metadata, headOf(metadata, search.branch)?.['snapshot-id']);
  if (basis.snapshotId && !history.some((each) => String(each['snapshot-id']) === basis.snapshotId))
    throw new StaleMatch();
  const now = await basisOf(table, search);
  if (now.schemaId !== basis.schemaId || now.digest !== basis.digest) throw new StaleMatch();
}
