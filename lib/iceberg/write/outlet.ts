// How rows that come in no order become files of a table. If it has a sort order, they are first written as they come, to a
// draft. DuckDB sorts that, on disk if need be.
import pLimit from 'p-limit';
import { duckString, withDuck, type Duck } from '../duckdb/duckdb.js';
import type { DataFile } from '../format/manifest.js';
import { isPrimitive, type Field, type Type } from '../format/types.js';
import { columnName } from '../scan/duck-sql.js';
import type { LocalFile } from './metrics.js';
import { fileShape, type FileShape } from './parquet/file.js';
import { writeQuery } from './query-files.js';
import type { FilePlacement, FileStore } from './sink.js';
import { sortKeysOf } from './sort-order.js';

export interface Outlet {
  readonly shape: FileShape;
  /** Takes a finished file of that shape. */
  deliver(file: LocalFile, placement: FilePlacement): Promise<DataFile[]>;
}

/** The files that come of one draft do not overlap. */
const DRAFT_BYTES = 2 ** 31;
/** DuckDB works on so many rows at a time, however large they are, and holds several copies of them. */
const CHUNK_ROWS = 2048;
const COPIES = 8;

/** Each sort has memory of its own. */
const inTurn = pLimit(2);

function namedByIds(type: Type): Type {
  if (isPrimitive(type)) return type;
  if (type.type === 'list') return { ...type, element: namedByIds(type.element) };
  if (type.type === 'map') return { ...type, key: namedByIds(type.key), value: namedByIds(type.value) };
  return { ...type, fields: type.fields.map(namedById) };
}

const namedById = (field: Field): Field => ({ ...field, name: columnName(field.id), type: namedByIds(field.type) });

/** Opens a draft in a DuckDB of its own. `work` gets a query of its rows. */
export function withDraft(
  store: FileStore,
  draft: LocalFile,
  work: (duck: Duck, select: string) => Promise<DataFile[]>,
): Promise<DataFile[]> {
  async function open(duck: Duck): Promise<DataFile[]> {
    const path = duckString(draft.path);
    const sizes = await duck.connection.runAndReadAll(
      `SELECT least(sum(bytes), max(bytes / n) * ${CHUNK_ROWS})::DOUBLE
         FROM (SELECT DISTINCT row_group_id, row_group_bytes AS bytes, row_group_num_rows AS n FROM parquet_metadata(${path}))`,
    );
    await duck.makeRoom(COPIES * (sizes.value(0, 0) as number));
    return work(duck, `FROM read_parquet(${path}, hive_partitioning = false)`);
  }
  return inTurn(() => withDuck({ signal: store.signal }, open));
}

export const draftShape = ({ settings }: FileStore, fields: readonly Field[]): FileShape =>
  fileShape(fields.map(namedById), { ...settings, compression: { codec: 'lz4' }, targetFileBytes: DRAFT_BYTES });

export function outletOf(store: FileStore, fields: readonly Field[], content: DataFile['content']): Outlet {
  const { settings } = store;
  if (content !== 'data' || sortKeysOf(settings.sortOrder, fields).length === 0)
    return {
      shape: fileShape(fields, settings),
      deliver: async (file, placement) => [await store.store(file, placement)],
    };
  return {
    shape: draftShape(store, fields),
    deliver: (draft, placement) =>
      withDraft(store, draft, (duck, select) =>
        writeQuery(store, duck, { fields, select, count: draft.metrics.recordCount }, placement),
      ),
  };
}
