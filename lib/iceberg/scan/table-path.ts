// Tables opened by where they lie, with no catalog.
import { resolve } from 'node:path';
import { Refusal } from '../../errors.js';
import { latestVersion, readVersionHint } from '../catalog/hadoop.js';
import { readTable } from '../catalog/pointer.js';
import { joinLocation, schemeOf, type Storage } from '../storage/storage.js';
import type { Table } from '../table.js';

const METADATA_FILE = /\.metadata\.json(\.gz)?$/;
const parentOf = (location: string): string => location.slice(0, location.lastIndexOf('/'));

async function metadataIn(
  storage: Storage,
  folder: string,
  warn: (message: string) => void,
): Promise<string | undefined> {
  const versioned = await latestVersion(storage, folder);
  if (versioned) return versioned;
  const names = [];
  for await (const { location } of storage.list(`${folder}/`)) {
    if (parentOf(location) === folder && METADATA_FILE.test(location)) names.push(location.slice(folder.length + 1));
  }
  const hint = await readVersionHint(storage, folder);
  const hinted = names.find((name) => name === hint || name.replace(METADATA_FILE, '') === hint);
  if (hinted || !names.length) return hinted && `${folder}/${hinted}`;
  const numberOf = (name: string): number => parseInt(name) || 0;
  const highest = names.reduce((max, name) => Math.max(max, numberOf(name)), 0);
  const latest = names.filter((name) => numberOf(name) === highest);
  if (latest.length > 1)
    throw new Refusal(
      `Only its catalog knows which metadata in ${folder} is current: ${latest.slice(0, 3).join(' or ')}. Name the file.`,
    );
  warn(`Reading ${latest[0]!}, the last metadata file. Only the table's catalog knows whether it was committed.`);
  return `${folder}/${latest[0]!}`;
}

/** Spellings of one place: `s3a://b/k` and `s3://b/k`, `file:/p` and `/p`, or one path through HDFS and WebHDFS. */
const bare = (location: string): string =>
  location
    .replace(/^(s?web)?hdfs:\/\/[^/]*/i, '')
    .replace(/^[a-z][\w+.-]*:(?=\/)/i, '')
    .replace(/^(\.?\/)+/, '')
    .replace(/\/+$/, '');

/** Reads under `root` what the metadata places under `original`, and nothing anywhere else. */
function relocated(storage: Storage, original: string, root: string): Storage {
  const prefix = `${bare(original)}/`;
  const moved = (location: string): string => {
    const path = bare(location);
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
  const [root, original] = [parentOf(parentOf(file)), table.metadata.location];
  if (relocate) return { ...table, storage: relocated(storage, original, root) };
  if (bare(original) !== bare(root))
    warn(
      `The metadata places this table at ${original}, so files are read from there. If it was copied, add --relocate.`,
    );
  return table;
}
