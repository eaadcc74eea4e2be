import { randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { open, readFile, rm, symlink, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import pMap from 'p-map';
import { messageOf } from '../../base/errors.js';
import { whileWaiting } from '../../base/progress.js';
import { retry, type RetryPolicy } from '../../base/retry.js';
import { MissingFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import type { ByteRange, Storage } from '../storage/storage.js';

/** A file where DuckDB can open it. A large remote one starts out as a hole of the right size. */
export interface LocalCopy {
  readonly path: string;
  readonly size: number;
  /** Makes sure of these bytes, which must be in rising order. */
  fetch(ranges: readonly ByteRange[]): Promise<void>;
  /** Of bytes that were fetched. Throws if the file ends before the range does. */
  read(range: ByteRange): Promise<Buffer>;
  remove(): Promise<void>;
}

/** Fetching this much takes about as long as one more request. */
const WORTH_A_REQUEST = 2 ** 20;
const REQUEST_BYTES = 16 * 2 ** 20;

class BrokenOff extends Error {}

/** The store's client retries a request, but not a reply that breaks off. */
const WHILE_BROKEN_OFF: RetryPolicy = { pausesMs: [0, 0], isTransient: (error) => error instanceof BrokenOff };

function requestsFor(ranges: readonly ByteRange[]): ByteRange[] {
  const joined: { offset: number; end: number }[] = [];
  for (const { offset, length } of ranges.filter((range) => range.length > 0)) {
    const last = joined.at(-1);
    if (last && offset - last.end < WORTH_A_REQUEST / 4) last.end = Math.max(last.end, offset + length);
    else joined.push({ offset, end: offset + length });
  }
  return joined.flatMap(({ offset: start, end }) =>
    Array.from({ length: Math.ceil((end - start) / REQUEST_BYTES) }, (_, at) => {
      const offset = start + at * REQUEST_BYTES;
      return { offset, length: Math.min(REQUEST_BYTES, end - offset) };
    }),
  );
}

async function readRange(path: string, offset: number, length: number): Promise<Buffer> {
  const file = await open(path);
  const { buffer, bytesRead } = await file
    .read(Buffer.allocUnsafe(length), 0, length, offset)
    .finally(() => file.close());
  return buffer.subarray(0, bytesRead);
}

export async function localCopy(
  scratch: string,
  storage: Storage,
  file: DataFile,
  signal?: AbortSignal,
): Promise<LocalCopy> {
  const { path: location, sizeInBytes } = file;
  const path = join(scratch, randomUUID());
  const copyOf = (size: number, held?: Buffer): LocalCopy => ({
    path,
    size,
    fetch: () => Promise.resolve(),
    async read({ offset, length }) {
      const isWithin = offset >= 0 && length >= 0 && offset + length <= size;
      const bytes = isWithin && (held?.subarray(offset, offset + length) ?? (await readRange(path, offset, length)));
      if (!bytes || bytes.length < length) throw new Error('it is truncated');
      return bytes;
    },
    remove: () => rm(path, { force: true }),
  });
  const inPlace = storage.localPath(location);
  if (!inPlace && sizeInBytes <= WORTH_A_REQUEST) {
    const bytes = await storage.read(location);
    await writeFile(path, bytes);
    return copyOf(bytes.length, bytes);
  }
  const size = await storage.size(location);
  if (size === undefined) throw new MissingFile(inPlace ?? location);
  if (inPlace) {
    // DuckDB would take brackets and stars in the real name for a pattern.
    await symlink(inPlace, path);
    return copyOf(size, size <= WORTH_A_REQUEST / 4 ? await readFile(path) : undefined);
  }
  await writeFile(path, '');
  await truncate(path, size);
  async function download({ offset, length }: ByteRange): Promise<void> {
    const body = await storage.stream(location, { offset, length });
    const sink = createWriteStream(path, { flags: 'r+', start: offset });
    const problem = await whileWaiting(`a part of ${location}`, pipeline(body, sink, { signal })).then(
      () => sink.bytesWritten !== length && `${sink.bytesWritten} of ${length} bytes arrived`,
      messageOf,
    );
    signal?.throwIfAborted();
    if (problem) throw new BrokenOff(`Cannot fetch ${location}: ${problem}.`);
  }
  async function fetch(ranges: readonly ByteRange[]): Promise<void> {
    await pMap(requestsFor(ranges), (range) => retry(WHILE_BROKEN_OFF, () => download(range)), { concurrency: 4 });
  }
  return { ...copyOf(size), fetch };
}
