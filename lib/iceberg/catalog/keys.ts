// The keys that a catalog's configuration may have. No other is passed over in silence.
import { Refusal } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';
import { hdfsLogin } from '../storage/kerberos-settings.js';
import { encryptionOf } from '../storage/encryption-settings.js';
import { switchOf } from '../storage/switches.js';
import type { CatalogType } from './java-classes.js';
import { checkLoginKeys } from './rest-login.js';

export type Warn = (message: string) => void;

const COMMON_KEYS = [
  /^(uri|warehouse|type|catalog-impl|catalog-name)$/,
  /^(s3|client)\.(region|access-key-id|secret-access-key|session-token|profile-name|role-arn|role-session-name)$/,
  /^s3\.(endpoint|path-style-access|force-virtual-addressing|anonymous)$/,
  /^s3\.(sse\.(type|key|md5)|server-side-encryption|sse-kms-key-id)$/,
  /^hdfs\.(user|(.+\.)?url|cabundle|kerberos-authentication|kerberos_ticket)$/,
  /^kerberos\.(principal|keytab|ticket-cache)$/,
  // Which of PyIceberg's own classes reads its files.
  /^py-io-impl$/,
];

const OWN_KEYS: Record<CatalogType, readonly RegExp[]> = {
  hadoop: [],
  hive: [
    /^(ugi|hive\.timeout-ms|hive\.lock-lease-ms)$/,
    /^iceberg\.(engine\.hive\.lock-enabled|hive\.lock-timeout-ms|hive\.table-property-max-size)$/,
    /^hive\.(kerberos-(authentication|service-name)|metastore\.(sasl\.enabled|kerberos\.principal|use\.SSL)|cabundle)$/,
    /^hadoop\.rpc\.protection$/,
  ],
  jdbc: [/^(user|password)$/],
  rest: [
    /^(token|credential|oauth2-server-uri|scope|audience|resource|header\..+)$/,
    /^(prefix|namespace-separator|rest-page-size|rest\.timeout-ms|scan-planning-mode)$/,
    /^(rest\.)?auth\.(type|basic\.(username|password))$/,
    /^auth\.oauth2\.(client_id|client_secret|token_url|scope|refresh_margin|expires_in)$/,
    /^rest\.(sigv4-enabled|signing-(name|region)|auth\.sigv4\.delegate-auth-type)$/,
    /^rest\.(access-key-id|secret-access-key|session-token)$/,
    /^client\.refresh-credentials-(enabled|endpoint)$/,
  ],
};

/** Switches for what we cannot do. Turned off, they ask for nothing. */
const SWITCHES = /^(s3\.remote-signing-enabled|rest\.sigv4-enabled|hive\.kerberos-authentication)$/;

/** Words of a key that says who we are, whom we trust, or how data is protected. */
const SECURITY_WORDS = [
  ...['auth', 'user', 'ugi', 'passw', 'passfile', 'secret', 'token', 'credential', 'key', 'anonymous', 'role'],
  ...['profile', 'sigv4', 'sign', 'grant', 'kerberos', 'krb', 'principal', 'sasl', 'gss', 'jaas', 'ssl', 'tls'],
  ...[
    'cert',
    'cabundle',
    'protection',
    'trust',
    'channel.?binding',
    'proxy',
    'encrypt',
    '\\bsse\\b',
    'kms',
    '\\bacl\\b',
    '^(s3|client)$',
  ],
];
const SECURITY_KEY = new RegExp(SECURITY_WORDS.join('|'), 'i');

/** For stores that are refused anyway when a file is on one. */
const OTHER_STORES = /^(adls|gcs|hf)\./;

/** `place` completes "the key ... of". Values are never shown. */
export function reportUnknownKeys(keys: readonly string[], place: string, warn: Warn): void {
  const vital = keys.filter((key) => SECURITY_KEY.test(key) && !OTHER_STORES.test(key));
  if (vital.length > 0)
    throw new Refusal(
      `ggflow does not support ${vital.join(', ')} in ${place}, and will not go on with another identity or ` +
        'less protection than was asked for. Correct or remove it.',
    );
  if (keys.length > 0) warn(`ggflow does not know ${keys.join(', ')} in ${place}, so it has no effect.`);
}

function checkAwsKeys(label: string, properties: Properties): void {
  for (const prefix of ['s3', 'rest', 'client']) {
    const pair = [`${prefix}.access-key-id`, `${prefix}.secret-access-key`];
    const given = [...pair, `${prefix}.session-token`].find((key) => key in properties);
    const missing = pair.find((key) => !properties[key]);
    if (given && missing)
      throw new Refusal(
        `The catalog ${label} has no value for ${missing}. Give both keys, or neither to use this machine's own identity.`,
      );
  }
  const blank = Object.keys(properties).find((key) => /\.(role-arn|profile-name)$/.test(key) && !properties[key]);
  if (blank) throw new Refusal(`The catalog ${label} has no value for ${blank}. Give it one, or remove it.`);
  const named = ['s3.access-key-id', 's3.profile-name', 's3.role-arn'].find((key) => key in properties);
  if (switchOf(properties, 's3.anonymous') && named)
    throw new Refusal(`The catalog ${label} has both s3.anonymous and ${named}. Remove one of them.`);
  encryptionOf(properties);
}

/** Without `type`, the catalog only lends its storage settings, and may be of any kind. */
export function checkKeys(label: string, properties: Properties, type: CatalogType | undefined, warn: Warn): void {
  const known = [...COMMON_KEYS, ...(type ? OWN_KEYS[type] : Object.values(OWN_KEYS).flat())];
  const isOff = (key: string): boolean => SWITCHES.test(key) && properties[key]!.toLowerCase() === 'false';
  const unknown = Object.keys(properties).filter((key) => !isOff(key) && !known.some((each) => each.test(key)));
  reportUnknownKeys(unknown, `the catalog ${label}`, warn);
  checkAwsKeys(label, properties);
  hdfsLogin(properties);
  if (type === 'rest') checkLoginKeys(label, properties);
}
