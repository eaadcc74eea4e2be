import { Refusal, messageOf } from '../../base/errors.js';
import { waitingOnEach, whileWaiting } from '../../base/progress.js';
import { BrokenFile } from '../format/errors.js';
import type { Properties } from '../format/metadata.js';
import { hdfsStore } from './hdfs.js';
import { localStore } from './local.js';
import { schemeOf, type Storage, type Store } from './storage.js';
import type { Vendor } from './vended.js';

type Opener = (properties: Properties, vendor?: Vendor) => Store | Promise<Store>;

// The AWS SDK is slow to load, and a local table does not need it.
const openS3: Opener = async (properties, vendor) => (await import('./s3.js')).s3Store(properties, vendor);

const STORES = new Map<string, Opener>([
  ['file', localStore],
  ['s3', openS3],
  ['s3a', openS3],
  ['s3n', openS3],
  ['hdfs', hdfsStore],
  ['webhdfs', hdfsStore],
  ['swebhdfs', hdfsStore],
]);

export const isStorageScheme = (scheme: string): boolean => STORES.has(scheme);

/** Sends each location to the store for its scheme. It holds nothing that needs closing. */
export function openStorage(properties: Properties = {}, vendor?: Vendor): Storage {
  const opened = new Map<string, Store | Promise<Store>>();
  const storeOf = async (location: string): Promise<Store> => {
    const scheme = schemeOf(location);
    const open = STORES.get(scheme);
    if (!open)
      throw new Refusal(
        `${location} is on ${scheme}:// storage, which is not supported. Use file://, s3:// or hdfs://.`,
      );
    if (!opened.has(scheme)) opened.set(scheme, open(properties, vendor));
    return opened.get(scheme)!;
  };
  const withStore = async <Result>(location: string, call: (store: Store) => Promise<Result>): Promise<Result> =>
    whileWaiting(location, call(await storeOf(location)));
  const stream: Storage['stream'] = (location, range) => withStore(location, (store) => store.stream(location, range));

  return {
    stream,
    async read(location, range) {
      if (range?.length === 0) return Buffer.alloc(0);
      const arriving = (await stream(location, range)).toArray();
      const chunks = await whileWaiting(location, arriving).catch((error: unknown) => {
        throw new Error(`Cannot read ${location}: ${messageOf(error)}`);
      });
      const bytes = Buffer.concat(chunks as Buffer[]);
      if (range && bytes.length !== range.length)
        throw new BrokenFile(location, `is truncated: it ends before byte ${range.offset + range.length}`);
      return bytes;
    },
    size: (location) => withStore(location, (store) => store.size(location)),
    write: (location, bytes) => withStore(location, (store) => store.write(location, bytes)),
    createIfAbsent: (location, bytes) => withStore(location, (store) => store.createIfAbsent(location, bytes)),
    upload: (location, file, signal) => withStore(location, (store) => store.upload(location, file, signal)),
    async *list(prefix) {
      for await (const page of waitingOnEach(prefix, (await storeOf(prefix)).list(prefix))) yield* page;
    },
    listFolders: (folder) => withStore(folder, (store) => store.listFolders(folder)),
    async *listUploads(prefix) {
      const store = await storeOf(prefix);
      if (store.listUploads) yield* waitingOnEach(prefix, store.listUploads(prefix));
    },
    async remove(locations) {
      for (const scheme of new Set(locations.map(schemeOf))) {
        const alike = locations.filter((location) => schemeOf(location) === scheme);
        await withStore(alike[0]!, (store) => store.remove(alike));
      }
    },
    localPath: (location) => (schemeOf(location) === 'file' ? localStore().localPath(location) : undefined),
  };
}
