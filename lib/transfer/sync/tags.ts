// The tag that all tables of one sync get.
import { refByName, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { Update } from '../../iceberg/format/updates.js';

const SYNC_TAG = /^sync-\d{8}T\d{6}\.\d{3}Z$/;

export const tagAt = (time: string): string => `sync-${time}`;

export interface Tagging {
  readonly tag: string;
  readonly keepTags: number;
  /** The tags that attached views read. */
  readonly inUse: ReadonlySet<string | undefined>;
}

/** A tag's own `max-ref-age-ms` counts from its snapshot, and would take a new tag off a table that has long been idle. */
export function tagUpdates(metadata: TableMetadata, snapshotId: bigint, { tag, keepTags, inUse }: Tagging): Update[] {
  if (refByName(metadata, tag)) return [];
  const others = Object.keys(metadata.refs).filter((name) => SYNC_TAG.test(name) && name !== tag);
  const spent = others
    .sort()
    .reverse()
    .slice(keepTags - 1)
    .filter((name) => !inUse.has(name));
  return [
    { action: 'set-snapshot-ref', 'ref-name': tag, type: 'tag', 'snapshot-id': snapshotId },
    ...spent.map((name) => ({ action: 'remove-snapshot-ref', 'ref-name': name }) as const),
  ];
}
