import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { S3, paginateListObjectsV2, type S3ClientConfig } from '@aws-sdk/client-s3';
import { Upload } from '@aws-sdk/lib-storage';
import pMap from 'p-map';
import { Refusal, messageOf } from '../../base/errors.js';
import { doublingPauses, retry, type RetryPolicy } from '../../base/retry.js';
import { MissingFile } from '../format/errors.js';
import type { Properties } from '../format/metadata.js';
import type { Store } from './storage.js';

const PART_BYTES = 8 * 2 ** 20;
const MAX_PARTS = 10_000;
const MAX_ATTEMPTS = 5;
/** 409 is AWS's answer while another write of the key is under way. The SDK does not repeat it. */
const WHILE_KEY_IS_BUSY: RetryPolicy = {
  pausesMs: doublingPauses(MAX_ATTEMPTS - 1, 100),
  isTransient: (error) => statusOf(error) === 409,
};

function objectOf(location: string): { Bucket: string; Key: string } {
  const match = /^\w+:\/\/([^/]+)\/?(.*)$/s.exec(location);
  if (!match) throw new Refusal(`${location} names no bucket. Write it as s3://bucket/path.`);
  return { Bucket: match[1]!, Key: match[2]! };
}

const statusOf = (error: unknown): number | undefined =>
  (error as { $metadata?: { httpStatusCode?: number } }).$metadata?.httpStatusCode;

/** Iceberg's own property names. What they leave unset comes from the `AWS_*` variables and profiles. */
function clientConfig(properties: Properties): S3ClientConfig {
  const { env } = process;
  const endpoint = properties['s3.endpoint'] ?? (env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined);
  const accessKeyId = properties['s3.access-key-id'];
  const secretAccessKey = properties['s3.secret-access-key'];
  const sessionToken = properties['s3.session-token'];
  const region = properties['s3.region'] ?? properties['client.region'] ?? (env.AWS_REGION || env.AWS_DEFAULT_REGION);
  return {
    endpoint,
    region: region || (env.AWS_PROFILE ? undefined : 'us-east-1'),
    followRegionRedirects: true,
    forcePathStyle: (properties['s3.path-style-access'] ?? String(Boolean(endpoint))).toLowerCase() === 'true',
    credentials: accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey, sessionToken } : undefined,
    // Many S3-compatible servers reject the trailing checksums that the SDK would add.
    ...(endpoint && { requestChecksumCalculation: 'WHEN_REQUIRED', responseChecksumValidation: 'WHEN_REQUIRED' }),
    maxAttempts: MAX_ATTEMPTS,
    requestHandler: { connectionTimeout: 20_000, socketTimeout: 120_000 },
  };
}

const clients = new Map<string, S3>();

/** Tables are loaded afresh for every step, and should share connections and credentials. */
function clientFor(properties: Properties): S3 {
  const config = clientConfig(properties);
  const key = JSON.stringify(config);
  if (!clients.has(key)) {
    if (clients.size >= 16) clients.delete(clients.keys().next().value!);
    // The SDK's notice about future Node versions would land in every command's output.
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
    clients.set(key, new S3(config));
  }
  return clients.get(key)!;
}

function failure(verb: string, location: string, error: unknown): Error {
  const { name } = error as Error;
  const problem = `Cannot ${verb} ${location}`;
  if (name === 'NoSuchBucket') return new Refusal(`${problem}: there is no such bucket. Create it, or check the name.`);
  if (name === 'CredentialsProviderError')
    return new Refusal(`${problem}: no S3 credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.`);
  if (statusOf(error) === 403) return new Error(`${problem}: access is denied (${name}). Check the S3 credentials.`);
  return new Error(`${problem}: ${messageOf(error)}`);
}

export function s3Store(properties: Properties): Store {
  const client = clientFor(properties);
  const failing = (verb: string, location: string) => (error: unknown) => {
    throw failure(verb, location, error);
  };

  const stream: Store['stream'] = async (location, range) => {
    const Range = range && `bytes=${range.offset}-${range.offset + range.length - 1}`;
    const object = objectOf(location);
    try {
      return (await client.getObject({ ...object, Range })).Body as Readable;
    } catch (error) {
      if (statusOf(error) === 416) return Readable.from([]);
      throw (error as Error).name === 'NoSuchKey' ? new MissingFile(location) : failure('read', location, error);
    }
  };

  return {
    stream,
    size: (location) =>
      client.headObject(objectOf(location)).then(
        (head) => head.ContentLength,
        (error: unknown) => (statusOf(error) === 404 ? undefined : failing('read', location)(error)),
      ),
    async write(location, Body) {
      await client.putObject({ ...objectOf(location), Body }).catch(failing('write', location));
    },
    async createIfAbsent(location, Body) {
      try {
        await retry(WHILE_KEY_IS_BUSY, () => client.putObject({ ...objectOf(location), Body, IfNoneMatch: '*' }));
        return true;
      } catch (error) {
        // The SDK resends a request whose reply was lost, and so can lose the race to itself.
        if (statusOf(error) === 412) return Body.equals(await buffer(await stream(location)));
        throw failure('write', location, error);
      }
    },
    async upload(location, localFile, signal) {
      signal?.throwIfAborted();
      const partSize = Math.max(PART_BYTES, Math.ceil((await stat(localFile)).size / MAX_PARTS));
      const Body = createReadStream(localFile);
      const upload = new Upload({ client, params: { ...objectOf(location), Body }, partSize, queueSize: 3 });
      const abort = (): void => void upload.abort();
      signal?.addEventListener('abort', abort);
      try {
        await upload.done();
      } catch (error) {
        signal?.throwIfAborted();
        throw failure('write', location, error);
      } finally {
        signal?.removeEventListener('abort', abort);
        Body.destroy();
      }
    },
    async *list(prefix) {
      const { Bucket, Key: Prefix } = objectOf(prefix);
      const root = `${prefix.slice(0, prefix.indexOf(':'))}://${Bucket}/`;
      try {
        for await (const page of paginateListObjectsV2({ client }, { Bucket, Prefix })) {
          yield (page.Contents ?? []).map(({ Key, Size, LastModified }) => ({
            location: root + Key!,
            size: Size!,
            modifiedMs: LastModified!.getTime(),
          }));
        }
      } catch (error) {
        throw failure('list', prefix, error);
      }
    },
    async listFolders(folder) {
      const { Bucket, Key: Prefix } = objectOf(folder);
      const names: string[] = [];
      try {
        for await (const page of paginateListObjectsV2({ client }, { Bucket, Prefix, Delimiter: '/' }))
          names.push(...(page.CommonPrefixes ?? []).map((below) => below.Prefix!.slice(Prefix.length, -1)));
      } catch (error) {
        throw failure('list', folder, error);
      }
      return names;
    },
    async *listUploads(prefix) {
      const { Bucket, Key: start } = objectOf(prefix);
      let after = {};
      for (;;) {
        // The whole bucket's, since MinIO takes a prefix for a whole key.
        const page = await client.listMultipartUploads({ Bucket, ...after }).catch(failing('list uploads in', prefix));
        for (const { Key, UploadId, Initiated } of page.Uploads ?? []) {
          if (!Key!.startsWith(start)) continue;
          const location = prefix + Key!.slice(start.length);
          const abort = (): Promise<void> =>
            client.abortMultipartUpload({ Bucket, Key, UploadId }).then(
              () => undefined,
              (error: unknown) =>
                statusOf(error) === 404 ? undefined : failing('abort the upload of', location)(error),
            );
          yield { location, begunMs: Initiated!.getTime(), abort };
        }
        if (!page.IsTruncated) return;
        after = { KeyMarker: page.NextKeyMarker, UploadIdMarker: page.NextUploadIdMarker };
      }
    },
    async remove(locations) {
      // One request a file: the batch call needs a checksum on which servers disagree.
      const removeOne = (location: string) =>
        client.deleteObject(objectOf(location)).catch(failing('delete', location));
      await pMap(locations, removeOne, { concurrency: 16 });
    },
    localPath: () => undefined,
  };
}
