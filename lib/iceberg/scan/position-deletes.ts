import type { DataFile } from '../format/manifest.js';
import type { Field } from '../format/types.js';
import { FILE_PATH_ID, POSITION_ID, isDeletionVector } from './delete-index.js';
import { readDeletionVector } from './deletion-vector.js';
import { columnName, textLiteral } from './duck-sql.js';
import type { FileTask } from './plan.js';
import { blameFile, openFileSource, type FileSource, type ReadContext } from './source.js';

const COLUMNS: Field[] = [
  { id: FILE_PATH_ID, name: 'file_path', required: true, type: 'string' },
  { id: POSITION_ID, name: 'pos', required: true, type: 'long' },
];

let instances = 0;

/** Applies position delete files and deletion vectors as one bit for each row of a data file, however many they hold. */
export class PositionDeletes {
  /** Those of the last data file: the next one is likely to be in the same partition. */
  private readonly open = new Map<string, FileSource>();
  /** Whose bits DuckDB holds. The fragments of one file come together. */
  private marked?: FileTask;
  private readonly variable = `deleted_rows_${instances++}`;

  constructor(private readonly context: ReadContext) {}

  /** A condition on `pos` that holds for the rows which remain. It is valid until the next call. */
  async conditionFor(task: FileTask): Promise<string> {
    const { file: data, deletes } = task;
    const files = deletes.filter((file) => file.content === 'position-deletes');
    if (!files.length) return 'true';
    const remains = `get_bit(getvariable('${this.variable}'), pos::INTEGER) = 0`;
    if (this.marked === task) return remains;
    await this.closeFiles(new Set(files.map((file) => file.path)));
    const bits = new Uint8Array(Math.ceil(data.recordCount / 8) || 1);
    const mark = (position: number): void => {
      if (position >= 0 && position < data.recordCount) bits[Math.floor(position / 8)]! |= 0x80 >> (position % 8);
    };
    for (const file of files) {
      if (isDeletionVector(file)) await readDeletionVector(this.context.table.storage, file, mark);
      else await this.readPositions(file, data.path, mark);
    }
    const { blobValue } = await import('@duckdb/node-api');
    await this.context.duck.connection.run(`SET VARIABLE ${this.variable} = $1::BIT`, [blobValue(bits)]);
    this.marked = task;
    return remains;
  }

  private async readPositions(file: DataFile, dataPath: string, visit: (position: number) => void): Promise<void> {
    const source =
      this.open.get(file.path) ?? (await openFileSource(this.context, file, { paths: COLUMNS.map((each) => [each]) }));
    this.open.set(file.path, source);
    try {
      const result = await this.context.duck.connection.stream(
        `SELECT ${columnName(POSITION_ID)}::DOUBLE FROM (${source.sql})
          WHERE ${columnName(FILE_PATH_ID)} = ${textLiteral(dataPath)} AND ${columnName(POSITION_ID)} IS NOT NULL`,
      );
      for await (const chunk of result) chunk.visitColumnValues(0, (position) => visit(position as number));
    } catch (error) {
      throw blameFile(file, error);
    }
  }

  private async closeFiles(except: ReadonlySet<string>): Promise<void> {
    for (const [path, source] of this.open) {
      if (!except.has(path) && this.open.delete(path)) await source.close();
    }
  }

  async close(): Promise<void> {
    await this.closeFiles(new Set());
    if (this.marked) await this.context.duck.connection.run(`RESET VARIABLE ${this.variable}`);
    this.marked = undefined;
  }
}
