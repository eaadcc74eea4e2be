import { randomUUID } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { CommitConflict } from './errors.js';
import {
  MAIN_BRANCH,
  refByName,
  snapshotById,
  type Properties,
  type Snapshot,
  type SnapshotRef,
  type SortField,
  type TableMetadata,
} from './metadata.js';
import { FIRST_PARTITION_FIELD_ID, withoutTypes, type PartitionSpec } from './partition.js';
import { highestFieldId, withFreshIds, type Schema } from './schema.js';

/** What must still be true of a table for a commit to apply, as the REST protocol spells it. */
export type Requirement =
  | { readonly type: 'assert-table-uuid'; readonly uuid: string }
  /** A null id asserts that there is no such ref. */
  | { readonly type: 'assert-ref-snapshot-id'; readonly ref: string; readonly 'snapshot-id': bigint | null }
  | { readonly type: 'assert-last-assigned-field-id'; readonly 'last-assigned-field-id': number }
  | { readonly type: 'assert-current-schema-id'; readonly 'current-schema-id': number }
  | { readonly type: 'assert-last-assigned-partition-id'; readonly 'last-assigned-partition-id': number }
  | { readonly type: 'assert-default-spec-id'; readonly 'default-spec-id': number };

/** One change to a table, as the REST protocol spells it. A schema or spec id of -1 means the one just added. */
export type Update =
  | { readonly action: 'add-snapshot'; readonly snapshot: Snapshot }
  | ({ readonly action: 'set-snapshot-ref'; readonly 'ref-name': string } & SnapshotRef)
  | { readonly action: 'remove-snapshot-ref'; readonly 'ref-name': string }
  | { readonly action: 'remove-snapshots'; readonly 'snapshot-ids': readonly bigint[] }
  | { readonly action: 'add-schema'; readonly schema: Schema; readonly 'last-column-id'?: number }
  | { readonly action: 'set-current-schema'; readonly 'schema-id': number }
  | { readonly action: 'add-spec'; readonly spec: PartitionSpec }
  | { readonly action: 'set-default-spec'; readonly 'spec-id': number }
  | { readonly action: 'set-properties'; readonly updates: Properties }
  | { readonly action: 'remove-properties'; readonly removals: readonly string[] }
  /** Not of the protocol. The log forgets the files that were replaced before then. */
  | { readonly action: 'trim-metadata-log'; readonly 'before-ms': number };

/** That the table was not dropped and made again under the same name. */
export const assertSameTable = ({ 'table-uuid': uuid }: TableMetadata): Requirement[] =>
  uuid ? [{ type: 'assert-table-uuid', uuid }] : [];

export const assertRefUnchanged = (metadata: TableMetadata, ref: string): Requirement => ({
  type: 'assert-ref-snapshot-id',
  ref,
  'snapshot-id': refByName(metadata, ref)?.['snapshot-id'] ?? null,
});

type Fact = string | number | bigint | null | undefined;

function compared(metadata: TableMetadata, requirement: Requirement): [what: string, expected: Fact, found: Fact] {
  switch (requirement.type) {
    case 'assert-table-uuid':
      return ['uuid', requirement.uuid.toLowerCase(), metadata['table-uuid']?.toLowerCase()];
    case 'assert-ref-snapshot-id': {
      const { ref, 'snapshot-id': expected } = requirement;
      return [`snapshot of ${ref}`, expected, refByName(metadata, ref)?.['snapshot-id'] ?? null];
    }
    case 'assert-last-assigned-field-id':
      return ['last column id', requirement['last-assigned-field-id'], metadata['last-column-id']];
    case 'assert-current-schema-id':
      return ['schema', requirement['current-schema-id'], metadata['current-schema-id']];
    case 'assert-last-assigned-partition-id':
      return ['last partition field id', requirement['last-assigned-partition-id'], metadata['last-partition-id']];
    case 'assert-default-spec-id':
      return ['partition spec', requirement['default-spec-id'], metadata['default-spec-id']];
  }
}

export function checkRequirements(metadata: TableMetadata, requirements: readonly Requirement[]): void {
  for (const requirement of requirements) {
    const [what, expected, found] = compared(metadata, requirement);
    if (expected !== found)
      throw new CommitConflict(
        `The table's ${what} changed: expected ${expected ?? 'none'}, found ${found ?? 'none'}.`,
      );
  }
}

const without = <Item>(record: Readonly<Record<string, Item>>, drop: (key: string, item: Item) => boolean) =>
  Object.fromEntries(Object.entries(record).filter(([key, item]) => !drop(key, item)));

const nextId = (ids: readonly number[]): number => Math.max(-1, ...ids) + 1;

function addSnapshot(metadata: TableMetadata, snapshot: Snapshot): Partial<TableMetadata> {
  const { 'snapshot-id': id, 'sequence-number': sequence } = snapshot;
  const last = metadata['last-sequence-number'];
  if (metadata['format-version'] > 2)
    throw new Refusal('Tables of Iceberg format version 3 can be read but not written. Write to version 1 or 2.');
  if (snapshotById(metadata, id)) throw new CommitConflict(`The table already has snapshot ${id}.`);
  if (metadata['format-version'] > 1 && sequence <= last)
    throw new CommitConflict(`The table's sequence number changed: expected ${sequence - 1}, found ${last}.`);
  return { snapshots: [...metadata.snapshots, snapshot], 'last-sequence-number': Math.max(last, sequence) };
}

function removeSnapshots(metadata: TableMetadata, ids: ReadonlySet<bigint>): Partial<TableMetadata> {
  const { refs, 'snapshot-log': log, statistics, 'partition-statistics': partitionStatistics } = metadata;
  const isGone = (each: { 'snapshot-id': bigint | number }): boolean => ids.has(BigInt(each['snapshot-id']));
  // No requirement can say that no branch or tag has been added.
  const pointing = Object.keys(refs).find((name) => isGone(refs[name]!));
  if (pointing !== undefined) throw new CommitConflict(`${pointing} now points at a snapshot that was to expire.`);
  return {
    snapshots: metadata.snapshots.filter((snapshot) => !isGone(snapshot)),
    // A gap in the log would make time travel pick a snapshot that was not current then.
    'snapshot-log': log.slice(log.findLastIndex(isGone) + 1),
    statistics: statistics?.filter((file) => !isGone(file)),
    'partition-statistics': partitionStatistics?.filter((file) => !isGone(file)),
  };
}

function changesOf(metadata: TableMetadata, update: Update, now: number): Partial<TableMetadata> {
  const { schemas, 'partition-specs': specs, refs, 'snapshot-log': log } = metadata;
  switch (update.action) {
    case 'add-snapshot':
      return addSnapshot(metadata, update.snapshot);
    case 'set-snapshot-ref': {
      const { 'ref-name': name, 'snapshot-id': id } = update;
      if (!snapshotById(metadata, id)) throw new CommitConflict(`The table no longer has snapshot ${id}.`);
      const ref = without({ ...update }, (key) => key === 'action' || key === 'ref-name') as unknown as SnapshotRef;
      const movesMain = name === MAIN_BRANCH && refByName(metadata, name)?.['snapshot-id'] !== id;
      return {
        refs: { ...refs, [name]: ref },
        'snapshot-log': movesMain ? [...log, { 'snapshot-id': id, 'timestamp-ms': now }] : log,
      };
    }
    case 'remove-snapshot-ref':
      return { refs: without(refs, (name) => name === update['ref-name']) };
    case 'remove-snapshots':
      return removeSnapshots(metadata, new Set(update['snapshot-ids']));
    case 'trim-metadata-log': {
      const files = metadata['metadata-log'];
      const replacedAt = (at: number): number => files[at + 1]?.['timestamp-ms'] ?? metadata['last-updated-ms'];
      return { 'metadata-log': files.filter((_, at) => replacedAt(at) >= update['before-ms']) };
    }
    case 'add-schema':
      return {
        schemas: [...schemas, { ...update.schema, 'schema-id': nextId(schemas.map((each) => each['schema-id'])) }],
        'last-column-id': Math.max(metadata['last-column-id'], highestFieldId(update.schema)),
      };
    case 'set-current-schema':
      return { 'current-schema-id': update['schema-id'] < 0 ? schemas.at(-1)!['schema-id'] : update['schema-id'] };
    case 'add-spec': {
      const { fields } = withoutTypes(update.spec);
      return {
        'partition-specs': [...specs, { 'spec-id': nextId(specs.map((each) => each['spec-id'])), fields }],
        'last-partition-id': Math.max(metadata['last-partition-id'], ...fields.map((field) => field['field-id'])),
      };
    }
    case 'set-default-spec':
      return { 'default-spec-id': update['spec-id'] < 0 ? specs.at(-1)!['spec-id'] : update['spec-id'] };
    case 'set-properties':
      return { properties: { ...metadata.properties, ...update.updates } };
    case 'remove-properties':
      return { properties: without(metadata.properties, (key) => update.removals.includes(key)) };
  }
}

/** The next version of a table's metadata. `baseLocation` is the file that `base` came from. */
export function applyUpdates(base: TableMetadata, updates: readonly Update[], baseLocation: string): TableMetadata {
  const added = updates.findLast((update) => update.action === 'add-snapshot')?.snapshot;
  // Other readers reject logs that run backwards, so a slow clock must not show in them.
  const now = Math.max(added?.['timestamp-ms'] ?? Date.now(), base['last-updated-ms']);
  const next = updates.reduce((metadata, update) => ({ ...metadata, ...changesOf(metadata, update, now) }), base);
  const asked = parseInt(next.properties['write.metadata.previous-versions-max'] ?? '');
  const kept = Number.isNaN(asked) ? 100 : Math.max(1, asked);
  const previous = { 'metadata-file': baseLocation, 'timestamp-ms': base['last-updated-ms'] };
  return { ...next, 'last-updated-ms': now, 'metadata-log': [...next['metadata-log'], previous].slice(-kept) };
}

export interface TableDefinition {
  /** Its ids need only be distinct. Every catalog numbers them afresh, so use the created table's schema. */
  readonly schema: Schema;
  /** Default: unpartitioned. */
  readonly spec?: PartitionSpec;
  /** Default: unsorted. */
  readonly sortFields?: readonly SortField[];
  /** Default: 2. */
  readonly formatVersion?: 1 | 2;
  readonly properties?: Properties;
  /** Default: under the catalog's warehouse. */
  readonly location?: string;
}

export function newTableMetadata(definition: TableDefinition, location: string): TableMetadata {
  const ids = new Map<number, number>();
  let lastId = 0;
  const schema = withFreshIds(definition.schema, (old) => ids.set(old, ++lastId).get(old)!);
  const identifiers = (schema['identifier-field-ids'] ?? []).map((id) => ids.get(id)!);
  const fields = (definition.spec?.fields ?? []).map(({ name, transform, 'source-id': source }, at) => ({
    'source-id': ids.get(source)!,
    'field-id': FIRST_PARTITION_FIELD_ID + at,
    name,
    transform,
  }));
  const sortFields = (definition.sortFields ?? []).map((field) => ({
    ...field,
    'source-id': ids.get(field['source-id'])!,
  }));
  // The id 0 is kept for no order.
  const orderId = sortFields.length > 0 ? 1 : 0;
  return {
    'format-version': definition.formatVersion ?? 2,
    'table-uuid': randomUUID(),
    location,
    'last-sequence-number': 0,
    'last-updated-ms': Date.now(),
    'last-column-id': lastId,
    schemas: [{ ...schema, 'schema-id': 0, 'identifier-field-ids': identifiers.length ? identifiers : undefined }],
    'current-schema-id': 0,
    'partition-specs': [{ 'spec-id': 0, fields }],
    'default-spec-id': 0,
    'last-partition-id': FIRST_PARTITION_FIELD_ID + fields.length - 1,
    'sort-orders': [{ 'order-id': orderId, fields: sortFields }],
    'default-sort-order-id': orderId,
    properties: definition.properties ?? {},
    snapshots: [],
    refs: {},
    'snapshot-log': [],
    'metadata-log': [],
  };
}
