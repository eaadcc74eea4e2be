// How a REST catalog's keys say that we sign in: PyIceberg's `auth` block, Java's `rest.auth.*`, or their older keys.
import { Refusal } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';
import { switchOf } from '../storage/switches.js';

export interface OAuthClient {
  readonly kind: 'oauth2';
  readonly id?: string;
  readonly secret: string;
  /** Default: the catalog's own. */
  readonly tokenUrl?: string;
  /** The `auth` block sends the id and secret in a header, and `credential` in the form. */
  readonly isInHeader: boolean;
  readonly form: Readonly<Record<string, string>>;
  /** Used until it is turned down. */
  readonly firstToken?: string;
  /** For a server that does not say. */
  readonly lifetimeSeconds?: number;
  readonly marginSeconds?: number;
}

export type Login =
  | { readonly kind: 'none' }
  | { readonly kind: 'token'; readonly token: string }
  | { readonly kind: 'basic'; readonly username: string; readonly password: string }
  | OAuthClient;

const OLDER_KEYS = /^(token|credential)$/;
/** The keys that each type reads. */
const KEYS_OF_TYPE = new Map([
  ['auth.type noop', /^$/],
  ['auth.type basic', /^auth\.basic\./],
  ['auth.type oauth2', /^auth\.oauth2\./],
  ['rest.auth.type none', /^$/],
  ['rest.auth.type basic', /^rest\.auth\.basic\./],
  ['rest.auth.type oauth2', OLDER_KEYS],
]);
const LOGIN_KEYS = /^(token|credential|(rest\.)?auth\.(basic|oauth2)\..*)$/;
const SIGNING_KEYS = /^rest\.(signing-.*|access-key-id|secret-access-key|session-token|auth\.sigv4\..*)$/;

export const isSigned = (properties: Properties): boolean =>
  properties['rest.auth.type']?.toLowerCase() === 'sigv4' || (switchOf(properties, 'rest.sigv4-enabled') ?? false);

function typeOf(properties: Properties): string {
  if (properties['auth.type']) return `auth.type ${properties['auth.type'].toLowerCase()}`;
  const java = properties['rest.auth.type']?.toLowerCase();
  const beside = properties['rest.auth.sigv4.delegate-auth-type']?.toLowerCase();
  return `rest.auth.type ${(java === 'sigv4' ? beside : (java ?? beside)) ?? 'oauth2'}`;
}

const present = (entries: Record<string, string | undefined>): Record<string, string> =>
  Object.fromEntries(Object.entries(entries).filter((entry): entry is [string, string] => Boolean(entry[1])));

function olderLogin(properties: Properties): Login {
  const { credential, scope = 'catalog', audience, resource } = properties;
  const token = properties.token?.trim();
  if (!credential) return token ? { kind: 'token', token } : { kind: 'none' };
  const colon = credential.indexOf(':');
  return {
    kind: 'oauth2',
    id: colon < 0 ? undefined : credential.slice(0, colon),
    secret: credential.slice(colon + 1),
    tokenUrl: properties['oauth2-server-uri'],
    isInHeader: false,
    form: present({ scope, audience, resource }),
    firstToken: token || undefined,
  };
}

export function loginOf(label: string, properties: Properties): Login {
  const type = typeOf(properties);
  function required(key: string): string {
    if (properties[key]) return properties[key];
    throw new Refusal(`The catalog ${label} has ${type}, but no value for ${key}. Give it one.`);
  }
  function seconds(key: string): number | undefined {
    if (properties[key] === undefined) return undefined;
    if (/^\d+$/.test(properties[key])) return Number(properties[key]);
    throw new Refusal(`The catalog ${label} needs a whole number of seconds for ${key}.`);
  }
  const basic = (prefix: string): Login => ({
    kind: 'basic',
    username: required(`${prefix}.username`),
    password: required(`${prefix}.password`),
  });
  switch (type) {
    case 'auth.type noop':
    case 'rest.auth.type none':
      return { kind: 'none' };
    case 'auth.type basic':
      return basic('auth.basic');
    case 'rest.auth.type basic':
      return basic('rest.auth.basic');
    case 'rest.auth.type oauth2':
      return olderLogin(properties);
    case 'auth.type oauth2':
      return {
        kind: 'oauth2',
        id: required('auth.oauth2.client_id'),
        secret: required('auth.oauth2.client_secret'),
        tokenUrl: required('auth.oauth2.token_url'),
        isInHeader: true,
        form: present({ scope: properties['auth.oauth2.scope'] }),
        lifetimeSeconds: seconds('auth.oauth2.expires_in'),
        marginSeconds: seconds('auth.oauth2.refresh_margin'),
      };
    default:
      throw new Refusal(
        `The catalog ${label} has ${type}, which is not supported. Use oauth2 or basic, or set rest.sigv4-enabled.`,
      );
  }
}

/** Refuses keys that name an identity which would not be used. */
export function checkLoginKeys(label: string, properties: Properties): void {
  loginOf(label, properties);
  const keys = Object.keys(properties);
  const type = typeOf(properties);
  const unread = keys.filter((key) => LOGIN_KEYS.test(key) && !KEYS_OF_TYPE.get(type)!.test(key));
  if (unread.length > 0)
    throw new Refusal(
      `The catalog ${label} would not sign in with ${unread.join(', ')}. Set the auth.type that uses it, or remove it.`,
    );
  const signing = keys.filter((key) => SIGNING_KEYS.test(key));
  if (signing.length > 0 && !isSigned(properties) && properties['rest.sigv4-enabled'] === undefined)
    throw new Refusal(
      `The catalog ${label} has ${signing.join(', ')}, but does not sign. Set rest.sigv4-enabled: true.`,
    );
}
