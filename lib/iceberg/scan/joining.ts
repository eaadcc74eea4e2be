// One query for many files, since preparing a query takes longer than reading a small file.
import pMap from 'p-map';
import type { DataFile } from '../format/manifest.js';
import { POSITION_SQL } from './parquet.js';
import { blameFile, type FileSource, type ReadContext } from './source.js';

export interface NumberedSource extends FileSource {
  readonly file: DataFile;
  /** Is added to each row's `pos`. Only a Parquet file can have any but 0. */
  readonly firstPosition: number;
}

export interface JoinedQuery<Source> {
  readonly sql: string;
  readonly sources: readonly Source[];
  /** What to throw for an error of a statement that reads it. */
  blame(error: unknown): Promise<unknown>;
}

const FILES_AT_ONCE = 8;

/** Opens all of them, or leaves none open. */
export async function openEach<Item, Source extends FileSource>(
  items: readonly Item[],
  open: (item: Item, at: number) => Promise<Source>,
): Promise<Source[]> {
  const results = await pMap(items, (item, at) => Promise.allSettled([open(item, at)]), { concurrency: FILES_AT_ONCE });
  const opened = results.flatMap(([result]) => (result.status === 'fulfilled' ? [result.value] : []));
  for (const [result] of results) {
    if (result.status === 'fulfilled') continue;
    await Promise.all(opened.map((each) => each.close()));
    throw result.reason;
  }
  return opened;
}

/** Neighbours whose queries differ only in the path. */
function joinableGroups<Source extends FileSource>(sources: readonly Source[]): Source[][] {
  const groups: Source[][] = [];
  let lastKey: string | undefined;
  for (const each of sources) {
    const key = each.joinable && each.joinable.schemaKey + each.sql.replace(each.joinable.path, '');
    if (key && key === lastKey) groups.at(-1)!.push(each);
    else groups.push([each]);
    lastKey = key;
  }
  return groups;
}

const shifted = (sql: string, shift: string | number): string =>
  shift === 0 ? sql : sql.replace(POSITION_SQL, `${shift} + ${POSITION_SQL}`);

function queryOf<Source extends NumberedSource>(
  { duck, signal }: ReadContext,
  sources: readonly Source[],
): JoinedQuery<Source> {
  const { sql, joinable, file, firstPosition } = sources[0]!;
  if (sources.length === 1)
    return { sql: shifted(sql, firstPosition), sources, blame: (error) => Promise.resolve(blameFile(file, error)) };
  const paths = `[${sources.map((each) => each.joinable!.path).join(', ')}]`;
  const shift = `[${sources.map((each) => each.firstPosition).join(', ')}]::BIGINT[]`;
  return {
    sql: shifted(sql, `(${shift})[file_index::BIGINT + 1]`).replace(joinable!.path, () => paths),
    sources,
    // The error does not say in which file it lies.
    async blame(error) {
      for (const each of signal?.aborted ? [] : sources) {
        try {
          await duck.connection.run(`SELECT max(hash(whole)) FROM (${shifted(each.sql, each.firstPosition)}) whole`);
        } catch (own) {
          return blameFile(each.file, own);
        }
      }
      return blameFile(file, error);
    },
  };
}

export const joinSources = <Source extends NumberedSource>(
  context: ReadContext,
  sources: readonly Source[],
): JoinedQuery<Source>[] => joinableGroups(sources).map((group) => queryOf(context, group));
