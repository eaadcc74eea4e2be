import { entryOf } from '../../base/collections.js';
import type { DataFile } from '../format/manifest.js';
import type { Field } from '../format/types.js';
import { FILE_PATH_ID, POSITION_ID, isDeletionVector } from './delete-index.js';
import { readDeletionVector } from './deletion-vector.js';
import { columnName, textLiteral } from './duck-sql.js';
import { joinSources, openEach, type NumberedSource } from './joining.js';
import type { FileTask } from './plan.js';
import { openFileSource, type FileSource, type ReadContext } from './source.js';

export const POSITION_DELETE: readonly Field[] = [
  { id: FILE_PATH_ID, name: 'file_path', required: true, type: 'string' },
  { id: POSITION_ID, name: 'pos', required: true, type: 'long' },
];

/** A data file among several whose rows are numbered one after another. */
export interface NumberedTask {
  readonly task: FileTask;
  readonly firstPosition: number;
}

/** Delete files are numbered this far apart, so a row's number tells which one it is from. */
const SPACING = 2 ** 36;
const MOST_FILES_IN_A_QUERY = 256;

let instances = 0;

/** Applies position delete files and deletion vectors as one bit for each row of a data file, however many they hold. */
export class PositionDeletes {
  /** Those of the last data files: the next ones are likely to be in the same partition. */
  private readonly open = new Map<string, FileSource>();
  /** Whose bits DuckDB holds. The fragments of one file come together. */
  private marked?: readonly NumberedTask[];
  private readonly variable = `deleted_rows_${instances++}`;

  constructor(private readonly context: ReadContext) {}

  /** A condition on `pos` that holds for the rows which remain. It is valid until the next call. */
  async conditionFor(run: readonly NumberedTask[]): Promise<string> {
    const reach = new Map<DataFile, Set<NumberedTask>>();
    for (const each of run)
      for (const file of each.task.deletes)
        if (file.content === 'position-deletes') entryOf(reach, file, () => new Set()).add(each);
    if (reach.size === 0) return 'true';
    const remains = `get_bit(getvariable('${this.variable}'), pos::INTEGER) = 0`;
    if (run.length === 1 && this.marked?.length === 1 && this.marked[0]!.task === run[0]!.task) return remains;

    const files = [...reach.keys()];
    await this.closeFiles(new Set(files.map((file) => file.path)));
    const last = run.at(-1)!;
    const bits = new Uint8Array(Math.ceil((last.firstPosition + last.task.file.recordCount) / 8) || 1);
    function mark(file: DataFile, target: NumberedTask, position: number): void {
      if (position < 0 || position >= target.task.file.recordCount || !reach.get(file)!.has(target)) return;
      const bit = target.firstPosition + position;
      bits[Math.floor(bit / 8)]! |= 0x80 >> (bit % 8);
    }
    for (const file of files.filter(isDeletionVector))
      for (const target of reach.get(file)!)
        await readDeletionVector(this.context.table.storage, file, (position) => mark(file, target, position));
    const parquet = files.filter(({ format }) => format === 'PARQUET');
    for (let start = 0; start < parquet.length; start += MOST_FILES_IN_A_QUERY)
      await this.readPositions(parquet.slice(start, start + MOST_FILES_IN_A_QUERY), run, mark);
    for (const file of files.filter((each) => each.format !== 'PARQUET' && !isDeletionVector(each)))
      await this.readPositions([file], run, mark);

    const { blobValue } = await import('@duckdb/node-api');
    await this.context.duck.connection.run(`SET VARIABLE ${this.variable} = $1::BIT`, [blobValue(bits)]);
    this.marked = run;
    return remains;
  }

  private readonly openFile = async (file: DataFile, at: number): Promise<NumberedSource> => {
    const paths = POSITION_DELETE.map((field) => [field]);
    const source = this.open.get(file.path) ?? (await openFileSource(this.context, file, { paths }));
    this.open.set(file.path, source);
    return { ...source, file, firstPosition: at * SPACING, close: () => Promise.resolve() };
  };

  private async readPositions(
    files: readonly DataFile[],
    run: readonly NumberedTask[],
    visit: (file: DataFile, target: NumberedTask, position: number) => void,
  ): Promise<void> {
    const path = columnName(FILE_PATH_ID);
    const paths = run.map(({ task }) => textLiteral(task.file.path));
    const targets = `(VALUES ${paths.map((each, at) => `(${each}, ${at})`).join(', ')}) targets (${path}, target)`;
    // This lets DuckDB skip the row groups of other data files.
    const only = run.length === 1 ? `AND ${path} = ${paths[0]!}` : '';
    for (const query of joinSources(this.context, await openEach(files, this.openFile))) {
      try {
        const result = await this.context.duck.connection.stream(
          `SELECT (pos // ${SPACING})::INTEGER, target, ${columnName(POSITION_ID)}::DOUBLE
             FROM (FROM (${query.sql}) WHERE ${columnName(POSITION_ID)} IS NOT NULL ${only}) JOIN ${targets} USING (${path})`,
        );
        for await (const chunk of result) {
          const [from, target, positions] = chunk.getColumns() as [number[], number[], number[]];
          positions.forEach((position, at) => visit(files[from[at]!]!, run[target[at]!]!, position));
        }
        // An interrupted query must not pass for a finished one.
        this.context.signal?.throwIfAborted();
      } catch (error) {
        throw await query.blame(error);
      }
    }
  }

  private async closeFiles(except: ReadonlySet<string>): Promise<void> {
    const idle = [...this.open].filter(([path]) => !except.has(path) && this.open.delete(path));
    await Promise.all(idle.map(([, source]) => source.close()));
  }

  async close(): Promise<void> {
    await this.closeFiles(new Set());
    if (this.marked) await this.context.duck.connection.run(`RESET VARIABLE ${this.variable}`);
    this.marked = undefined;
  }
}
