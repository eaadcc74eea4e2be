import { Refusal } from '../../base/errors.js';
import { currentSchema, type TableMetadata } from '../../iceberg/format/metadata.js';
import { choiceProperty } from '../../iceberg/write/settings.js';
import type { KeyPadding } from '../once/key-padding.js';
import type { TicketedJob } from '../once/ticketed-job.js';
import { identifierFields } from './keys.js';

/** How a merge gets rid of the rows that it replaces. */
export type MergeMode = 'copy-on-write' | 'position-deletes' | 'equality-deletes';

export function mergeModeOf(table: string, metadata: TableMetadata, wantsEquality = false): MergeMode {
  if (identifierFields(currentSchema(metadata)).length === 0) {
    throw new Refusal(
      `${table} has no identifier fields to merge by. Create it like a table that has a primary key, or with --key.`,
    );
  }
  const asked = choiceProperty(metadata.properties, 'write.merge.mode', ['copy-on-write', 'merge-on-read']);
  const reason =
    metadata['format-version'] === 1 ? 'format version 1' : asked === 'copy-on-write' && `write.merge.mode=${asked}`;
  if (reason && wantsEquality)
    throw new Refusal(`${table} has ${reason}, and so no delete files. Drop --equality-deletes.`);
  if (reason) return 'copy-on-write';
  return wantsEquality ? 'equality-deletes' : 'position-deletes';
}

/** What a merge's steps know. An insert leaves both fields unset. */
export interface MergeJob extends TicketedJob {
  readonly merge?: MergeMode;
  readonly keyPadding?: KeyPadding;
}
