// What the ledger keeps of a mirrored table from one sync to the next.
import type { Watermark } from '../../greengage/staging/evidence.js';
import { ancestorsOf, snapshotOfRef, type TableMetadata } from '../../iceberg/format/metadata.js';

/** A table property that names the source, so that two sources never take turns in one table. */
export const SOURCE_PROPERTY = 'ggflow.sync.source';

export interface MirroredColumn {
  /** The source's attribute number, which a rename leaves as it is. */
  readonly number: number;
  readonly name: string;
  readonly fieldId: number;
}

export interface MirroredLeaf {
  readonly oid: number;
  readonly evidence: string;
  /** The keys of the Iceberg partitions that have rows of it. */
  readonly partitions: readonly string[];
  /** With evidence from all the rows that it had then. */
  readonly watermark?: Watermark & { readonly evidence: string };
}

export interface MirrorSource {
  readonly oid: number;
  /** Qualified and quoted. */
  readonly sql: string;
  readonly name: string;
  /** Set if it was synced with its schema. */
  readonly schema?: string;
}

export interface Mirror {
  readonly table: string;
  readonly source: MirrorSource;
  readonly columns: readonly MirroredColumn[];
  /** The snapshot that has just the rows of the leaves, in this spec. Unset if that has proved wrong. */
  readonly snapshotId?: string;
  readonly specId: number;
  readonly tag: string;
  readonly leaves: readonly MirroredLeaf[];
}

export const headIdOf = (metadata: TableMetadata): string | undefined =>
  snapshotOfRef(metadata)?.['snapshot-id'].toString();

/** Only a snapshot can have a tag, and a reader of the tag sees that snapshot's columns. */
export const needsSnapshot = (metadata: TableMetadata): boolean =>
  snapshotOfRef(metadata)?.['schema-id'] !== metadata['current-schema-id'];

/** Whether nothing but maintenance has been committed since a snapshot. No id stands for a table that had none. */
export function hasRowsOf(metadata: TableMetadata, snapshotId: string | undefined): boolean {
  if (headIdOf(metadata) === snapshotId) return true;
  for (const snapshot of ancestorsOf(metadata, snapshotOfRef(metadata)?.['snapshot-id'])) {
    if (snapshot.summary?.operation !== 'replace') return false;
    if (snapshot['parent-snapshot-id']?.toString() === snapshotId) return true;
  }
  return false;
}

/** Whether the record says where each of the table's rows came from. */
export const stillHolds = ({ snapshotId, specId }: Mirror, metadata: TableMetadata): boolean =>
  snapshotId !== undefined && specId === metadata['default-spec-id'] && hasRowsOf(metadata, snapshotId);
