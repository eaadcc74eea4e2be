// The storage of a REST catalog's table, with the credentials that came with it and the way to new ones.
import type { Properties } from '../format/metadata.js';
import { keysUnder } from '../storage/aws-identity.js';
import { openStorage } from '../storage/open.js';
import type { Storage } from '../storage/storage.js';
import { longestCovering, renewingVendor, type Grant } from '../storage/vended.js';

/** What a reply about a table says of its storage. */
export interface Vended {
  config?: Properties;
  'storage-credentials'?: { prefix: string; config: Properties }[];
}

export interface VendingTable {
  /** Completes "vended by ...". */
  readonly label: string;
  readonly location: string;
  /** Loads the table again, or else asks the endpoint, which may be relative to the catalog's URL. */
  ask(endpoint?: string): Promise<Vended>;
}

const hasKeys = (properties: Properties): boolean => keysUnder(properties, 's3') !== undefined;

/** Keys in the table's own configuration are for any file that no prefix covers. */
function grantsIn({ config = {}, 'storage-credentials': listed }: Vended): Grant[] {
  const grants = (listed ?? []).map(({ prefix, config: own }) => ({
    prefix,
    properties: hasKeys(own) ? own : { ...config, ...own },
  }));
  return hasKeys(config) ? [...grants, { prefix: '', properties: config }] : grants;
}

export function vendedStorage(catalogProperties: Properties, loaded: Vended, table: VendingTable): Storage {
  const properties = { ...catalogProperties, ...loaded.config };
  const first = grantsIn(loaded);
  if (first.length === 0) return openStorage(properties);
  const { label, location } = table;
  const isEndpointOff = properties['client.refresh-credentials-enabled']?.toLowerCase() === 'false';
  const own = { ...properties, ...longestCovering(first, `${location}/`)?.properties };
  const endpoint = isEndpointOff ? undefined : own['client.refresh-credentials-endpoint'];
  const hasDefault = first.some(({ prefix }) => prefix === '');

  async function fetchGrants(): Promise<Grant[]> {
    const grants = grantsIn(await table.ask(endpoint));
    // The endpoint answers with prefixes alone. The grant for the table's folder then stands for its own keys.
    const atTable = hasDefault && endpoint && longestCovering(grants, `${location}/`);
    return atTable ? [...grants, { ...atTable, prefix: '' }] : grants;
  }
  return openStorage(properties, renewingVendor(label, first, fetchGrants));
}
