import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import { copyFile, link, mkdir, open, readdir, rename, rm, stat, unlink, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { batchesOf } from '../../base/collections.js';
import { Refusal, codeOf } from '../../base/errors.js';
import { MissingFile } from '../format/errors.js';
import type { Store, StoredFile } from './storage.js';

/** For calls on many files, each of which is mostly a wait for another thread, or for a file server. */
const AT_ONCE = 256;

function pathOf(location: string): string {
  const path = location.replace(/^file:(\/\/(localhost)?(?=\/))?/i, '');
  if (path !== location && /^\/\/[^/]/.test(path) && !/^file:\/{3}/i.test(location))
    throw new Refusal(`${location} names a host. Write a local path with three slashes, as in file:///data/warehouse.`);
  return path;
}

const isAbsent = (error: unknown): boolean => ['ENOENT', 'ENOTDIR'].includes(codeOf(error) ?? '');

function unlessAbsent(error: unknown): undefined {
  if (!isAbsent(error)) throw error;
}

async function flush(path: string): Promise<void> {
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}

/** Fills a temporary file, makes it durable, and only then gives it its name. */
async function publish(location: string, fill: (path: string) => Promise<void>, name: typeof rename): Promise<void> {
  const path = resolve(pathOf(location));
  const firstMade = await mkdir(dirname(path), { recursive: true });
  const temporary = join(dirname(path), `.${randomUUID()}.tmp`);
  try {
    await fill(temporary);
    await flush(temporary);
    await name(temporary, path);
  } finally {
    await rm(temporary, { force: true });
  }
  // A new folder survives a power cut only once its parent is flushed too.
  for (let entry = path; ; entry = dirname(entry)) {
    await flush(dirname(entry));
    if (entry === (firstMade ?? path) || entry === dirname(entry)) return;
  }
}

async function* list(prefix: string): AsyncGenerator<StoredFile[]> {
  const folder = prefix.slice(0, prefix.lastIndexOf('/') + 1);
  const names = (await readdir(pathOf(folder) || '.').catch(unlessAbsent)) ?? [];
  const locations = names.map((name) => folder + name).filter((location) => location.startsWith(prefix));
  for (const page of batchesOf(locations, AT_ONCE)) {
    const statuses = await Promise.all(page.map((location) => stat(pathOf(location)).catch(unlessAbsent)));
    const files: StoredFile[] = [];
    for (const [at, found] of statuses.entries()) {
      const location = page[at]!;
      if (found?.isDirectory()) yield* list(`${location}/`);
      else if (found) files.push({ location, size: found.size, modifiedMs: found.mtimeMs });
    }
    yield files;
  }
}

async function listFolders(folder: string): Promise<string[]> {
  const names: string[] = [];
  for (const entry of (await readdir(pathOf(folder), { withFileTypes: true }).catch(unlessAbsent)) ?? []) {
    const found = entry.isSymbolicLink() ? await stat(pathOf(folder + entry.name)).catch(unlessAbsent) : entry;
    if (found?.isDirectory()) names.push(entry.name);
  }
  return names;
}

export const localStore = (): Store => ({
  async stream(location, range) {
    const handle = await open(pathOf(location)).catch(unlessAbsent);
    if (!handle) throw new MissingFile(location);
    return handle.createReadStream(range && { start: range.offset, end: range.offset + range.length - 1 });
  },
  async size(location) {
    const found = await stat(pathOf(location)).catch(unlessAbsent);
    return found?.isFile() ? found.size : undefined;
  },
  write: (location, bytes) => publish(location, (path) => writeFile(path, bytes), rename),
  async createIfAbsent(location, bytes) {
    try {
      // Unlike a rename, a link fails if the name is taken.
      await publish(location, (path) => writeFile(path, bytes), link);
      return true;
    } catch (error) {
      if (codeOf(error) === 'EEXIST' && (error as { syscall?: string }).syscall === 'link') return false;
      throw error;
    }
  },
  upload: (location, localFile) =>
    publish(location, (path) => copyFile(localFile, path, constants.COPYFILE_FICLONE), rename),
  list,
  listFolders,
  async remove(locations) {
    for (const batch of batchesOf(locations, AT_ONCE))
      await Promise.all(batch.map((location) => unlink(pathOf(location)).catch(unlessAbsent)));
  },
  localPath: (location) => resolve(pathOf(location)),
});
