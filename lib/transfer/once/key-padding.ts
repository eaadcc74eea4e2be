// Release 0.1.0 and other tools wrote a char(n) with the spaces that pad it, so a merge or an overwrite must know the
// same value in both forms.
import { Refusal } from '../../base/errors.js';
import { headOf } from '../../iceberg/commit/snapshot.js';
import { ancestorsOf, currentSchema, type TableMetadata } from '../../iceberg/format/metadata.js';
import { choiceProperty } from '../../iceberg/write/settings.js';
import { SUMMARY, receiptsIn } from './receipt.js';

/** Says whether spaces at the end of a merge's key, or of an overwrite's partition value, tell it from another. */
export const PADDING_PROPERTY = 'ggflow.key-padding';

/** The fields that pick the rows to replace and may be padded in the table, by id. */
export interface KeyPadding {
  /** Keys that differ only in their padding are the same. */
  readonly ignored: readonly number[];
  /** They may be the same or not, so the request stops if it meets two. */
  readonly suspect: readonly number[];
}

/** Whether the branch may hold rows that 0.1.0 wrote. */
export function mayHoldPadding(metadata: TableMetadata, branch: string): boolean {
  const history = ancestorsOf(metadata, headOf(metadata, branch)?.['snapshot-id']);
  const ours = history.find(({ summary }) => summary?.[SUMMARY.requestId] !== undefined);
  if (ours) return ours.summary![SUMMARY.unpadded] !== 'true';
  // Our last commit's receipt outlives its snapshot.
  return history.length > 0 && receiptsIn(metadata.properties).length > 0;
}

/** Undefined if keys are compared exactly. A key that is text in the source may have been a char(n) earlier. */
export function keyPaddingOf(
  metadata: TableMetadata,
  branch: string,
  keyIds: readonly number[],
  charIds: readonly number[],
): KeyPadding | undefined {
  const stated = choiceProperty(metadata.properties, PADDING_PROPERTY, ['ignored', 'significant']);
  if (stated === 'significant') return undefined;
  const { fields } = currentSchema(metadata);
  const strings = fields.filter(({ id, type }) => type === 'string' && keyIds.includes(id)).map(({ id }) => id);
  const ignored = strings.filter((id) => stated === 'ignored' || charIds.includes(id));
  const suspect = mayHoldPadding(metadata, branch) ? strings.filter((id) => !ignored.includes(id)) : [];
  return ignored.length + suspect.length > 0 ? { ignored, suspect } : undefined;
}

/** Keeping the rows could double them, and replacing them could lose them. `found` names the padded value. */
export const paddingRefusal = (found: string): Refusal =>
  new Refusal(
    `${found} only in spaces at its end, which may be the padding of a char(n). Nothing was committed. ` +
      `Set the table's property ${PADDING_PROPERTY} to ignored if the two are the same, or to significant if they are not.`,
  );
