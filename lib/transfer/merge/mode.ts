import { Refusal } from '../../base/errors.js';
import { currentSchema, type TableMetadata } from '../../iceberg/format/metadata.js';
import { choiceProperty } from '../../iceberg/write/settings.js';
import type { KeyPadding } from '../once/key-padding.js';
import type { TicketedJob } from '../once/ticketed-job.js';
import { identifierFields } from './keys.js';

/** How a merge gets rid of the rows that it replaces. */
export type MergeMode = 'copy-on-write' | 'position-deletes' | 'equality-deletes';

/** Why the table can have no delete files for this operation, if it cannot. */
export function whyCopyOnWrite(metadata: TableMetadata, operation: 'merge' | 'delete'): string | undefined {
  const property = `write.${operation}.mode`;
  const asked = choiceProperty(metadata.properties, property, ['copy-on-write', 'merge-on-read']);
  if (metadata['format-version'] === 1) return 'format version 1';
  return asked === 'copy-on-write' ? `${property}=${asked}` : undefined;
}

export function mergeModeOf(
  table: string,
  metadata: TableMetadata,
  wantsEquality = false,
  keyIds?: readonly number[],
): MergeMode {
  if (identifierFields(currentSchema(metadata), keyIds).length === 0)
    throw new Refusal(`${table} has no identifier fields to merge by. Give --key, here or to "ggflow iceberg alter".`);
  const reason = whyCopyOnWrite(metadata, 'merge');
  if (reason && wantsEquality)
    throw new Refusal(`${table} has ${reason}, and so no delete files. Drop --equality-deletes.`);
  if (reason) return 'copy-on-write';
  return wantsEquality ? 'equality-deletes' : 'position-deletes';
}

/** What a merge's steps know. An insert leaves these fields unset. */
export interface MergeJob extends TicketedJob {
  readonly merge?: MergeMode;
  /** Those of --key. Default: the identifier fields. */
  readonly keyIds?: readonly number[];
  readonly keyPadding?: KeyPadding;
}
