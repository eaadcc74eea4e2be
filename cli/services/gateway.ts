import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { setFlagsFromString } from 'node:v8';
import { Refusal, messageOf } from '../../lib/base/errors.js';
import { servedCatalogs } from '../../lib/gateway/shared/catalogs.js';
import { startGateway, type GatewaySetup } from '../../workers/gateway.js';
import { formatHostAndPort, parseHostAndPort } from '../shared/gateway-address.js';

interface Flags extends Pick<GatewaySetup, 'pxf' | 'maxStreams'> {
  readonly listen: string;
  readonly catalog?: readonly string[];
  readonly warehouse?: string;
  readonly allow?: readonly string[];
  readonly tlsCert?: string;
  readonly tlsKey?: string;
  readonly tlsCa?: string;
}

async function readTls({ tlsCert, tlsKey, tlsCa }: Flags): Promise<GatewaySetup['tls']> {
  if ((tlsCert ?? tlsKey ?? tlsCa) === undefined) return undefined;
  if (!tlsCert || !tlsKey) throw new Refusal('TLS needs both --tls-cert and --tls-key.');
  try {
    const cert = await readFile(tlsCert);
    const key = await readFile(tlsKey);
    const tls = { cert, key, ca: tlsCa === undefined ? undefined : await readFile(tlsCa) };
    if (tls.ca && !tls.ca.includes('CERTIFICATE-----')) throw new Error(`${tlsCa} holds no certificate`);
    createSecureContext(tls);
    return tls;
  } catch (error) {
    throw new Refusal(
      `The TLS files cannot be used: ${messageOf(error)}. Give PEM files, and a key without a password.`,
    );
  }
}

export async function serveGateway(flags: Flags): Promise<void> {
  // V8 counts the requests' buffers against a heap that is small, and would collect all of it every 20 MB.
  setFlagsFromString('--heap-growing-percent=300');
  const { listen, catalog = [], warehouse, allow = [], pxf, maxStreams } = flags;
  const setup = { ...parseHostAndPort(listen, '--listen'), tls: await readTls(flags), allow, pxf, maxStreams };
  const catalogs = await servedCatalogs(catalog, warehouse);
  const { address, port } = await startGateway({ ...setup, catalogs });
  const names = catalogs.map(({ choice }) => choice.catalog).join(', ');
  console.log(`Listening on ${formatHostAndPort(address, port)} for ${names}.`);
  await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
}
