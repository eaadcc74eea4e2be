// Whether a catalog's keys ask for Kerberos, and as whom.
import { isAbsolute } from 'node:path';
import { Refusal } from '../../base/errors.js';
import type { KerberosLogin } from '../../base/kerberos.js';
import type { Properties } from '../format/metadata.js';
import { switchOf } from './switches.js';

const HIVE_SWITCHES = ['hive.kerberos-authentication', 'hive.metastore.sasl.enabled'];
/** Naming one of these asks for Kerberos. */
const LOGIN_KEYS = ['kerberos.principal', 'kerberos.keytab', 'kerberos.ticket-cache'];
const HIVE_KEYS = ['hive.kerberos-service-name', 'hive.metastore.kerberos.principal', 'hadoop.rpc.protection'];

/** A command and the workers that it starts are in different folders. */
export function fileSetting(properties: Properties, key: string): string | undefined {
  const path = properties[key];
  if (path !== undefined && !isAbsolute(path)) throw new Refusal(`The key ${key} needs a path that starts with /.`);
  return path;
}

function loginOf(properties: Properties): KerberosLogin {
  const blank = LOGIN_KEYS.find((key) => properties[key] === '');
  if (blank) throw new Refusal(`The key ${blank} has no value. Give it one, or remove it.`);
  const keytab = fileSetting(properties, 'kerberos.keytab');
  const ticketCache = properties['kerberos.ticket-cache'] ?? (properties['hdfs.kerberos_ticket'] || undefined);
  if (keytab && ticketCache) throw new Refusal('Both a keytab and a ticket cache are named. Remove one of them.');
  return { principal: properties['kerberos.principal'], keytab, ticketCache };
}

const hasAny = (properties: Properties, keys: readonly string[]): boolean => keys.some((key) => key in properties);

export function hiveLogin(properties: Properties): KerberosLogin | undefined {
  const isOn = switchOf(properties, ...HIVE_SWITCHES) ?? hasAny(properties, [...LOGIN_KEYS, ...HIVE_KEYS]);
  return isOn ? loginOf(properties) : undefined;
}

/** A metastore that uses Kerberos has an HDFS that does. */
export function hdfsLogin(properties: Properties): KerberosLogin | undefined {
  const isOn =
    switchOf(properties, 'hdfs.kerberos-authentication') ??
    (hasAny(properties, [...LOGIN_KEYS, 'hdfs.kerberos_ticket']) || hiveLogin(properties) !== undefined);
  if (isOn && properties['hdfs.user'])
    throw new Refusal(
      'With Kerberos, HDFS knows a user by the principal, and hdfs.user cannot change that. Remove it.',
    );
  return isOn ? loginOf(properties) : undefined;
}
