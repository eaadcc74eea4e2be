// What DuckDB finds in a Parquet file, as a check on the writer's values and metrics.
import { stat } from 'node:fs/promises';
import { duckName, duckString } from '../../../lib/iceberg/duckdb/duckdb.js';
import { allFields } from '../../../lib/iceberg/format/schema.js';
import { isFloating, isPrimitive, kindOf } from '../../../lib/iceberg/format/types.js';
import { parseValue } from '../../../lib/iceberg/format/value-text.js';
import { metricsOf } from '../../../lib/iceberg/write/metrics.js';

function cellSql(type, value) {
  if (type === 'date') return `(${value} - DATE '1970-01-01')`;
  if (type === 'float') return `(${value})::DOUBLE`;
  if (type.startsWith('time')) return `epoch_us(${value})`;
  return type === 'binary' || kindOf(type) === 'fixed' ? `hex(${value})` : `(${value})`;
}

/** A value as text for `valueOfText`, or a list as a list of such. The driver would drop a U+FEFF that came first. */
export function cellTextSql(type, value, item = 'item') {
  if (isPrimitive(type)) return `'=' || ${cellSql(type, value)}::VARCHAR`;
  return `list_transform(${value}, lambda ${item}: ${cellTextSql(type.element, item, `${item}_`)})`;
}

export function valueOfText(type, text) {
  if (type === 'date') return Number(text.slice(1));
  if (type.startsWith('time')) return BigInt(text.slice(1));
  return parseValue(type, isFloating(type) && text === '=-nan' ? 'nan' : text.slice(1));
}

async function readLayout({ connection }, path, fields) {
  const chunks = await connection.runAndReadAll(
    `SELECT column_id::INTEGER, total_compressed_size::DOUBLE,
            coalesce(nullif(dictionary_page_offset, 0), data_page_offset)::DOUBLE
       FROM parquet_metadata(${duckString(path)}) ORDER BY row_group_id, column_id`,
  );
  const leaves = allFields({ type: 'struct', fields }).filter(({ type }) => isPrimitive(type));
  const columnSizes = new Map();
  const splitOffsets = [];
  for (const [column, size, offset] of chunks.getRows()) {
    const { id } = leaves[column];
    columnSizes.set(id, (columnSizes.get(id) ?? 0) + size);
    if (column === 0) splitOffsets.push(offset);
  }
  return { columnSizes, splitOffsets };
}

/** A file's metrics, from its values. */
export async function measureFile(duck, path, fields, settings) {
  const measured = fields.filter((field) => isPrimitive(field.type) && settings.metricsOf(field).counts);
  const aggregates = measured.flatMap(({ name, type }) => {
    const column = duckName(name);
    const ordered = isFloating(type) ? `CASE WHEN NOT isnan(${column}) THEN ${column} END` : column;
    const extremes = ['min', 'max'].map((extreme) => cellTextSql(type, `${extreme}(${ordered})`));
    return [`count(${column})`, `count(${ordered})`, ...extremes];
  });
  const result = await duck.connection.runAndReadAll(
    `SELECT ${['count(*)', ...aggregates].join(', ')} FROM read_parquet(${duckString(path)}, hive_partitioning = false)`,
  );
  const [total, ...values] = result.getRows()[0];
  const columns = measured.map((field, at) => {
    const [present, ordered, ...extremes] = values.slice(4 * at, 4 * at + 4);
    const [least, greatest] = extremes.map((text) => (text === null ? undefined : valueOfText(field.type, text)));
    return { field, nulls: Number(total) - Number(present), nans: Number(present) - Number(ordered), least, greatest };
  });
  const counts = metricsOf(Number(total), columns, settings);
  return { ...counts, ...(await readLayout(duck, path, fields)), sizeInBytes: (await stat(path)).size };
}
