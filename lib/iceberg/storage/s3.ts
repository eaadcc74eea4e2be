import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { paginateListObjectsV2, type ListObjectsV2CommandOutput } from '@aws-sdk/client-s3';
import { Upload } from '@aws-sdk/lib-storage';
import pMap from 'p-map';
import { Refusal, messageOf } from '../../base/errors.js';
import { doublingPauses, retry, type RetryPolicy } from '../../base/retry.js';
import { withoutSecrets } from '../../base/secrets.js';
import { MissingFile } from '../format/errors.js';
import type { Properties } from '../format/metadata.js';
import { secretsOf } from './aws-identity.js';
import { MAX_ATTEMPTS, isDenial, s3Access, statusOf, type S3Access } from './s3-access.js';
import type { Store } from './storage.js';
import type { Vendor } from './vended.js';

const PART_BYTES = 8 * 2 ** 20;
const MAX_PARTS = 10_000;
/** 409 is AWS's answer while another write of the key is under way. The SDK does not repeat it. */
const WHILE_KEY_IS_BUSY: RetryPolicy = {
  pausesMs: doublingPauses(MAX_ATTEMPTS - 1, 100),
  isTransient: (error) => statusOf(error) === 409,
};

interface S3Object {
  readonly Bucket: string;
  readonly Key: string;
}

function objectOf(location: string): S3Object {
  const match = /^\w+:\/\/([^/]+)\/?(.*)$/s.exec(location);
  if (!match) throw new Refusal(`${location} names no bucket. Write it as s3://bucket/path.`);
  return { Bucket: match[1]!, Key: match[2]! };
}

function failure(verb: string, location: string, error: unknown, access?: S3Access): Error {
  const { name } = error as Error;
  const problem = `Cannot ${verb} ${location}`;
  if (error instanceof MissingFile) return error;
  if (name === 'NoSuchBucket') return new Refusal(`${problem}: there is no such bucket. Create it, or check the name.`);
  if (access && isDenial(error))
    return new Error(`${problem}: access is denied (${name}) to ${access.describe()}. Check the S3 credentials.`);
  const cause = withoutSecrets(messageOf(error), [...secretsOf(access?.used()), access?.onRead.SSECustomerKey]);
  return error instanceof Refusal ? new Refusal(`${problem}: ${cause}`) : new Error(`${problem}: ${cause}`);
}

export function s3Store(properties: Properties, vendor?: Vendor): Store {
  const accessTo = s3Access(properties, vendor);

  async function at<Result>(
    verb: string,
    location: string,
    work: (access: S3Access, object: S3Object) => Promise<Result>,
  ): Promise<Result> {
    const object = objectOf(location);
    let access: S3Access | undefined;
    try {
      access = await accessTo(location);
      return await work(access, object);
    } catch (error) {
      throw failure(verb, location, error, access);
    }
  }

  const unlessAbsent = (error: unknown): undefined => {
    if (statusOf(error) !== 404) throw error;
  };

  const stream: Store['stream'] = (location, range) =>
    at('read', location, async ({ client, onRead }, object) => {
      const Range = range && `bytes=${range.offset}-${range.offset + range.length - 1}`;
      try {
        return (await client.getObject({ ...object, ...onRead, Range })).Body as Readable;
      } catch (error) {
        if (statusOf(error) === 416) return Readable.from([]);
        throw (error as Error).name === 'NoSuchKey' ? new MissingFile(location) : error;
      }
    });

  async function* pagesOf(prefix: string, Delimiter?: string): AsyncGenerator<ListObjectsV2CommandOutput> {
    const { Bucket, Key: Prefix } = objectOf(prefix);
    let access: S3Access | undefined;
    try {
      access = await accessTo(prefix);
      yield* paginateListObjectsV2({ client: access.client }, { Bucket, Prefix, Delimiter });
    } catch (error) {
      throw failure('list', prefix, error, access);
    }
  }

  async function upload(location: string, localFile: string, signal?: AbortSignal): Promise<void> {
    const partSize = Math.max(PART_BYTES, Math.ceil((await stat(localFile)).size / MAX_PARTS));
    await at('write', location, async ({ client, onWrite }, object) => {
      signal?.throwIfAborted();
      const Body = createReadStream(localFile);
      const parts = new Upload({ client, params: { ...object, ...onWrite, Body }, partSize, queueSize: 3 });
      const abort = (): void => void parts.abort();
      signal?.addEventListener('abort', abort);
      try {
        await parts.done();
      } finally {
        signal?.removeEventListener('abort', abort);
        Body.destroy();
      }
    });
  }

  return {
    stream,
    size: (location) =>
      at('read', location, async ({ client, onRead }, object) => {
        const head = await client.headObject({ ...object, ...onRead }).catch(unlessAbsent);
        return head?.ContentLength;
      }),
    async write(location, Body) {
      await at('write', location, ({ client, onWrite }, object) => client.putObject({ ...object, ...onWrite, Body }));
    },
    async createIfAbsent(location, Body) {
      const isCreated = await at('write', location, async ({ client, onWrite }, object) => {
        try {
          await retry(WHILE_KEY_IS_BUSY, () => client.putObject({ ...object, ...onWrite, Body, IfNoneMatch: '*' }));
          return true;
        } catch (error) {
          if (statusOf(error) === 412) return false;
          throw error;
        }
      });
      // The SDK resends a request whose reply was lost, and so can lose the race to itself.
      return isCreated || Body.equals(await buffer(await stream(location)));
    },
    upload: (location, localFile, signal) =>
      upload(location, localFile, signal).catch((error: unknown) => {
        signal?.throwIfAborted();
        throw error;
      }),
    async *list(prefix) {
      const root = `${prefix.slice(0, prefix.indexOf(':'))}://${objectOf(prefix).Bucket}/`;
      for await (const page of pagesOf(prefix)) {
        yield (page.Contents ?? []).map(({ Key, Size, LastModified }) => ({
          location: root + Key!,
          size: Size!,
          modifiedMs: LastModified!.getTime(),
        }));
      }
    },
    async listFolders(folder) {
      const { Key: start } = objectOf(folder);
      const names: string[] = [];
      for await (const page of pagesOf(folder, '/'))
        names.push(...(page.CommonPrefixes ?? []).map((below) => below.Prefix!.slice(start.length, -1)));
      return names;
    },
    async *listUploads(prefix) {
      const { Bucket, Key: start } = objectOf(prefix);
      let after = {};
      for (;;) {
        // The whole bucket's, since MinIO takes a prefix for a whole key.
        const page = await at('list uploads in', prefix, ({ client }) =>
          client.listMultipartUploads({ Bucket, ...after }),
        );
        for (const { Key, UploadId, Initiated } of page.Uploads ?? []) {
          if (!Key!.startsWith(start)) continue;
          const location = prefix + Key!.slice(start.length);
          const abort = (): Promise<void> =>
            at('abort the upload of', location, async ({ client }) => {
              await client.abortMultipartUpload({ Bucket, Key, UploadId }).catch(unlessAbsent);
            });
          yield { location, begunMs: Initiated!.getTime(), abort };
        }
        if (!page.IsTruncated) return;
        after = { KeyMarker: page.NextKeyMarker, UploadIdMarker: page.NextUploadIdMarker };
      }
    },
    async remove(locations) {
      // One request a file: the batch call needs a checksum on which servers disagree.
      const removeOne = (location: string) =>
        at('delete', location, ({ client }, object) => client.deleteObject(object));
      await pMap(locations, removeOne, { concurrency: 16 });
    },
    localPath: () => undefined,
  };
}
