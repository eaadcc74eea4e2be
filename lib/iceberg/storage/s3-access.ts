// The S3 client for a location, and whose credentials it signs with.
import { Agent as HttpAgent } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import { S3, type S3ClientConfig } from '@aws-sdk/client-s3';
import type { Properties } from '../format/metadata.js';
import {
  AWS_TIMEOUTS,
  awsIdentity,
  credentialsOf,
  describeAws,
  keysUnder,
  regionOf,
  type AwsKeys,
} from './aws-identity.js';
import { encryptionOf, type Encryption } from './encryption-settings.js';
import { switchOf } from './switches.js';
import type { Grant, Vendor } from './vended.js';

interface Caller {
  readonly client: S3;
  /** What it last signed with. */
  used(): AwsKeys | undefined;
  /** Completes "access is denied to ...". */
  describe(): string;
}

export type S3Access = Caller & Encryption;

export const MAX_ATTEMPTS = 5;

/** Tables are loaded afresh for every step, and all their clients share connections. */
const CONNECTIONS = {
  ...AWS_TIMEOUTS,
  httpAgent: new HttpAgent({ keepAlive: true, maxSockets: 50 }),
  httpsAgent: new HttpsAgent({ keepAlive: true, maxSockets: 50 }),
};

export const statusOf = (error: unknown): number | undefined =>
  (error as { $metadata?: { httpStatusCode?: number } }).$metadata?.httpStatusCode;

/** S3 answers 400 to a token that has expired. To a HEAD it gives no reason, which the SDK calls unknown. */
export const isDenial = (error: unknown): boolean =>
  statusOf(error) === 401 ||
  statusOf(error) === 403 ||
  (statusOf(error) === 400 && /token|unknown|^400$/i.test((error as Error).name));

interface Address {
  readonly endpoint: string | undefined;
  readonly region: string;
  readonly forcePathStyle: boolean;
}

/** Iceberg's own property names. What they leave unset comes from the `AWS_*` variables and profiles. */
async function addressOf(properties: Properties): Promise<Address> {
  const { env } = process;
  const endpoint = properties['s3.endpoint'] ?? (env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined);
  const region = await regionOf(awsIdentity(properties, 's3'), properties['s3.region'] ?? properties['client.region']);
  const isVirtual = switchOf(properties, 's3.force-virtual-addressing') ?? false;
  const pathStyle = properties['s3.path-style-access'] ?? String(Boolean(endpoint) && !isVirtual);
  return { endpoint, region: region ?? 'us-east-1', forcePathStyle: pathStyle.toLowerCase() === 'true' };
}

const newClient = (address: Address, signing: Pick<S3ClientConfig, 'credentials' | 'signer'>): S3 =>
  new S3({
    ...address,
    ...signing,
    followRegionRedirects: true,
    // Many S3-compatible servers reject the trailing checksums that the SDK would add.
    ...(address.endpoint && {
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
    }),
    maxAttempts: MAX_ATTEMPTS,
    requestHandler: CONNECTIONS,
  });

const anonymousCaller = (address: Address): Caller => ({
  client: newClient(address, {
    credentials: { accessKeyId: '', secretAccessKey: '' },
    signer: { sign: (request) => Promise.resolve(request) },
  }),
  used: () => undefined,
  describe: () => 'an anonymous user, as s3.anonymous asks',
});

async function configuredCaller(address: Address, properties: Properties): Promise<Caller> {
  if (switchOf(properties, 's3.anonymous')) return anonymousCaller(address);
  const identity = awsIdentity(properties, 's3');
  const provider = await credentialsOf(identity, address.region);
  let used: AwsKeys | undefined;
  async function noting(options?: object): Promise<AwsKeys> {
    used = await provider(options);
    return used;
  }
  const client = newClient(address, { credentials: Object.assign(noting, provider) });
  return { client, used: () => used, describe: () => describeAws(identity, used) };
}

/** For one operation, which may outlast its grant: each part of an upload and each page of a listing is signed anew. */
function vendedCaller(address: Address, vendor: Vendor, location: string, first: Grant): Caller {
  let grant = first;
  const used = (): AwsKeys => keysUnder(grant.properties, 's3')!;
  async function credentials(): Promise<AwsKeys & { expiration: Date }> {
    const current = await vendor.grantFor(location);
    if (current && keysUnder(current.properties, 's3')) grant = current;
    // The SDK would otherwise keep them, and not ask again.
    return { ...used(), expiration: new Date() };
  }
  const client = newClient(address, { credentials });
  // A request that was denied has had no effect, and its body is a buffer, so it can be sent again.
  client.middlewareStack.add(
    (next) => async (request) => {
      const sentWith = (await vendor.grantFor(location)) ?? grant;
      try {
        return await next(request);
      } catch (error) {
        if (!isDenial(error)) throw error;
      }
      await vendor.replace(sentWith);
      return next(request);
    },
    { step: 'initialize', priority: 'high' },
  );
  return { client, used, describe: () => `the access key ${used().accessKeyId}, vended by ${vendor.label}` };
}

export function s3Access(properties: Properties, vendor?: Vendor): (location: string) => Promise<S3Access> {
  async function accessWith(settings: Properties): Promise<S3Access> {
    return { ...(await configuredCaller(await addressOf(settings), settings)), ...encryptionOf(settings) };
  }
  let unvended: Promise<S3Access> | undefined;
  return async (location) => {
    const grant = await vendor?.grantFor(location);
    if (!vendor || !grant) {
      unvended ??= accessWith(properties);
      return unvended;
    }
    const settings = { ...properties, ...grant.properties };
    if (!keysUnder(grant.properties, 's3')) return accessWith(settings);
    return { ...vendedCaller(await addressOf(settings), vendor, location, grant), ...encryptionOf(settings) };
  };
}
