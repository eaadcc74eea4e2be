// Judges files by a filter as the server judges a char(n): spaces at the end count in neither.
import { fileFilter } from '../../iceberg/commit/file-filter.js';
import { mapTests, type Predicate } from '../../iceberg/expression/predicate.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { specById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { stemOf, withoutPadding } from '../types/padding.js';

export const unpaddedLiterals = (filter: Predicate, charIds: readonly number[]): Predicate =>
  mapTests(filter, (test) => {
    if (!charIds.includes(test.term.id)) return test;
    if ('value' in test) return { ...test, value: withoutPadding(test.value as string) };
    return 'values' in test ? { ...test, values: (test.values as string[]).map(withoutPadding) } : test;
  });

/** As `fileFilter`, for files whose values of `charIds` may be padded. */
export function paddedFileFilter(metadata: TableMetadata, filter: Predicate, charIds: readonly number[]) {
  // The bucket or the prefix of a padded value says nothing sure about the value.
  const specs = metadata['partition-specs'].map((spec) => ({
    ...spec,
    fields: spec.fields.map((field) =>
      charIds.includes(field['source-id']) && field.transform !== 'identity'
        ? { ...field, transform: 'void' as const }
        : field,
    ),
  }));
  const { coverage } = fileFilter({ ...metadata, 'partition-specs': specs }, filter);

  function unpadded(file: DataFile): DataFile {
    const { fields } = specById(metadata, file.specId);
    const partition = file.partition.map((value, at) =>
      typeof value === 'string' && charIds.includes(fields[at]!['source-id']) ? withoutPadding(value) : value,
    );
    const lowerBounds = new Map(file.lowerBounds);
    const upperBounds = new Map(file.upperBounds);
    for (const id of charIds) {
      const lower = lowerBounds.get(id);
      if (!lower) continue;
      const isConstant = upperBounds.get(id)?.equals(lower);
      lowerBounds.set(id, Buffer.from((isConstant ? withoutPadding : stemOf)(lower.toString())));
      if (isConstant) upperBounds.set(id, lowerBounds.get(id)!);
    }
    return { ...file, partition, lowerBounds, upperBounds };
  }

  return { ...fileFilter(metadata, filter), coverage: (file: DataFile) => coverage(unpadded(file)) };
}
