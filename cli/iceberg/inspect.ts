import prettyBytes from 'pretty-bytes';
import { entryOf } from '../../lib/base/collections.js';
import { parseFilter } from '../../lib/iceberg/expression/bind.js';
import type { ManifestEntry } from '../../lib/iceberg/format/manifest.js';
import { ancestorsOf, snapshotOfRef, specById } from '../../lib/iceberg/format/metadata.js';
import { partitionText } from '../../lib/iceberg/format/partition.js';
import { planScan } from '../../lib/iceberg/scan/plan.js';
import { chooseSnapshot, schemaFor, type ScanRequest } from '../../lib/iceberg/scan/view.js';
import { emitJson, gridPrinter } from './output.js';
import { openTableArgument, type TableFlags } from './table-argument.js';

interface Flags extends TableFlags, ScanRequest {
  readonly json?: boolean;
}

export async function printHistory(name: string, flags: Flags): Promise<void> {
  const { metadata } = await openTableArgument(name, flags);
  const current = new Set(ancestorsOf(metadata, snapshotOfRef(metadata)?.['snapshot-id']));
  const listed =
    flags.ref === undefined
      ? metadata.snapshots.toSorted(
          (a, b) => a['sequence-number'] - b['sequence-number'] || a['timestamp-ms'] - b['timestamp-ms'],
        )
      : ancestorsOf(metadata, chooseSnapshot(metadata, flags)?.['snapshot-id']).reverse();
  const refs = Object.entries(metadata.refs);
  const snapshots = listed.map((snapshot) => ({
    snapshotId: String(snapshot['snapshot-id']),
    parentId: snapshot['parent-snapshot-id']?.toString() ?? null,
    sequenceNumber: snapshot['sequence-number'],
    committedAt: new Date(snapshot['timestamp-ms']).toISOString(),
    operation: snapshot.summary?.operation ?? null,
    inMain: current.has(snapshot),
    refs: refs.filter(([, ref]) => ref['snapshot-id'] === snapshot['snapshot-id']).map(([ref]) => ref),
    summary: snapshot.summary ?? {},
  }));
  if (flags.json) return emitJson(snapshots);
  const header = [
    'snapshot',
    'committed',
    'operation',
    'rows added',
    'rows removed',
    'deletes added',
    'data files',
    'in main',
    'refs',
  ];
  await gridPrinter(
    header,
    (at) => at >= 3 && at <= 6,
  )(
    snapshots.map(({ snapshotId, committedAt, operation, summary, inMain, refs: names }) => [
      snapshotId,
      committedAt,
      operation ?? '',
      summary['added-records'] ?? '',
      summary['deleted-records'] ?? '',
      String(Number(summary['added-position-deletes'] ?? 0) + Number(summary['added-equality-deletes'] ?? 0) || ''),
      summary['total-data-files'] ?? '',
      inMain ? 'yes' : 'no',
      names.join(', '),
    ]),
  );
}

export async function printFiles(name: string, flags: Flags): Promise<void> {
  const table = await openTableArgument(name, flags);
  const snapshot = chooseSnapshot(table.metadata, flags);
  const filter = parseFilter(flags.where, schemaFor(table.metadata, flags, snapshot));
  const { tasks, deletes } = await planScan(table, { snapshot, filter });
  const specs = new Map<number, ReturnType<typeof specById>>();
  const describe = ({ file, sequenceNumber }: ManifestEntry) => {
    const { content, path, format, specId, recordCount, sizeInBytes } = file;
    const { fields } = entryOf(specs, specId, () => specById(table.metadata, specId));
    const values = fields.map((field, at) => {
      const value = file.partition[at] ?? null;
      return [field.name, value === null ? null : partitionText(field, value)] as const;
    });
    return {
      content,
      path,
      format,
      specId,
      partition: Object.fromEntries(values),
      recordCount,
      sizeInBytes,
      sequenceNumber,
    };
  };
  const listed = [...tasks, ...deletes].map(describe);
  if (flags.json) return emitJson(listed);
  await gridPrinter(
    ['content', 'partition', 'rows', 'size', 'sequence', 'path'],
    (at) => at >= 2 && at <= 4,
  )(
    listed.map((file) => [
      file.content,
      Object.entries(file.partition)
        .map(([field, value]) => `${field}=${value}`)
        .join(' '),
      String(file.recordCount),
      prettyBytes(file.sizeInBytes),
      String(file.sequenceNumber),
      file.path,
    ]),
  );
}
