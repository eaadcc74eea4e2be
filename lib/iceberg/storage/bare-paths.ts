// To Hadoop, a path with no scheme is on the default file system, and Java's writers leave such paths in metadata.
import type { Storage } from './storage.js';

const hdfsRootOf = (location: string): string => /^(s?web)?hdfs:(\/\/[^/]*)?/i.exec(location)?.[0] ?? '';

/** A bare path is on the same HDFS as the metadata file that names it, if that is on one. */
export const besideMetadata = (metadataLocation: string, location: string): string =>
  location.startsWith('/') ? hdfsRootOf(metadataLocation) + location : location;

export function withBarePaths(storage: Storage, metadataLocation: string): Storage {
  if (!hdfsRootOf(metadataLocation)) return storage;
  const full = (location: string): string => besideMetadata(metadataLocation, location);
  return {
    read: (location, range) => storage.read(full(location), range),
    stream: (location, range) => storage.stream(full(location), range),
    size: (location) => storage.size(full(location)),
    write: (location, bytes) => storage.write(full(location), bytes),
    createIfAbsent: (location, bytes) => storage.createIfAbsent(full(location), bytes),
    upload: (location, file, signal) => storage.upload(full(location), file, signal),
    async *list(prefix) {
      const added = full(prefix).length - prefix.length;
      for await (const file of storage.list(full(prefix))) yield { ...file, location: file.location.slice(added) };
    },
    listFolders: (folder) => storage.listFolders(full(folder)),
    listUploads: (prefix) => storage.listUploads(full(prefix)),
    remove: (locations) => storage.remove(locations.map(full)),
    localPath: (location) => storage.localPath(full(location)),
  };
}
