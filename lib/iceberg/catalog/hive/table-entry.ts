// An Iceberg table's entry in the metastore, with the parameters and columns that Java's HiveCatalog gives it.
import { stringifyJson } from '../../format/json.js';
import {
  currentSchema,
  currentSpec,
  snapshotOfRef,
  type Properties,
  type TableMetadata,
} from '../../format/metadata.js';
import { withoutTypes } from '../../format/partition.js';
import { childrenOf, isPrimitive, kindOf, type Kind, type Type } from '../../format/types.js';
import type { Table } from '../../table/table.js';
import { asList, asStruct, asText, asTextMap, i32, list, struct, text, textMap, type Struct } from './thrift.js';

const TABLE = { name: 1, database: 2, owner: 3, created: 4, accessed: 5, retention: 6, storage: 7, parameters: 9 };
const PARTITION_KEYS = 8;
const TABLE_TYPE = 12;
const OWNER_PROPERTY = 'hive.metastore.table.owner';
const ZONED = 'timestamp with local time zone';
const LONGEST_COMMENT = 256;

export const nameOf = (entry: Struct): string => asText(entry[TABLE.name]);

export const parametersOf = (entry: Struct): Properties => asTextMap(entry[TABLE.parameters]);

export const isIceberg = (entry: Struct): boolean => parametersOf(entry).table_type?.toUpperCase() === 'ICEBERG';

const HIVE_TYPES: Partial<Record<Kind, string>> = {
  long: 'bigint',
  time: 'string',
  uuid: 'string',
  fixed: 'binary',
  timestamptz: 'timestamp',
};

function hiveType(type: Type, hasZones: boolean): string {
  if (type === 'timestamptz' && hasZones) return ZONED;
  if (isPrimitive(type)) return HIVE_TYPES[kindOf(type)] ?? type.replaceAll(' ', '');
  const parts = childrenOf(type).map(
    (field) => (type.type === 'struct' ? `${field.name}:` : '') + hiveType(field.type, hasZones),
  );
  return `${type.type === 'list' ? 'array' : type.type}<${parts.join(',')}>`;
}

function formats(forHive: boolean): Struct {
  const [input, output, serde] = forHive
    ? ['InputFormat', 'OutputFormat', 'SerDe'].map((name) => `iceberg.mr.hive.HiveIceberg${name}`)
    : ['mapred.FileInputFormat', 'mapred.FileOutputFormat', 'hive.serde2.lazy.LazySimpleSerDe'].map(
        (name) => `hadoop.${name}`,
      );
  const named = (name?: string) => text(`org.apache.${name!}`);
  return { 3: named(input), 4: named(output), 7: struct({ 2: named(serde), 3: textMap({}) }) };
}

function columnsOf(metadata: TableMetadata, stored: Struct): Struct {
  // Only Hive 3 and later know the zoned type, and Spark never uses it, so a table keeps the one that it has.
  const hasZones = asList(stored[1]).some((column) => asText(asStruct(column)[2]).includes(ZONED));
  const columns = currentSchema(metadata).fields.map(({ name, type, doc }) =>
    struct({
      1: text(name),
      2: text(hiveType(type, hasZones)),
      3: doc === undefined ? undefined : text(doc.slice(0, LONGEST_COMMENT)),
    }),
  );
  return { 1: list('struct', columns) };
}

/** What people and engines see of the table without reading its metadata. Undefined removes a parameter. */
function description(metadata: TableMetadata): Record<string, string | undefined> {
  const snapshot = snapshotOfRef(metadata);
  const spec = currentSpec(metadata);
  const order = metadata['sort-orders'].find((each) => each['order-id'] === metadata['default-sort-order-id']);
  return {
    uuid: metadata['table-uuid'],
    numFiles: snapshot?.summary?.['total-data-files'],
    numRows: snapshot?.summary?.['total-records'],
    totalSize: snapshot?.summary?.['total-files-size'],
    'snapshot-count': String(metadata.snapshots.length),
    'current-snapshot-id': snapshot?.['snapshot-id'].toString(),
    'current-snapshot-timestamp-ms': snapshot?.['timestamp-ms'].toString(),
    'current-snapshot-summary': snapshot?.summary && stringifyJson(snapshot.summary),
    'current-schema': stringifyJson(currentSchema(metadata)),
    'default-partition-spec': spec.fields.length ? stringifyJson(withoutTypes(spec)) : undefined,
    'default-sort-order': order?.fields.length ? stringifyJson(order) : undefined,
    COLUMN_STATS_ACCURATE: undefined,
  };
}

const parameterName = (property: string): string => (property === 'gc.enabled' ? 'external.table.purge' : property);

export function newEntry(database: string, name: string, metadata: TableMetadata, user: string): Struct {
  const now = i32(Math.floor(Date.now() / 1000));
  return {
    [TABLE.name]: text(name),
    [TABLE.database]: text(database),
    [TABLE.owner]: text(metadata.properties[OWNER_PROPERTY] ?? user),
    [TABLE.created]: now,
    [TABLE.accessed]: now,
    [TABLE.retention]: i32(2 ** 31 - 1),
    [TABLE.storage]: struct(formats(false)),
    [TABLE.parameters]: textMap({ EXTERNAL: 'TRUE' }),
    [PARTITION_KEYS]: list('struct', []),
    [TABLE_TYPE]: text('EXTERNAL_TABLE'),
  };
}

export const renamedEntry = (entry: Struct, database: string, name: string): Struct => ({
  ...entry,
  [TABLE.name]: text(name),
  [TABLE.database]: text(database),
});

export interface EntryChange {
  readonly base?: Table;
  readonly next: TableMetadata;
  readonly location: string;
  /** A longer parameter is left out, as the metastore's database could not hold it. */
  readonly longestParameter: number;
}

/** The entry, pointing at the next metadata. What Impala or Hive added to it stays. */
export function changedEntry(entry: Struct, { base, next, location, longestParameter }: EntryChange): Struct {
  const forHive = next.properties['engine.hive.enabled']?.toLowerCase();
  const dropped = Object.keys(base?.metadata.properties ?? {}).map((key) => [key, undefined] as const);
  const properties = [...dropped, ...Object.entries(next.properties)].filter(([key]) => key !== OWNER_PROPERTY);
  const copied = Object.entries({
    ...Object.fromEntries(properties.map(([key, value]) => [parameterName(key), value])),
    ...description(next),
  }).map(([key, value]) => [key, value && value.length > longestParameter ? undefined : value] as const);
  const parameters = Object.entries({
    ...parametersOf(entry),
    ...Object.fromEntries(copied),
    ...(forHive && {
      storage_handler: forHive === 'true' ? 'org.apache.iceberg.mr.hive.HiveIcebergStorageHandler' : undefined,
    }),
    // Or the metastore would list all the table's files at each commit.
    DO_NOT_UPDATE_STATS: 'true',
    table_type: 'ICEBERG',
    metadata_location: location,
    previous_metadata_location: base?.metadataLocation,
  }).filter((parameter): parameter is [string, string] => parameter[1] !== undefined);

  const stored = asStruct(entry[TABLE.storage]);
  const storage = {
    ...stored,
    ...(base?.metadata['current-schema-id'] !== next['current-schema-id'] && columnsOf(next, stored)),
    ...(forHive && formats(forHive === 'true')),
    2: text(next.location),
  };
  return { ...entry, [TABLE.storage]: struct(storage), [TABLE.parameters]: textMap(Object.fromEntries(parameters)) };
}
