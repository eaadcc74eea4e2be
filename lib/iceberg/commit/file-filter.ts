import { entryOf } from '../../topology/collections.js';
import { fileMightMatch, fileMustMatch } from '../expression/bounds.js';
import type { Predicate } from '../expression/predicate.js';
import { matchesPartition, projectInclusive, projectStrict } from '../expression/project.js';
import type { DataFile } from '../format/manifest.js';
import { specById, type TableMetadata } from '../format/metadata.js';
import { partitionPath, type TypedSpec } from '../format/partition.js';

/** Whether a filter matches a file's rows, as far as its partition and bounds can tell. */
export function fileFilter(metadata: TableMetadata, filter: Predicate) {
  const projections = new Map<number, { spec: TypedSpec; inclusive: Predicate; strict: Predicate }>();
  const projectionOf = ({ specId }: DataFile) =>
    entryOf(projections, specId, () => {
      const spec = specById(metadata, specId);
      return { spec, inclusive: projectInclusive(filter, spec), strict: projectStrict(filter, spec) };
    });
  return {
    /** A delete file's bounds say nothing sure about the rows that it deletes, so only its partition counts. */
    coverage: (file: DataFile): 'all' | 'some' | 'none' => {
      const { spec, inclusive, strict } = projectionOf(file);
      const isData = file.content === 'data';
      if (!matchesPartition(inclusive, spec, file.partition) || (isData && !fileMightMatch(filter, file)))
        return 'none';
      return matchesPartition(strict, spec, file.partition) || (isData && fileMustMatch(filter, file)) ? 'all' : 'some';
    },
    partitionOf: (file: DataFile): string => partitionPath(projectionOf(file).spec, file.partition) || '(none)',
  };
}
