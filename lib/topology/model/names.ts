import { z } from 'zod';

const LABEL = /^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$/i;

/** A host name or an IP address. Neither starts with `-`, which ssh would take for an option. */
export function isHostName(name: string): boolean {
  if (name.includes(':')) return z.ipv6().safeParse(name).success;
  if (/^[\d.]+$/.test(name)) return z.ipv4().safeParse(name).success;
  const labels = name.replace(/\.$/, '').split('.');
  return name.length <= 253 && labels.every((label) => LABEL.test(label));
}

/** A host of a request, with the addresses that its segments are to be spread over. */
export interface HostEntry {
  readonly host: string;
  readonly addresses: readonly string[];
}

/** Reads `sdw4`, `sdw4=sdw4-1+sdw4-2` or `sdw4|sdw4-1|sdw4-2`. */
export function parseHostEntry(entry: string): HostEntry {
  const [host = '', list] = entry.split(/\s*[=|]\s*(.*)/s);
  return { host, addresses: list?.split(/\s*[+|]\s*|\s+/) ?? [] };
}

export function formatHostEntry({ host, addresses }: HostEntry): string {
  return addresses.every((address) => address === host) ? host : `${host}=${[...new Set(addresses)].join('+')}`;
}

/** The first part of an entry that is no name. */
export function malformedNameIn(entry: string): string | undefined {
  const { host, addresses } = parseHostEntry(entry);
  return [host, ...addresses].find((name) => !isHostName(name));
}

export const isPort = (port: number): boolean => Number.isInteger(port) && port >= 1 && port <= 65535;

/** Why a segment cannot be created at this path, as the end of a sentence about it. */
export function directoryFault(path: string): string | undefined {
  if (!path.startsWith('/')) return 'is not an absolute path';
  // The input files of gprecoverseg and gpexpand split on these and have no quoting.
  if (/[|\s\p{Cc}]/u.test(path)) return 'contains "|", white space or a control character';
  if (path.includes('..')) return 'contains ".."';
  if (normalDirectory(path) === '') return 'is the root directory';
  return undefined;
}

/** One spelling for each directory, without a closing slash. */
export const normalDirectory = (path: string): string => path.replace(/\/(\.?\/)+/g, '/').replace(/\/\.?$/, '');

/** Whether `inner` is `outer` or lies below it. Both must be normal. */
export const isWithin = (inner: string, outer: string): boolean =>
  inner.startsWith(outer) && (inner.length === outer.length || inner[outer.length] === '/');

/** Orders sdw2 before sdw10, whatever the locale. */
export function compareHosts(a: string, b: string): number {
  const padded = (name: string): string => name.replace(/\d+/g, (digits) => digits.padStart(12, '0')) + name;
  if (a === b) return 0;
  return padded(a) < padded(b) ? -1 : 1;
}
