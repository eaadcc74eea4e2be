import { Refusal } from '../../base/errors.js';
import type { DataFile } from '../format/manifest.js';
import { currentSchema, schemaById, type TableMetadata } from '../format/metadata.js';
import { allFields } from '../format/schema.js';
import type { Field } from '../format/types.js';

/** A field that has become required, and that files written with an earlier schema may leave null. */
export function newlyRequiredField(
  metadata: TableMetadata,
  writtenWith: number,
  files: readonly DataFile[],
): Field | undefined {
  const before = allFields(schemaById(metadata, writtenWith));
  const now = currentSchema(metadata);
  const isNeverNull = (id: number): boolean =>
    before.some((field) => field.id === id && field.required) ||
    files.every((file) => file.content !== 'data' || file.nullCounts?.get(id) === 0);
  // A required field inside a new optional column asks nothing of old rows.
  const isDemanded = (id: number): boolean => [...before, ...now.fields].some((field) => field.id === id);
  return allFields(now).find(({ id, required }) => required && isDemanded(id) && !isNeverNull(id));
}

/**
 * Refuses files that no longer suit the table's schema. Renames, widenings and new optional columns are harmless, as
 * is a new partition spec: each file names its own.
 */
export function revalidate(
  table: string,
  metadata: TableMetadata,
  writtenWith: number,
  files: readonly DataFile[],
): void {
  if (writtenWith === metadata['current-schema-id']) return;
  const before = allFields(schemaById(metadata, writtenWith));
  const now = allFields(currentSchema(metadata));
  const changed = (problem: string): Refusal =>
    new Refusal(
      `While the rows were being written, ${problem}. Nothing was committed; adapt the source and run it again.`,
    );
  const dropped = before.find(({ id }) => !now.some((field) => field.id === id));
  if (dropped) throw changed(`column "${dropped.name}" was dropped from ${table}`);
  const demanding = newlyRequiredField(metadata, writtenWith, files);
  if (demanding) throw changed(`column "${demanding.name}" of ${table} became required`);
}
