import { isIPv6 } from 'node:net';
import { Refusal } from '../../lib/base/errors.js';

export function parseHostAndPort(text: string, flag: string): { host: string; port: number } {
  const [, bracketed, name, port] = /^(?:\[([\da-f:.]+)\]|([a-z\d](?:[\w.-]{0,97}))):(\d{1,5})$/i.exec(text) ?? [];
  const host = name ?? (isIPv6(bracketed ?? '') ? bracketed : undefined);
  if (host && Number(port) <= 65_535) return { host, port: Number(port) };
  throw new Refusal(`${flag} is "${text}". Give a host and a port, as in mdw:5888 or [fd00::1]:5888.`);
}

export const formatHostAndPort = (host: string, port: number): string => `${isIPv6(host) ? `[${host}]` : host}:${port}`;

/** As an external table's LOCATION begins. */
export function gatewayUrls(addresses: readonly string[], tls = false): string[] {
  const urls = addresses.map((text) => {
    const { host, port } = parseHostAndPort(text, '--gateway');
    return `${tls ? 'gpfdists' : 'gpfdist'}://${formatHostAndPort(host, port)}`;
  });
  return [...new Set(urls)];
}
