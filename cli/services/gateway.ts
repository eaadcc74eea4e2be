import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import type { Command } from 'commander';
import { Refusal, messageOf } from '../../lib/base/errors.js';
import { servedCatalogs } from '../../lib/gateway/shared/catalogs.js';
import type { GatewaySetup } from '../../workers/gateway.js';
import { example } from '../shared/exit.js';
import { DEFAULT_GATEWAY, commaSeparated, formatHostAndPort, parseHostAndPort } from '../shared/gateway-address.js';
import { wholeNumber } from '../iceberg/flags.js';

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
    const [cert, key] = [await readFile(tlsCert), await readFile(tlsKey)];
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

async function serve(flags: Flags): Promise<void> {
  const { listen, catalog = [], warehouse, allow = [], pxf, maxStreams } = flags;
  const setup = { ...parseHostAndPort(listen, '--listen'), tls: await readTls(flags), allow, pxf, maxStreams };
  const catalogs = await servedCatalogs(catalog, warehouse);
  const { startGateway } = await import('../../workers/gateway.js');
  const { address, port } = await startGateway({ ...setup, catalogs });
  const names = catalogs.map(({ choice }) => choice.catalog).join(', ');
  console.log(`Listening on ${formatHostAndPort(address, port)} for ${names}.`);
  await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
}

export function addGatewayCommand(program: Command): void {
  program
    .command('gateway')
    .description('Serve Iceberg tables to the segments, for attached tables and pxf_fdw, in the foreground.')
    .option('--listen <host:port>', 'where to listen', DEFAULT_GATEWAY)
    .option(
      '--catalog <name|url>',
      'serve this catalog; may be repeated (default: GGFLOW_CATALOG and all configured ones)',
      (name: string, before: readonly string[] = []) => [...before, name],
    )
    .option('--warehouse <location>', 'of the one --catalog')
    .option('--allow <addresses>', 'admit these addresses or CIDR ranges besides the segment hosts', commaSeparated)
    .option('--tls-cert <file>', "the gateway's certificate, for gpfdists://")
    .option('--tls-key <file>', 'its private key')
    .option('--tls-ca <file>', 'admit just the clients with a certificate from this authority')
    .option('--no-pxf', 'serve attached tables only')
    .option(
      '--max-streams <count>',
      'reads and inserts at once, each segment counting as one',
      wholeNumber(1, 100_000),
      512,
    )
    .addHelpText('after', example('ggflow gateway --listen 0.0.0.0:5888 --catalog thrift://metastore:9083'))
    .action(serve);
}
