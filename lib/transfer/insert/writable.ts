import { Refusal } from '../../base/errors.js';
import { currentSchema, refuseEncrypted, type TableMetadata } from '../../iceberg/format/metadata.js';
import { allFields } from '../../iceberg/format/schema.js';
import { childrenOf, isPrimitive } from '../../iceberg/format/types.js';
import { writeSettings } from '../../iceberg/write/settings.js';
import { MOST_TABLE_COLUMNS } from '../../postgres/relations.js';

/** A staging table has up to three columns of our own. */
const MOST_COLUMNS = MOST_TABLE_COLUMNS - 3;

export function refuseTooWide(table: string, columns: number): void {
  if (columns > MOST_COLUMNS)
    throw new Refusal(`${table} has ${columns} columns, and at most ${MOST_COLUMNS} can be written. Split it in two.`);
}

/** Refuses a table that we could write only against its owner's wishes, or not at all. */
export function requireWritable(table: string, metadata: TableMetadata, forceParquet = false): void {
  const { 'format-version': version, properties } = metadata;
  if (version > 2) throw new Refusal(`${table} has Iceberg format version ${version}. Only 1 and 2 can be written.`);
  refuseEncrypted(table, metadata);
  refuseTooWide(table, currentSchema(metadata).fields.length);
  const empty = allFields(currentSchema(metadata)).find(
    ({ type }) => !isPrimitive(type) && childrenOf(type).length === 0,
  );
  if (empty)
    throw new Refusal(`${table} has the struct "${empty.name}" without fields, which Parquet cannot hold. Drop it.`);
  const format = properties['write.format.default'] ?? 'parquet';
  if (format.toLowerCase() !== 'parquet' && !forceParquet) {
    throw new Refusal(
      `${table} has write.format.default=${format}, and ggflow writes only Parquet. ` +
        'Iceberg allows a table to mix formats: pass --force-parquet to do so.',
    );
  }
  writeSettings(metadata);
}
