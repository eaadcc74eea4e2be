import { Refusal } from '../../base/errors.js';
import { currentSchema, type Properties, type SortOrder, type TableMetadata } from '../format/metadata.js';
import { dottedName } from '../format/schema.js';
import { isPrimitive, type Field } from '../format/types.js';

/** `bounds` is how many characters or bytes of a bound to keep; 0 means none. */
export interface MetricsMode {
  readonly counts: boolean;
  readonly bounds: number;
}

export interface Compression {
  readonly codec: (typeof CODECS)[number];
  readonly level?: number;
}

/** What a table's properties ask of its writers. */
export interface WriteSettings {
  readonly targetFileBytes: number;
  readonly rowGroupBytes: number;
  readonly compression: Compression;
  readonly sortOrder?: SortOrder;
  /** How many small manifests of a kind a commit merges. Infinity if it never does. */
  readonly manifestsToMerge: number;
  metricsOf(field: Field): MetricsMode;
}

const MB = 2 ** 20;
/** A row group is built in memory, uncompressed. */
const LARGEST_ROW_GROUP = 16 * MB;
const FIRST_RESERVED_ID = 2_147_483_447;
const FULL: MetricsMode = { counts: true, bounds: Infinity };
const NONE: MetricsMode = { counts: false, bounds: 0 };
const CODECS = ['zstd', 'snappy', 'gzip', 'brotli', 'lz4', 'uncompressed'] as const;

const badProperty = (name: string, value: string, expected: string): Refusal =>
  new Refusal(`The table's property ${name} is "${value}". Set it to ${expected}.`);

export function numberProperty(properties: Properties, name: string, otherwise: number, least = 1): number {
  const text = properties[name];
  if (text === undefined) return otherwise;
  if (/^\s*[+-]?\d+\s*$/.test(text) && Number(text) >= least) return Number(text);
  throw badProperty(name, text, least === 1 ? 'a positive whole number' : 'a whole number');
}

export function choiceProperty<Choice extends string>(
  properties: Properties,
  name: string,
  choices: readonly Choice[],
): Choice | undefined {
  const text = properties[name];
  const choice = choices.find((each) => each === text?.toLowerCase());
  if (text !== undefined && !choice) throw badProperty(name, text, `one of ${choices.join(', ')}`);
  return choice;
}

function metricsProperty(properties: Properties, name: string): MetricsMode | undefined {
  const text = properties[name];
  if (text === undefined) return undefined;
  const [mode, width] = /^(?:none|counts|full|truncate\((\d+)\))$/.exec(text.trim().toLowerCase()) ?? [];
  if (!mode) throw badProperty(name, text, 'none, counts, truncate(N) or full');
  return { counts: mode !== 'none', bounds: mode === 'full' ? Infinity : Number(width ?? 0) };
}

/** The columns, and then the fields of their structs, level by level. */
function measuredPaths(columns: readonly Field[]): Field[][] {
  const paths = columns.map((field) => [field]);
  for (const path of paths) {
    const { type } = path.at(-1)!;
    if (!isPrimitive(type) && type.type === 'struct') paths.push(...type.fields.map((field) => [...path, field]));
  }
  return paths;
}

export function writeSettings(metadata: TableMetadata): WriteSettings {
  const { properties } = metadata;
  const targetFileBytes = numberProperty(properties, 'write.target-file-size-bytes', 512 * MB);
  const rowGroupBytes = numberProperty(properties, 'write.parquet.row-group-size-bytes', LARGEST_ROW_GROUP);
  const codec = choiceProperty(properties, 'write.parquet.compression-codec', CODECS) ?? 'zstd';
  const given = metricsProperty(properties, 'write.metadata.metrics.default');
  const inferred = numberProperty(properties, 'write.metadata.metrics.max-inferred-column-defaults', 100, -Infinity);
  const mergesManifests = properties['commit.manifest-merge.enabled']?.toLowerCase() !== 'false';
  const modes = new Map(
    measuredPaths(currentSchema(metadata).fields).map((path, at) => [
      path.at(-1)!.id,
      metricsProperty(properties, `write.metadata.metrics.column.${dottedName(path)}`) ??
        given ?? { counts: at < inferred, bounds: at < inferred ? 16 : 0 },
    ]),
  );
  const level =
    codec === 'zstd' ? numberProperty(properties, 'write.parquet.compression-level', 3, -Infinity) : undefined;
  return {
    targetFileBytes,
    rowGroupBytes: Math.min(rowGroupBytes, LARGEST_ROW_GROUP, targetFileBytes),
    compression: { codec, level },
    sortOrder: metadata['sort-orders'].find((order) => order['order-id'] === metadata['default-sort-order-id']),
    manifestsToMerge: mergesManifests
      ? numberProperty(properties, 'commit.manifest.min-count-to-merge', 100, -Infinity)
      : Infinity,
    // The columns of a position delete file are not in the schema, and readers want their whole bounds.
    metricsOf: ({ id }) => modes.get(id) ?? (id >= FIRST_RESERVED_ID ? FULL : NONE),
  };
}
