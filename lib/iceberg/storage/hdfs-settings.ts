// Which WebHDFS servers stand for an HDFS location, and who we are to them.
import { userInfo } from 'node:os';
import { Refusal } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import { readInputFile } from '../../base/text-files.js';
import type { Properties } from '../format/metadata.js';
import { fileSetting } from './kerberos-settings.js';
import { schemeOf } from './storage.js';

const HTTP_PORT = 9870;
const HTTPS_PORT = 9871;

export const hadoopUser = (properties: Properties): string =>
  properties['hdfs.user'] || process.env.HADOOP_USER_NAME || userInfo().username;

const bundles = singleFlight<string>(60_000);

/** The certificates to trust over HTTPS, if not Node's own. */
export async function authoritiesOf(properties: Properties): Promise<string | undefined> {
  const file = fileSetting(properties, 'hdfs.cabundle');
  return file && bundles(file, () => readInputFile(file));
}

export function splitHdfsLocation(location: string): { authority: string; path: string } {
  const [, authority = '', path = ''] = /^\w+:(?:\/\/([^/]*))?(.*)$/s.exec(location)!;
  return { authority, path: path || '/' };
}

function serverOf(address: string): string {
  const url = URL.canParse(address) && new URL(address);
  const isSecure = url && ['https:', 'swebhdfs:'].includes(url.protocol);
  if (!url || !url.hostname || url.username || !(isSecure || ['http:', 'webhdfs:'].includes(url.protocol)))
    throw new Refusal('An HDFS address is malformed. Write each as http://namenode:9870, with commas between them.');
  const root = url.pathname.replace(/(\/webhdfs\/v1)?\/*$/, '');
  const hadoopPort = isSecure ? HTTPS_PORT : HTTP_PORT;
  const port = url.port || (url.protocol.startsWith('http') ? '' : hadoopPort);
  return `http${isSecure ? 's' : ''}://${url.hostname}${port && `:${port}`}${root}/webhdfs/v1`;
}

const configured = (properties: Properties): string | undefined =>
  properties['hdfs.url'] || process.env.GGFLOW_HDFS_URL || undefined;

/** The roots of the REST API on each name node or HttpFS server that may serve the location. */
export function serversFor(location: string, properties: Properties): string[] {
  const { authority } = splitHdfsLocation(location);
  const scheme = schemeOf(location);
  const host = authority.replace(/:\d*$/, '');
  // A port in an hdfs:// location is the name node's RPC port, and one in the others is what we need.
  const isDirect = scheme !== 'hdfs' && host !== authority;
  const addresses =
    properties[`hdfs.${authority}.url`] ??
    (isDirect ? undefined : (properties[`hdfs.${host}.url`] ?? configured(properties))) ??
    (host && (scheme === 'hdfs' ? `webhdfs://${host}` : `${scheme}://${authority}`));
  if (!addresses) throw new Refusal(`${location} names no name node. Set hdfs.url or GGFLOW_HDFS_URL.`);
  return addresses.split(',').map((address) => serverOf(address.trim()));
}

/** A table that is reached through WebHDFS names its files by `hdfs://`. Failing other advice, they are there too. */
export function withHdfsAt(location: string, properties: Properties): Properties {
  if (!schemeOf(location).endsWith('webhdfs') || configured(properties)) return properties;
  return { ...properties, 'hdfs.url': serversFor(location, properties).join(',') };
}
