// Tables opened by where they lie, with no catalog.
import { resolve } from 'node:path';
import { Refusal } from '../../base/errors.js';
import { currentFile, gatherEvidence } from '../catalog/metadata-folder.js';
import { readTable } from '../catalog/pointer.js';
import { fileNameOf, folderOf, joinLocation, schemeOf, withoutScheme, type Storage } from '../storage/storage.js';
import type { Table } from '../table/table.js';

async function metadataIn(
  storage: Storage,
  folder: string,
  warn: (message: string) => void,
): Promise<string | undefined> {
  const evidence = await gatherEvidence(storage, folder);
  const current = await currentFile(storage, evidence);
  if (current && !current.isCommitted) {
    const passedOver = evidence.highest ?? evidence.hinted;
    const stale = passedOver ? ` It is newer than ${fileNameOf(passedOver)}, so the version hint is stale.` : '';
    warn(
      `Reading ${fileNameOf(current.location)}, the last metadata file.${stale} ` +
        "Only the table's catalog knows whether it was committed.",
    );
  }
  return current?.location;
}

/** Reads under `root` what the metadata places under `original`, and nothing anywhere else. */
function relocated(storage: Storage, original: string, root: string): Storage {
  const prefix = `${withoutScheme(original)}/`;
  const moved = (location: string): string => {
    const path = withoutScheme(location);
    // A table that was moved before names some files by a still older location.
    const within = path.startsWith(prefix) ? path.slice(prefix.length) : /^.*\/((?:meta)?data\/.*)$/s.exec(path)?.[1];
    if (within === undefined || within.split('/').includes('..'))
      throw new Refusal(`${location} lies outside the table's location ${original}, so --relocate cannot find it.`);
    return joinLocation(root, within);
  };
  const refuse = (): never => {
    throw new Refusal('A relocated table can only be read.');
  };
  return {
    read: (location, range) => storage.read(moved(location), range),
    stream: (location, range) => storage.stream(moved(location), range),
    size: (location) => storage.size(moved(location)),
    localPath: (location) => storage.localPath(moved(location)),
    list: refuse,
    listFolders: refuse,
    listUploads: refuse,
    write: refuse,
    createIfAbsent: refuse,
    upload: refuse,
    remove: refuse,
  };
}

/** `path` is a table's folder or one of its metadata files. */
export async function openTablePath(
  storage: Storage,
  path: string,
  { relocate, warn }: { readonly relocate?: boolean; readonly warn: (message: string) => void },
): Promise<Table> {
  const location = joinLocation(schemeOf(path) === 'file' && !path.startsWith('file:') ? resolve(path) : path);
  const isFile =
    /\.json(\.gz)?$/.test(location) || (storage.localPath(location) && (await storage.size(location)) !== undefined);
  const file = isFile
    ? location
    : ((await metadataIn(storage, `${location}/metadata`, warn)) ?? (await metadataIn(storage, location, warn)));
  if (!file || (await storage.size(file)) === undefined)
    throw new Refusal(`There is no Iceberg metadata at ${path}. Give a table's folder or a .metadata.json file.`);
  const table = await readTable(storage, file);
  const root = folderOf(folderOf(file));
  const original = table.metadata.location;
  if (relocate) return { ...table, storage: relocated(storage, original, root) };
  if (withoutScheme(original) !== withoutScheme(root))
    warn(
      `The metadata places this table at ${original}, so files are read from there. If it was copied, add --relocate.`,
    );
  return table;
}
