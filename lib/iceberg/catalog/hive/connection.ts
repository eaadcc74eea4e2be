import type { Socket } from 'node:net';
import { Refusal, messageOf } from '../../../base/errors.js';
import { NoTicket, principalOf } from '../../../base/kerberos.js';
import { SaslRefusal, type Transport } from './sasl.js';
import {
  asNumber,
  asStruct,
  asText,
  decodeAnswer,
  encodeCall,
  list,
  text,
  type Answer,
  type Struct,
  type ThriftValue,
} from './thrift.js';
import { connectTo, kerberosTransport, plainTransport, within, type Security, type Server } from './transport.js';

/** How to reach a metastore. Plain JSON. */
export interface Metastore extends Security {
  readonly label: string;
  /** Tried in order. */
  readonly servers: readonly Server[];
  /** Unset if a Kerberos principal gives the name. */
  readonly user?: string;
  readonly timeoutMs: number;
}

/** The exceptions that each method declares, in the order of their field ids in hive_metastore.thrift. */
const METHODS = {
  set_ugi: ['Meta'],
  get_all_databases: ['Meta'],
  get_database: ['NoSuchObject', 'Meta'],
  create_database: ['AlreadyExists', 'InvalidObject', 'Meta'],
  get_all_tables: ['Meta'],
  get_table: ['Meta', 'NoSuchObject'],
  get_table_req: ['Meta', 'NoSuchObject'],
  get_table_objects_by_name: ['Meta', 'InvalidOperation', 'UnknownDB'],
  get_table_objects_by_name_req: ['Meta', 'InvalidOperation', 'UnknownDB'],
  create_table: ['AlreadyExists', 'InvalidObject', 'Meta', 'NoSuchObject'],
  alter_table_with_environment_context: ['InvalidOperation', 'Meta'],
  drop_table: ['NoSuchObject', 'Meta'],
  lock: ['NoSuchTxn', 'TxnAborted'],
  check_lock: ['NoSuchTxn', 'TxnAborted', 'NoSuchLock'],
  heartbeat: ['NoSuchLock', 'NoSuchTxn', 'TxnAborted'],
  unlock: ['NoSuchLock', 'TxnOpen'],
  show_locks: [],
} as const;

type Method = keyof typeof METHODS;
type Fault = (typeof METHODS)[Method][number] | 'UnknownMethod' | 'Internal';

/** The metastore answered, with an exception. */
class MetastoreError extends Error {
  constructor(
    readonly fault: Fault,
    message: string,
  ) {
    super(message);
  }
}

export const isFault = (error: unknown, ...faults: Fault[]): boolean =>
  error instanceof MetastoreError && faults.includes(error.fault);

/** For `catch`: these faults become undefined. */
export const ignoringFault =
  (...faults: Fault[]) =>
  (error: unknown): undefined => {
    if (!isFault(error, ...faults)) throw error;
  };

/** Sends its request before it returns. One call at a time. */
export type Call = (method: Method, args?: Struct) => Promise<ThriftValue | undefined>;

const DEFAULT_PORT = 9083;
const UNKNOWN_METHOD = 1;

/** From `thrift://host:port`, or several with commas between them, as in `hive.metastore.uris`. */
export const serversOf = (uris: string): Metastore['servers'] =>
  uris.split(',').map((uri) => {
    const url = /^thrift:\/\/[^/]/i.test(uri.trim()) && URL.canParse(uri.trim()) && new URL(uri.trim());
    if (!url) throw new Refusal(`"${uri}" is not a Hive Metastore's address. Write it as thrift://host:9083.`);
    return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || DEFAULT_PORT) };
  });

function callsOn(socket: Socket, transport: Transport, { label, timeoutMs }: Metastore, caller: string): Call {
  async function exchange(request: Buffer): Promise<Answer> {
    transport.send(request);
    let bytes = Buffer.alloc(0);
    for (;;) {
      bytes = Buffer.concat([bytes, await transport.receive()]);
      const answer = decodeAnswer(bytes);
      if (answer) return answer;
    }
  }

  return async (method, args = {}) => {
    const answering = within(socket, timeoutMs, exchange(encodeCall(method, args)));
    const { isException, fields } = await answering.catch((error: unknown) => {
      socket.destroy();
      throw new Error(`The Hive Metastore ${label} did not answer ${method}: ${messageOf(error)}`, { cause: error });
    });
    const failed = `The Hive Metastore ${label} failed ${method} for ${caller}`;
    const failure = (fault: Fault, details: Struct): MetastoreError =>
      new MetastoreError(fault, `${failed}: ${asText(details[1]).slice(0, 500)}`);
    if (isException) throw failure(asNumber(fields[2]) === UNKNOWN_METHOD ? 'UnknownMethod' : 'Internal', fields);
    const thrown = Object.keys(fields).map(Number).find(Boolean);
    if (thrown) throw failure(METHODS[method][thrown - 1] ?? 'Internal', asStruct(fields[thrown]));
    return fields[0];
  };
}

const callerOf = async ({ kerberos, user }: Metastore): Promise<string> =>
  kerberos ? principalOf(kerberos.login) : (user ?? '');

/** The name on new tables and on locks. Hadoop's default rule makes `etl` of `etl/host@REALM`. */
export const ownerOf = async (metastore: Metastore): Promise<string> =>
  metastore.user ?? (await callerOf(metastore)).split(/[/@]/)[0]!;

async function introduce(socket: Socket, server: Server, metastore: Metastore, caller: string): Promise<Call> {
  const { kerberos } = metastore;
  if (kerberos) return callsOn(socket, await kerberosTransport(socket, server, kerberos), metastore, caller);
  const call = callsOn(socket, plainTransport(socket), metastore, caller);
  // The metastore then makes folders as this user, and not as itself.
  await call('set_ugi', { 1: text(caller), 2: list('text', []) });
  return call;
}

function adviceOn(error: unknown, isConnected: boolean, { kerberos, tls }: Metastore): string {
  if (!isConnected) return tls ? 'Check its address, that it uses TLS, and hive.cabundle.' : 'Check its address.';
  if (error instanceof NoTicket) return '';
  if (error instanceof SaslRefusal)
    return 'Check hive.metastore.kerberos.principal and hadoop.rpc.protection against its own, and the clocks.';
  // A server that wants something else hangs up without saying so.
  const other = kerberos ? 'It may not use Kerberos' : 'It may need Kerberos';
  return `${other} (hive.kerberos-authentication), or need TLS (hive.metastore.use.SSL). A framed transport is not supported.`;
}

async function open(metastore: Metastore): Promise<{ socket: Socket; call: Call }> {
  const caller = await callerOf(metastore);
  const problems = [];
  let advice;
  for (const server of metastore.servers) {
    let socket: Socket | undefined;
    try {
      socket = await connectTo(server, metastore);
      return { socket, call: await introduce(socket, server, metastore, caller) };
    } catch (error) {
      socket?.destroy();
      if (error instanceof Refusal) throw error;
      if (socket || advice === undefined) advice = adviceOn(error, socket !== undefined, metastore);
      const { name, cause = error } = error as Error;
      problems.push(`${server.host}:${server.port}: ${name === 'AbortError' ? 'it timed out' : messageOf(cause)}`);
    }
  }
  const problem = `Cannot connect to the Hive Metastore ${metastore.label} as ${caller} (${problems.join('; ')}).`;
  throw new Error(advice ? `${problem} ${advice}` : problem);
}

/** A connection for each piece of work: none idles through a long export, to be found dead at the commit. */
export async function withMetastore<Result>(
  metastore: Metastore,
  work: (call: Call) => Promise<Result>,
): Promise<Result> {
  const { socket, call } = await open(metastore);
  try {
    return await work(call);
  } finally {
    socket.destroy();
  }
}
