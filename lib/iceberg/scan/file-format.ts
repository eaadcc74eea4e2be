// The seam between reading a table and reading one kind of file.
import type { Duck } from '../duckdb/duckdb.js';
import type { Extent } from '../expression/bounds.js';
import type { DataFile } from '../format/manifest.js';
import type { PrimitiveType } from '../format/types.js';
import type { ByteRange, Storage } from '../storage/storage.js';

/** A column as a file holds it, or a part of one. */
export interface StoredColumn {
  readonly name: string;
  readonly id?: number;
  readonly shape: 'primitive' | 'struct' | 'list' | 'map';
  /** For a primitive, the type that DuckDB gives it. */
  readonly duckType: string;
  /** A struct's fields, a list's element, or a map's key and value. */
  readonly children: readonly StoredColumn[];
  /** Set on a struct of one field that DuckDB gives as that field alone. It is never null. */
  readonly isUnwrapped?: boolean;
}

export interface Selection {
  /** The top-level columns that will be read, by position. */
  readonly columns: ReadonlySet<number>;
  /** Of the ranges that a file is cut into, exactly one has each row. Default: the whole file. */
  readonly range?: ByteRange;
  /** False if a group of rows can be left out, given what the file knows of its top-level columns. */
  readonly mightMatch?: (extentOf: (column: number, type: PrimitiveType) => Extent) => boolean;
  /** Makes it an error to read a row that lies outside an extent that `mightMatch` was given. */
  readonly checksBounds?: boolean;
}

/** Files with one `schemaKey` can be read by one query: that of any of them, with a list in place of its `path`. */
export interface Joinable {
  readonly schemaKey: string;
  /** As SQL. */
  readonly path: string;
}

export interface OpenFile {
  readonly columns: readonly StoredColumn[];
  readonly rowCount: number;
  readonly joinable?: Joinable;
  /** A DuckDB query of `pos`, a row's position in the file, and `s<N>` for each selected column N. */
  select(selection: Selection): Promise<string>;
  close(): Promise<void>;
}

/** Throws BrokenFile. */
export type FileFormat = (duck: Duck, storage: Storage, file: DataFile, signal?: AbortSignal) => Promise<OpenFile>;
