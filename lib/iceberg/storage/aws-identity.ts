// Who we are to AWS, or to a server that signs as AWS does. The SDK's providers are loaded only if they are needed.
import { Refusal, messageOf } from '../../base/errors.js';
import { withoutSecrets } from '../../base/secrets.js';
import type { Properties } from '../format/metadata.js';

export interface AwsKeys {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly sessionToken?: string;
}

/** With neither keys nor a profile, it starts from the SDK's chain: variables, profiles, the machine's role. */
export interface AwsIdentity {
  readonly keys?: AwsKeys;
  readonly profile?: string;
  readonly role?: { readonly arn: string; readonly sessionName: string };
}

// The SDK's notice about future Node versions would land in every command's output.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

export const AWS_TIMEOUTS = { connectionTimeout: 20_000, socketTimeout: 120_000 };

/** The three belong together, so none is taken from another prefix. */
export function keysUnder(properties: Properties, prefix: 's3' | 'rest' | 'client'): AwsKeys | undefined {
  const accessKeyId = properties[`${prefix}.access-key-id`];
  const secretAccessKey = properties[`${prefix}.secret-access-key`];
  const sessionToken = properties[`${prefix}.session-token`] || undefined;
  return accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey, sessionToken } : undefined;
}

/** A service's own keys come before those under `client`, which serve both. */
export function awsIdentity(properties: Properties, service: 's3' | 'rest'): AwsIdentity {
  const setting = (name: string) => properties[`${service}.${name}`] || properties[`client.${name}`] || undefined;
  const arn = setting('role-arn');
  return {
    keys: keysUnder(properties, service) ?? keysUnder(properties, 'client'),
    profile: setting('profile-name'),
    role: arn ? { arn, sessionName: setting('role-session-name') ?? 'ggflow' } : undefined,
  };
}

export const secretsOf = (keys?: AwsKeys): (string | undefined)[] => [keys?.secretAccessKey, keys?.sessionToken];

/** `used` is what the identity came to, if that is known. An access key's id is no secret. */
export function describeAws({ keys, profile, role }: AwsIdentity, used?: AwsKeys): string {
  const source = profile ? `the AWS profile ${profile}` : "this machine's AWS identity";
  const start = keys ? `the access key ${keys.accessKeyId}` : source;
  if (role) return `the role ${role.arn}, assumed by ${start}`;
  return used && !keys ? `${start}, whose access key is ${used.accessKeyId}` : start;
}

export async function regionOf({ profile }: AwsIdentity, configured?: string): Promise<string | undefined> {
  const region = configured || process.env.AWS_REGION || process.env.AWS_DEFAULT_REGION;
  const named = profile ?? process.env.AWS_PROFILE;
  if (region || !named) return region || undefined;
  const { loadSharedConfigFiles } = await import('@smithy/core/config');
  const { configFile, credentialsFile } = await loadSharedConfigFiles();
  return credentialsFile[named]?.region ?? configFile[named]?.region;
}

/** Its options are the SDK's own business. */
type Provider = (options?: object) => Promise<AwsKeys>;

async function sdkProvider({ keys, profile, role }: AwsIdentity, region: string): Promise<Provider> {
  const given = keys && (() => Promise.resolve({ ...keys }));
  if (given && !role) return given;
  const { fromIni, fromNodeProviderChain, fromTemporaryCredentials } = await import('@aws-sdk/credential-providers');
  const clientConfig = { region, requestHandler: AWS_TIMEOUTS };
  // The chain would go on from a profile that is missing to the machine's role.
  const start = given ?? (profile ? fromIni({ profile, clientConfig }) : fromNodeProviderChain({ clientConfig }));
  if (!role) return start;
  const params = { RoleArn: role.arn, RoleSessionName: role.sessionName };
  return fromTemporaryCredentials({ masterCredentials: start, params, clientConfig });
}

function explained(identity: AwsIdentity, error: unknown): Error {
  const cause = withoutSecrets(messageOf(error), secretsOf(identity.keys)).replace(/\.$/, '');
  const problem = `there are no credentials for ${describeAws(identity)} (${cause})`;
  if (identity.role) return new Error(`${problem}. Check who may assume the role.`);
  if (identity.profile) return new Error(`${problem}. Check the profile in ~/.aws.`);
  return new Refusal('no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.');
}

async function newProvider(identity: AwsIdentity, region: string): Promise<Provider> {
  const provider = await sdkProvider(identity, region);
  const explaining: Provider = (options) =>
    provider(options).catch((error: unknown) => {
      throw explained(identity, error);
    });
  // A client finds on the provider how to tell it that its credentials were turned down.
  return Object.assign(explaining, provider);
}

const providers = new Map<string, Promise<Provider>>();

/** The SDK renews temporary credentials before they expire. Its errors complete "Cannot read X: ...". */
export function credentialsOf(identity: AwsIdentity, region: string): Promise<Provider> {
  const key = JSON.stringify([identity, region]);
  if (!providers.has(key)) {
    if (providers.size >= 16) providers.delete(providers.keys().next().value!);
    providers.set(key, newProvider(identity, region));
  }
  return providers.get(key)!;
}
