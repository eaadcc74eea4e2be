import type { Readable } from 'node:stream';
import { MissingFile } from '../format/errors.js';

export interface ByteRange {
  readonly offset: number;
  readonly length: number;
}

export interface StoredFile {
  readonly location: string;
  readonly size: number;
  readonly modifiedMs: number;
}

/** A multipart upload that was begun and not finished. Its parts are stored, but no listing of files shows them. */
export interface UnfinishedUpload {
  readonly location: string;
  readonly begunMs: number;
  abort(): Promise<void>;
}

/** Files by location, such as `s3://bucket/key` or `file:///path`. A location is literal: nothing in it is decoded. */
export interface Storage {
  /** Throws MissingFile, or BrokenFile if the file ends before the range does. */
  read(location: string, range?: ByteRange): Promise<Buffer>;
  /** Throws MissingFile. It may end early: the caller counts the bytes. */
  stream(location: string, range?: ByteRange): Promise<Readable>;
  /** Undefined if there is no such file. */
  size(location: string): Promise<number | undefined>;
  /** Durable on return. Readers see the whole of the old file or the whole of the new. */
  write(location: string, bytes: Buffer): Promise<void>;
  /** Of any number of racing calls with different bytes, one returns true. After an error the outcome is unknown. */
  createIfAbsent(location: string, bytes: Buffer): Promise<boolean>;
  /** Durable on return, from a local file of any size, which stays. Until then, a part of it may be seen. */
  upload(location: string, localFile: string, signal?: AbortSignal): Promise<void>;
  /** Every file, at any depth, whose location starts with the prefix. End it with a slash for a folder. */
  list(prefix: string): AsyncIterable<StoredFile>;
  /** The names of the folders right below this one, which ends with a slash. On S3, those that hold a file. */
  listFolders(folder: string): Promise<string[]>;
  listUploads(prefix: string): AsyncIterable<UnfinishedUpload>;
  /** A file that is already gone is no error. */
  remove(locations: readonly string[]): Promise<void>;
  /** The file's path on this machine, if it can be opened in place. */
  localPath(location: string): string | undefined;
}

/** What one kind of storage implements. */
export interface Store extends Omit<Storage, 'read' | 'list' | 'listUploads'>, Partial<Pick<Storage, 'listUploads'>> {
  /** A page at a time, since a wait for each file would cost more than listing it. */
  list(prefix: string): AsyncIterable<readonly StoredFile[]>;
}

export const schemeOf = (location: string): string =>
  /^([a-z][\w+.-]*):\//i.exec(location)?.[1]?.toLowerCase() ?? 'file';

export const joinLocation = (folder: string, ...names: string[]): string =>
  [folder.replace(/\/+$/, ''), ...names].join('/');

/** Without a slash at its end. */
export const folderOf = (location: string): string => location.slice(0, location.lastIndexOf('/'));

export const fileNameOf = (location: string): string => location.slice(location.lastIndexOf('/') + 1);

/** The same for all spellings of one place: `s3a://b/k` and `s3://b/k`, `file:/p` and `/p`, or HDFS and WebHDFS. */
export const withoutScheme = (location: string): string =>
  location
    .replace(/^(s?web)?hdfs:\/\/[^/]*/i, '')
    .replace(/^[a-z][\w+.-]*:(?=\/)/i, '')
    .replace(/^(\.?\/)+/, '')
    .replace(/\/+$/, '');

export async function readIfThere(storage: Storage, location: string): Promise<Buffer | undefined> {
  try {
    return await storage.read(location);
  } catch (error) {
    if (error instanceof MissingFile) return undefined;
    throw error;
  }
}
