import { TRUE, and, or, type Predicate } from '../expression/predicate.js';
import { fileExtentsOf, fileMightMatch, type FileExtents } from '../expression/statistics.js';
import type { DataFile, ManifestEntry } from '../format/manifest.js';
import { schemasNewestFirst, type TableMetadata } from '../format/metadata.js';
import { isUnpartitioned, partitionKey } from '../format/partition.js';
import { fieldById, type Schema } from '../format/schema.js';
import { isFloating } from '../format/types.js';

/** The columns of a position delete file. */
export const FILE_PATH_ID = 2147483546;
export const POSITION_ID = 2147483545;

export const isDeletionVector = (file: DataFile): boolean => file.format === 'PUFFIN';

interface Indexed {
  readonly entry: ManifestEntry;
  /** False if the bounds of the two files show that it deletes nothing from this one. */
  readonly mayTouch: (data: DataFile) => boolean;
}

/** The data file of a position delete file that has just one. */
export function onlyDataFile({ referencedDataFile, lowerBounds, upperBounds }: DataFile): string | undefined {
  const lower = lowerBounds?.get(FILE_PATH_ID);
  const upper = upperBounds?.get(FILE_PATH_ID);
  return referencedDataFile ?? (lower && upper?.equals(lower) ? lower.toString() : undefined);
}

/** Holds for every row that an equality delete file could delete. */
function reachOf(file: DataFile, schemas: readonly Schema[], extentOf: FileExtents): Predicate {
  const ranges = (file.equalityIds ?? []).map((id): Predicate => {
    const type = schemas.map((schema) => fieldById(schema, id)).find(Boolean)?.type;
    if (!type || isFloating(type)) return TRUE;
    const term = { id, type };
    const { nulls, lower, upper } = extentOf(file, term);
    if (lower === undefined || upper === undefined) return TRUE;
    const within = and({ op: 'ge', term, value: lower }, { op: 'le', term, value: upper });
    return nulls ? or(within, { op: 'is-null', term }) : within;
  });
  return and(...ranges);
}

/** Returns a function that finds the delete files which apply to a data file, by the spec's scoping rules. */
export function indexDeletes(
  metadata: TableMetadata,
  deletes: readonly ManifestEntry[],
): (data: ManifestEntry) => DataFile[] {
  if (!deletes.length) return () => [];
  const schemas = schemasNewestFirst(metadata);
  const extents = fileExtentsOf(metadata);
  const isGlobal = new Map(metadata['partition-specs'].map((spec) => [spec['spec-id'], isUnpartitioned(spec)]));
  const scopes = new Map<string, Indexed[]>();
  const add = (scope: string, entry: ManifestEntry, mayTouch: Indexed['mayTouch']): void => {
    if (!scopes.has(scope)) scopes.set(scope, []);
    scopes.get(scope)!.push({ entry, mayTouch });
  };
  const partitionOf = (file: DataFile): string => `partition ${partitionKey(file.specId, file.partition)}`;

  for (const entry of deletes) {
    const { file } = entry;
    if (file.content === 'equality-deletes') {
      const reach = reachOf(file, schemas, extents);
      add(isGlobal.get(file.specId) ? 'table' : partitionOf(file), entry, (data) =>
        fileMightMatch(reach, data, extents),
      );
    } else {
      const path = onlyDataFile(file);
      add(path === undefined ? partitionOf(file) : `file ${path}`, entry, () => true);
    }
  }

  return ({ file: data, sequenceNumber }) => {
    const applies = ({ entry, mayTouch }: Indexed): boolean =>
      entry.sequenceNumber >= sequenceNumber + Number(entry.file.content === 'equality-deletes') && mayTouch(data);
    const found = ['table', partitionOf(data), `file ${data.path}`].flatMap((scope) =>
      (scopes.get(scope) ?? []).filter(applies).map(({ entry }) => entry.file),
    );
    // A deletion vector holds all that earlier position delete files did.
    if (!found.some(isDeletionVector)) return found;
    return found.filter((file) => isDeletionVector(file) || file.content === 'equality-deletes');
  };
}
