// AWS's Signature Version 4 on requests to a REST catalog, such as Glue's or that of S3 Tables.
import { Sha256 } from '@smithy/core/checksum';
import { SignatureV4 } from '@smithy/signature-v4';
import { Refusal, messageOf } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';
import { awsIdentity, credentialsOf, describeAws, regionOf, secretsOf, type AwsKeys } from '../storage/aws-identity.js';
import type { Request } from './rest-exchange.js';

export interface Signer {
  /** Completes "ggflow called it as ...". */
  describe(): string;
  sign(request: Request): Promise<Request>;
}

export async function sigV4Signer(label: string, properties: Properties): Promise<Signer> {
  const identity = awsIdentity(properties, 'rest');
  const service = properties['rest.signing-name'] || 'execute-api';
  const region = await regionOf(identity, properties['rest.signing-region'] || properties['client.region']);
  if (!region) throw new Refusal(`The catalog ${label} has no region to sign for. Set rest.signing-region.`);
  const provider = await credentialsOf(identity, region);
  let used: AwsKeys | undefined;

  return {
    describe: () => `${describeAws(identity, used)}, signing for ${service} in ${region}`,
    async sign(request) {
      const credentials = await provider().catch((error: unknown) => {
        const message = `Cannot sign for the catalog ${label}: ${messageOf(error)}`;
        throw error instanceof Refusal ? new Refusal(message) : new Error(message);
      });
      used = credentials;
      const url = new URL(request.url);
      // Servers differ on whether a plus is a space.
      url.search = url.search.replaceAll('+', '%20');
      // The signature takes the place of a token, which moves to where Java and PyIceberg put it.
      const { authorization, ...others } = request.headers;
      const { headers } = await new SignatureV4({ service, region, credentials, sha256: Sha256 }).sign({
        method: request.method,
        protocol: url.protocol,
        hostname: url.hostname,
        path: url.pathname,
        query: Object.fromEntries([...url.searchParams.keys()].map((key) => [key, url.searchParams.getAll(key)])),
        headers: { ...others, ...(authorization && { 'original-authorization': authorization }), host: url.host },
        body: request.body,
      });
      return { ...request, url: url.href, headers, secrets: [...request.secrets, ...secretsOf(credentials)] };
    },
  };
}
