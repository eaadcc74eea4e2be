// Server-side encryption, under Java's keys or PyIceberg's.
import { Refusal } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';

type Algorithm = 'AES256' | 'aws:kms' | 'aws:kms:dsse';

/** Parameters of S3's requests. */
export interface Encryption {
  readonly onWrite: { ServerSideEncryption?: Algorithm; SSEKMSKeyId?: string } & Encryption['onRead'];
  readonly onRead: { SSECustomerAlgorithm?: 'AES256'; SSECustomerKey?: string };
}

const JAVA_TYPES = new Map<string, Algorithm>([
  ['s3', 'AES256'],
  ['kms', 'aws:kms'],
  ['dsse-kms', 'aws:kms:dsse'],
]);

function algorithmOf(type: string | undefined, named: string | undefined): Algorithm | undefined {
  const known = [...JAVA_TYPES.values()].find((algorithm) => algorithm === named);
  if (named && !known) throw new Refusal('s3.server-side-encryption must be AES256, aws:kms or aws:kms:dsse.');
  if (!type) return known;
  if (!JAVA_TYPES.has(type) && type !== 'none' && type !== 'custom')
    throw new Refusal('s3.sse.type must be none, s3, kms, dsse-kms or custom.');
  if (known && known !== JAVA_TYPES.get(type))
    throw new Refusal('s3.sse.type and s3.server-side-encryption disagree. Remove one of them.');
  return JAVA_TYPES.get(type);
}

export function encryptionOf(properties: Properties): Encryption {
  const type = properties['s3.sse.type']?.toLowerCase();
  const algorithm = algorithmOf(type, properties['s3.server-side-encryption']);
  const key = properties['s3.sse.key'] || properties['s3.sse-kms-key-id'] || undefined;
  if (type === 'custom') {
    if (!/^[A-Za-z\d+/]{43}=$/.test(key ?? ''))
      throw new Refusal('With s3.sse.type custom, s3.sse.key must be a key of 256 bits, in base64.');
    const onRead = { SSECustomerAlgorithm: 'AES256', SSECustomerKey: key } as const;
    return { onRead, onWrite: onRead };
  }
  if (key && !algorithm?.startsWith('aws:kms'))
    throw new Refusal('A key for S3 encryption is given, but no type that uses one. Set s3.sse.type to kms or custom.');
  return { onRead: {}, onWrite: { ServerSideEncryption: algorithm, SSEKMSKeyId: key } };
}
