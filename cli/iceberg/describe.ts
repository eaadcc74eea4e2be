import prettyBytes from 'pretty-bytes';
import { sum } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import { currentSchema, currentSpec, snapshotOfRef } from '../../lib/iceberg/format/metadata.js';
import { partitionKey, withoutTypes } from '../../lib/iceberg/format/partition.js';
import { bytesIn } from '../../lib/iceberg/maintain/groups.js';
import { checkHealth, type Health } from '../../lib/iceberg/maintain/health.js';
import { allowsDeletion } from '../../lib/iceberg/maintain/ownership.js';
import { NOTHING_IN_USE, planExpiry } from '../../lib/iceberg/maintain/retention.js';
import type { Table } from '../../lib/iceberg/table/table.js';
import { printLayout, sortFieldsOf } from './layout.js';
import { emitJson, emitLines } from './output.js';
import { openTableArgument, type TableFlags } from './table-argument.js';

const sizesOf = ({ metadata }: Table, { plan: { tasks, deletes }, manifests }: Health) => ({
  /** Those that a delete file names are among them. */
  records: sum(tasks.map(({ file }) => file.recordCount)),
  partitions: new Set(tasks.map(({ file }) => partitionKey(file.specId, file.partition))).size,
  dataFiles: tasks.length,
  dataBytes: bytesIn(tasks),
  deleteFiles: deletes.length,
  deleteBytes: bytesIn(deletes),
  manifests: manifests.length,
  manifestBytes: sum(manifests.map(({ length }) => length)),
  snapshots: metadata.snapshots.length,
});

function maintenanceDue({ metadata }: Table, { groups, droppableDeletes, untidyManifests }: Health): string[] {
  const expiry = allowsDeletion(metadata) ? planExpiry(metadata, {}, NOTHING_IN_USE, Date.now()) : undefined;
  const due: [count: number, noun: string, what: string][] = [
    [groups.flat().length, 'data file', 'to compact'],
    [droppableDeletes.length, 'delete file', 'to drop'],
    [untidyManifests.length, 'manifest', 'to rewrite'],
    [expiry?.snapshots.length ?? 0, 'snapshot', 'to expire'],
    [expiry?.refs.length ?? 0, 'ref', 'to expire'],
  ];
  return due.filter(([count]) => count > 0).map(([count, noun, what]) => `${counted(count, noun)} ${what}`);
}

export async function describeTable(name: string, flags: TableFlags & { readonly json?: boolean }): Promise<void> {
  const table = await openTableArgument(name, flags);
  const { metadata, metadataLocation } = table;
  const { location, properties, 'format-version': formatVersion } = metadata;
  const health = await checkHealth(table);
  const sizes = sizesOf(table, health);
  const maintenance = maintenanceDue(table, health);
  if (flags.json) {
    return emitJson({
      table: name,
      location,
      metadataLocation,
      formatVersion,
      snapshotId: snapshotOfRef(metadata)?.['snapshot-id'].toString(),
      schema: currentSchema(metadata),
      spec: withoutTypes(currentSpec(metadata)),
      sortFields: sortFieldsOf(metadata),
      properties,
      refs: Object.keys(metadata.refs),
      ...sizes,
      needsMaintenance: maintenance.length > 0,
      maintenance,
    });
  }
  await emitLines([`${name}: format version ${formatVersion}, at ${location}`]);
  await printLayout(metadata);
  const deletes = `, before ${counted(sizes.deleteFiles, 'delete file')} (${prettyBytes(sizes.deleteBytes)})`;
  await emitLines([
    `${counted(sizes.records, 'row')} in ${counted(sizes.dataFiles, 'data file')} (${prettyBytes(sizes.dataBytes)}) ` +
      `and ${counted(sizes.partitions, 'partition')}${sizes.deleteFiles > 0 ? deletes : ''}.`,
    `${counted(sizes.snapshots, 'snapshot')}. The current one has ${counted(sizes.manifests, 'manifest')} (${prettyBytes(sizes.manifestBytes)}).`,
    maintenance.length > 0 ? `It needs maintenance: ${maintenance.join(', ')}.` : 'It needs no maintenance.',
  ]);
}
