// Where a table's new data and delete files go. The layouts are those of Iceberg's Java library.
import murmurhash from 'murmurhash';
import { dataFolder, type TableMetadata } from '../format/metadata.js';
import { partitionPath, type Partition, type TypedSpec } from '../format/partition.js';
import { joinLocation } from '../storage/storage.js';

const HASH_BITS = 20;

/** A file system takes 255 bytes for a name, and S3 1,024 for a whole key. */
function partitionFolders(spec: TypedSpec, partition: Partition): string[] {
  if (spec.fields.length === 0) return [];
  const longest = Math.min(200, Math.floor(600 / spec.fields.length));
  return partitionPath(spec, partition)
    .split('/')
    .map((folder) => folder.slice(0, longest).replace(/%.?$/, ''));
}

/** Such as 0101/0110/1001/10110010. S3 limits the rate of requests for each prefix, and these spread files over many. */
function hashFolders(name: string): string[] {
  const bits = (murmurhash.v3(name, 0) % 2 ** HASH_BITS).toString(2).padStart(HASH_BITS, '0');
  return /(.{4})(.{4})(.{4})(.*)/.exec(bits)!.slice(1);
}

export function newFileLocation(metadata: TableMetadata, spec: TypedSpec, partition: Partition, name: string): string {
  const setting = (property: string): string | undefined => metadata.properties[property]?.toLowerCase();
  const root = dataFolder(metadata);
  const folders = partitionFolders(spec, partition);
  if (setting('write.object-storage.enabled') !== 'true') return joinLocation(root, ...folders, name);

  const table = metadata.location.replace(/\/+$/, '');
  // A folder outside the table may be shared with other tables.
  const context = root.startsWith(table) ? [] : table.split('/').slice(-2).filter(Boolean);
  if (setting('write.object-storage.partitioned-paths') !== 'false')
    return joinLocation(root, ...hashFolders([...folders, name].join('/')), ...context, ...folders, name);
  const hash = hashFolders(name);
  if (context.length > 0) return joinLocation(root, ...hash, ...context, name);
  return joinLocation(root, ...hash.slice(0, -1), `${hash.at(-1)!}-${name}`);
}
