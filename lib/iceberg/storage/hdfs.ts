import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import pMap from 'p-map';
import { Refusal, messageOf } from '../../base/errors.js';
import { MissingFile } from '../format/errors.js';
import type { Properties } from '../format/metadata.js';
import { splitHdfsLocation } from './hdfs-settings.js';
import type { Store, StoredFile } from './storage.js';
import { callHdfs, type Operation } from './webhdfs-client.js';
import { HdfsError } from './webhdfs-request.js';

interface Status {
  readonly pathSuffix: string;
  readonly type: 'FILE' | 'DIRECTORY' | 'SYMLINK';
  readonly length: number;
  readonly modificationTime: number;
}

interface Listing {
  readonly FileStatuses: { readonly FileStatus: Status[] };
}

const isAbsent = (error: unknown): boolean =>
  error instanceof HdfsError &&
  (error.exception === 'FileNotFoundException' || /is not a directory/.test(error.message));

function unlessAbsent(error: unknown): undefined {
  if (!isAbsent(error)) throw error;
}

const folderOf = (location: string): string => location.slice(0, location.lastIndexOf('/') + 1);

function adviceOn(error: unknown): string {
  if (!(error instanceof HdfsError) || !error.caller) return '';
  const { name, isKerberos } = error.caller;
  if (/AccessControl|Permission denied/.test(error.message))
    return ` Let ${name} in, or ${isKerberos ? 'use another Kerberos principal' : 'set hdfs.user or HADOOP_USER_NAME'}.`;
  return [401, 403].includes(error.status) ? ` ggflow called it as ${name}.` : '';
}

/** HDFS through WebHDFS or HttpFS. */
export function hdfsStore(properties: Properties): Store {
  const ask = <Reply>(location: string, method: Operation['method'], query: Operation['query']): Promise<Reply> =>
    callHdfs(
      properties,
      location,
      { method, query },
      async (reply) => JSON.parse((await text(reply)) || '{}') as Reply,
    );

  const failing = (verb: string, location: string) => (error: unknown) => {
    if (error instanceof Refusal || error instanceof MissingFile) throw error;
    throw new Error(`Cannot ${verb} ${location}: ${messageOf(error).replace(/\.$/, '')}.${adviceOn(error)}`);
  };

  async function size(location: string): Promise<number | undefined> {
    const reply = await ask<{ FileStatus: Status }>(location, 'GET', { op: 'GETFILESTATUS' }).catch(unlessAbsent);
    return reply?.FileStatus.type === 'FILE' ? reply.FileStatus.length : undefined;
  }

  const stream: Store['stream'] = async (location, range) => {
    const query = { op: 'OPEN', ...(range && { offset: String(range.offset), length: String(range.length) }) };
    try {
      return await callHdfs<Readable>(properties, location, { method: 'GET', query }, (response) => response);
    } catch (error) {
      if (isAbsent(error)) throw new MissingFile(location);
      // WebHDFS and HttpFS each have their own error for an offset past the end.
      const length = range && (await size(location).catch(() => undefined));
      if (length !== undefined && range!.offset >= length) return Readable.from([]);
      throw error;
    }
  };

  const remove = (location: string): Promise<unknown> => ask(location, 'DELETE', { op: 'DELETE' });

  async function create(location: string, body: Operation['body'], signal?: AbortSignal): Promise<void> {
    // Without sync_block, a closed file may be only in the data nodes' memory.
    const query = { op: 'CREATE', overwrite: 'true', createflag: 'create,overwrite,sync_block' };
    await callHdfs(properties, location, { method: 'PUT', query, body, signal }, text);
  }

  /** False if the name is taken, or if an earlier try, whose reply was lost, has moved the file already. */
  async function rename(from: string, to: string, options: Operation['query'] = {}): Promise<boolean> {
    const query = { op: 'RENAME', destination: splitHdfsLocation(to).path, ...options };
    const reply = await ask<{ boolean?: boolean }>(from, 'PUT', query).catch(unlessAbsent);
    return reply !== undefined && reply.boolean !== false;
  }

  /** A file can be read while it is being written, so it gets its name only afterwards. */
  async function publish(location: string, bytes: Buffer, name: (temporary: string) => Promise<boolean>) {
    const temporary = `${folderOf(location)}.${randomUUID()}.tmp`;
    let isNamed = false;
    try {
      await create(temporary, { length: bytes.length, open: () => Readable.from([bytes]) });
      isNamed = await name(temporary);
    } finally {
      if (!isNamed) await remove(temporary).catch(() => undefined);
    }
    return isNamed || bytes.equals(await buffer(await stream(location)));
  }

  async function replace(temporary: string, location: string): Promise<boolean> {
    if (await rename(temporary, location, { renameoptions: 'OVERWRITE' })) return true;
    if ((await size(temporary)) === undefined) return false;
    // HttpFS ignores the option.
    await remove(location);
    return rename(temporary, location);
  }

  /** In the order of their names' bytes, from somewhere before `start`. */
  async function* pagesOf(folder: string, start: string): AsyncGenerator<readonly Status[]> {
    let after = [...start].slice(0, -1).join('');
    for (;;) {
      const query = { op: 'LISTSTATUS_BATCH', ...(after && { startAfter: after }) };
      const page = await ask<{ DirectoryListing: { partialListing: Listing; remainingEntries: number } }>(
        folder,
        'GET',
        query,
      ).catch((error: unknown) => {
        // Hadoop before 2.8, and HttpFS in front of some file systems, cannot list in pages.
        if (!(error instanceof HdfsError && error.status === 400)) throw error;
      });
      if (!page) {
        yield (await ask<Listing>(folder, 'GET', { op: 'LISTSTATUS' })).FileStatuses.FileStatus;
        return;
      }
      const entries = page.DirectoryListing.partialListing.FileStatuses.FileStatus;
      yield entries;
      after = entries.at(-1)?.pathSuffix ?? '';
      const isPast = !after.startsWith(start) && Buffer.compare(Buffer.from(after), Buffer.from(start)) > 0;
      if (!after || isPast || !page.DirectoryListing.remainingEntries) return;
    }
  }

  async function* list(prefix: string): AsyncGenerator<StoredFile[]> {
    const folder = folderOf(prefix);
    const start = prefix.slice(folder.length);
    try {
      for await (const page of pagesOf(folder, start)) {
        const files: StoredFile[] = [];
        for (const { pathSuffix: name, type, length, modificationTime } of page) {
          // A file lists itself, with no name.
          if (!name || !name.startsWith(start)) continue;
          if (type === 'DIRECTORY') yield* list(`${folder}${name}/`);
          else files.push({ location: folder + name, size: length, modifiedMs: modificationTime });
        }
        yield files;
      }
    } catch (error) {
      if (!isAbsent(error)) failing('list', prefix)(error);
    }
  }

  async function listFolders(folder: string): Promise<string[]> {
    const names: string[] = [];
    try {
      for await (const page of pagesOf(folder, ''))
        names.push(...page.filter(({ type }) => type === 'DIRECTORY').map(({ pathSuffix }) => pathSuffix));
    } catch (error) {
      if (!isAbsent(error)) failing('list', folder)(error);
    }
    return names;
  }

  return {
    stream: (location, range) => stream(location, range).catch(failing('read', location)),
    size: (location) => size(location).catch(failing('read', location)),
    async write(location, bytes) {
      const write = async (): Promise<void> => {
        if (!(await publish(location, bytes, (temporary) => replace(temporary, location))))
          throw new Error('another writer replaced it');
      };
      await write().catch(failing('write', location));
    },
    createIfAbsent: (location, bytes) =>
      publish(location, bytes, (temporary) => rename(temporary, location)).catch(failing('write', location)),
    async upload(location, localFile, signal) {
      // Under its own name, so that what a killed worker leaves is found and removed.
      const body = { length: (await stat(localFile)).size, open: () => createReadStream(localFile) };
      await create(location, body, signal).catch((error: unknown) => {
        signal?.throwIfAborted();
        failing('write', location)(error);
      });
    },
    list,
    listFolders,
    async remove(locations) {
      await pMap(locations, (location) => remove(location).catch(failing('delete', location)), { concurrency: 16 });
    },
    localPath: () => undefined,
  };
}
