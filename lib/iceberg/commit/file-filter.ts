import { entryOf } from '../../base/collections.js';
import { complement, evaluate, type Predicate, type Test } from '../expression/predicate.js';
import { matchesPartition, projectInclusive } from '../expression/project.js';
import { fileExtentsOf, fileMightMatch } from '../expression/statistics.js';
import type { DataFile } from '../format/manifest.js';
import { specById, type TableMetadata } from '../format/metadata.js';
import { partitionPath, type TypedSpec } from '../format/partition.js';

/** Whether a filter matches a file's rows, as far as its partition and bounds can tell. */
export function fileFilter(metadata: TableMetadata, filter: Predicate) {
  const extents = fileExtentsOf(metadata);
  const otherRows = complement(filter);
  const specs = new Map<number, { spec: TypedSpec; projections: Map<Test, Predicate> }>();
  const specOf = ({ specId }: DataFile) =>
    entryOf(specs, specId, () => ({ spec: specById(metadata, specId), projections: new Map() }));

  /** A delete file's bounds say nothing sure about the rows that it deletes, so only its partition counts. */
  function mightHold(predicate: Predicate, file: DataFile): boolean {
    const { spec, projections } = specOf(file);
    return evaluate(predicate, (test) => {
      const projected = entryOf(projections, test, () => projectInclusive(test, spec));
      if (!matchesPartition(projected, spec, file.partition)) return false;
      return file.content !== 'data' || fileMightMatch(test, file, extents);
    });
  }

  return {
    coverage: (file: DataFile): 'all' | 'some' | 'none' => {
      if (!mightHold(filter, file)) return 'none';
      return mightHold(otherRows, file) ? 'some' : 'all';
    },
    partitionOf: (file: DataFile): string => partitionPath(specOf(file).spec, file.partition) || '(none)',
  };
}
