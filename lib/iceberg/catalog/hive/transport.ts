// A connection to one server of a metastore: TCP or TLS, and Kerberos over either.
import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { Refusal } from '../../../base/errors.js';
import type { Name } from '../../../base/gssapi.js';
import { openContext, type KerberosLogin } from '../../../base/kerberos.js';
import { readInputFile } from '../../../base/text-files.js';
import type { Properties } from '../../format/metadata.js';
import { fileSetting, hiveLogin } from '../../storage/kerberos-settings.js';
import { switchOf } from '../../storage/switches.js';
import { PROTECTIONS, saslTransport, type Protection, type Transport } from './sasl.js';

export interface Server {
  readonly host: string;
  readonly port: number;
}

interface Kerberos {
  readonly login: KerberosLogin;
  /** `_HOST` stands for the server's name. */
  readonly service: Name;
  readonly protections: readonly Protection[];
}

/** Plain JSON, with no secret. */
export interface Security {
  readonly tls?: { readonly caBundle?: string };
  readonly kerberos?: Kerberos;
}

const CONNECT_MS = 20_000;

const isProtection = (level: string): level is Protection => Object.hasOwn(PROTECTIONS, level);

function kerberosOf(properties: Properties): Kerberos | undefined {
  const login = hiveLogin(properties);
  if (!login) return undefined;
  const principal = properties['hive.metastore.kerberos.principal'];
  const service: Name = principal
    ? { type: 'principal', text: principal }
    : { type: 'service', text: `${properties['hive.kerberos-service-name'] || 'hive'}@_HOST` };
  const levels = properties['hadoop.rpc.protection']?.split(',') ?? Object.keys(PROTECTIONS);
  const protections = levels.map((level) => level.trim().toLowerCase());
  if (!protections.every(isProtection))
    throw new Refusal('hadoop.rpc.protection must list some of authentication, integrity and privacy.');
  return { login, service, protections };
}

export function securityOf(properties: Properties): Security {
  const caBundle = fileSetting(properties, 'hive.cabundle');
  const isTls = switchOf(properties, 'hive.metastore.use.SSL') ?? caBundle !== undefined;
  return { tls: isTls ? { caBundle } : undefined, kerberos: kerberosOf(properties) };
}

export async function connectTo({ host, port }: Server, { tls }: Security): Promise<Socket> {
  const ca = tls?.caBundle && (await readInputFile(tls.caBundle));
  const socket = tls
    ? connectTls({ host, port, ca, servername: isIP(host) ? undefined : host })
    : connect({ host, port });
  socket.setNoDelay().on('error', () => undefined);
  try {
    await once(socket, tls ? 'secureConnect' : 'connect', { signal: AbortSignal.timeout(CONNECT_MS) });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Ends the connection if the server takes longer than this. */
export async function within<Result>(socket: Socket, timeoutMs: number, waiting: Promise<Result>): Promise<Result> {
  const timer = setTimeout(() => socket.destroy(new Error(`${timeoutMs} ms passed`)), timeoutMs);
  return waiting.finally(() => clearTimeout(timer));
}

export function plainTransport(socket: Socket): Transport {
  const chunks = socket[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  return {
    send: (bytes) => void socket.write(bytes),
    async receive() {
      const { value } = await chunks.next();
      if (!value) throw new Error('it closed the connection');
      return value;
    },
  };
}

export async function kerberosTransport(socket: Socket, { host }: Server, kerberos: Kerberos): Promise<Transport> {
  const service = { ...kerberos.service, text: kerberos.service.text.replace('_HOST', host.toLowerCase()) };
  const context = await openContext(kerberos.login, service, 'kerberos');
  if (socket.closed) context.close();
  else socket.once('close', () => context.close());
  return within(socket, CONNECT_MS, saslTransport(plainTransport(socket), context, kerberos.protections));
}
