import { z } from 'zod';
import { decompress } from '../../base/compression.js';
import { Refusal, messageOf } from '../../base/errors.js';
import { parseJson, stringifyJson } from './json.js';
import { MAIN_BRANCH, currentSchema, refByName, type Snapshot, type TableMetadata } from './metadata.js';
import { FIRST_PARTITION_FIELD_ID } from './partition.js';

const id = z.union([z.bigint(), z.int()]).transform(BigInt);
const list = <Item extends z.ZodType>(item: Item) =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);
const optional = <Item extends z.ZodType>(item: Item) => item.nullish().transform((value) => value ?? undefined);
const properties = z.record(z.string(), z.coerce.string());

const field = z.looseObject({ id: z.int(), name: z.string(), type: z.union([z.string(), z.looseObject({})]) });
const schema = z.looseObject({ 'schema-id': z.int().default(0), fields: z.array(field) });
const specFields = z
  .array(z.looseObject({ name: z.string(), transform: z.string(), 'field-id': optional(z.int()) }))
  .transform((fields) =>
    fields.map((each, at) => ({ ...each, 'field-id': each['field-id'] ?? FIRST_PARTITION_FIELD_ID + at })),
  );

const document = z.looseObject({
  'table-uuid': optional(z.string()),
  location: z.string(),
  'last-sequence-number': z.int().default(0),
  'last-updated-ms': z.int(),
  'last-column-id': z.int(),
  schema: optional(schema),
  schemas: list(schema),
  'current-schema-id': optional(z.int()),
  'partition-spec': optional(specFields),
  'partition-specs': list(z.looseObject({ 'spec-id': z.int(), fields: specFields })),
  'default-spec-id': z.int().default(0),
  'last-partition-id': optional(z.int()),
  'sort-orders': list(z.looseObject({})),
  'default-sort-order-id': z.int().default(0),
  properties: optional(properties),
  'current-snapshot-id': optional(id),
  snapshots: list(
    z.looseObject({
      'snapshot-id': id,
      'parent-snapshot-id': optional(id),
      'sequence-number': z.int().default(0),
      'timestamp-ms': z.int(),
      'manifest-list': optional(z.string()),
      manifests: optional(z.array(z.string())),
      summary: optional(properties),
      'schema-id': optional(z.int()),
    }),
  ),
  refs: optional(z.record(z.string(), z.looseObject({ 'snapshot-id': id, type: z.enum(['branch', 'tag']) }))),
  'snapshot-log': list(z.looseObject({ 'snapshot-id': id, 'timestamp-ms': z.int() })),
  'metadata-log': list(z.looseObject({ 'metadata-file': z.string(), 'timestamp-ms': z.int() })),
});

const unreadable = (source: string, cause: string): Refusal =>
  new Refusal(`${source} is not valid Iceberg table metadata: ${cause}. It may be truncated or the wrong file.`);

/** From the result of `parseJson`. `source` names it in errors. */
export function metadataFromJson(json: unknown, source: string): TableMetadata {
  const version = (json as Record<string, unknown> | null)?.['format-version'];
  if (typeof version !== 'number') throw unreadable(source, 'it has no format-version');
  if (![1, 2, 3].includes(version))
    throw new Refusal(`${source} has Iceberg format version ${version}. Only versions 1 to 3 can be read.`);
  const parsed = document.safeParse(json);
  if (!parsed.success) {
    const [issue] = parsed.error.issues;
    throw unreadable(source, `${issue!.path.join('.')}: ${issue!.message}`);
  }
  const { schema: onlySchema, 'partition-spec': onlySpec, 'current-snapshot-id': current, ...rest } = parsed.data;
  const schemas = rest.schemas.length === 0 && onlySchema ? [onlySchema] : rest.schemas;
  if (!schemas.length) throw unreadable(source, 'it has no schema');
  const specs = rest['partition-specs'].length ? rest['partition-specs'] : [{ 'spec-id': 0, fields: onlySpec ?? [] }];
  const partitionIds = specs.flatMap((spec) => spec.fields.map((each) => each['field-id']));
  const refs = { ...rest.refs };
  if (current !== undefined && current !== -1n) {
    refs[MAIN_BRANCH] ??= { 'snapshot-id': current, type: 'branch' };
    if (refs[MAIN_BRANCH]['snapshot-id'] !== current)
      throw unreadable(source, 'current-snapshot-id and the branch main disagree');
  }
  return {
    ...rest,
    schemas,
    'current-schema-id': rest['current-schema-id'] ?? (onlySchema ?? schemas[0]!)['schema-id'],
    'partition-specs': specs,
    'last-partition-id': rest['last-partition-id'] ?? Math.max(FIRST_PARTITION_FIELD_ID - 1, ...partitionIds),
    'sort-orders': rest['sort-orders'].length ? rest['sort-orders'] : [{ 'order-id': 0, fields: [] }],
    properties: rest.properties ?? {},
    refs,
  } as unknown as TableMetadata;
}

/** A metadata file is plain or gzipped. */
const textOf = (bytes: Buffer): string =>
  new TextDecoder().decode(bytes[0] === 0x1f && bytes[1] === 0x8b ? decompress.gzip(bytes) : bytes);

const lineage = document.pick({ 'table-uuid': true, location: true, 'metadata-log': true });
export type Lineage = z.infer<typeof lineage>;

/** Whose a metadata file is, and which came before it. No id is read, so the built-in parser will do, and is far faster. */
export const parseLineage = (bytes: Buffer): Lineage => lineage.parse(JSON.parse(textOf(bytes)));

export function parseMetadata(bytes: Buffer, source: string): TableMetadata {
  let json;
  try {
    json = parseJson(textOf(bytes));
  } catch (error) {
    throw unreadable(source, messageOf(error));
  }
  return metadataFromJson(json, source);
}

export const snapshotToJson = (snapshot: Snapshot): object => ({
  ...snapshot,
  'sequence-number': snapshot['sequence-number'] || undefined,
});

export function serializeMetadata(metadata: TableMetadata): Buffer {
  const version = metadata['format-version'];
  const spec = metadata['partition-specs'].find((each) => each['spec-id'] === metadata['default-spec-id']);
  const json = {
    'format-version': version,
    ...(metadata as object),
    'current-snapshot-id': refByName(metadata, MAIN_BRANCH)?.['snapshot-id'] ?? (version < 3 ? -1 : undefined),
    snapshots: metadata.snapshots.map(snapshotToJson),
    ...(version === 1 && {
      'last-sequence-number': undefined,
      schema: currentSchema(metadata),
      'partition-spec': spec?.fields,
    }),
  };
  return Buffer.from(stringifyJson(json));
}
