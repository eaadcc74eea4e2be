import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { Refusal, messageOf } from '../../../base/errors.js';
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

/** How to reach a metastore. Plain JSON. */
export interface Metastore {
  readonly label: string;
  /** Tried in order. */
  readonly servers: readonly { readonly host: string; readonly port: number }[];
  readonly user: string;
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
const CONNECT_MS = 20_000;
const UNKNOWN_METHOD = 1;

/** From `thrift://host:port`, or several with commas between them, as in `hive.metastore.uris`. */
export const serversOf = (uris: string): Metastore['servers'] =>
  uris.split(',').map((uri) => {
    const url = /^thrift:\/\/[^/]/i.test(uri.trim()) && URL.canParse(uri.trim()) && new URL(uri.trim());
    if (!url) throw new Refusal(`"${uri}" is not a Hive Metastore's address. Write it as thrift://host:9083.`);
    return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || DEFAULT_PORT) };
  });

function callsOn(socket: Socket, { label, timeoutMs }: Metastore): Call {
  const chunks = socket[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;

  async function nextAnswer(): Promise<Answer> {
    let bytes = Buffer.alloc(0);
    for (;;) {
      const { value } = await chunks.next();
      if (!value) throw new Error('it closed the connection');
      bytes = Buffer.concat([bytes, value]);
      const answer = decodeAnswer(bytes);
      if (answer) return answer;
    }
  }

  return async (method, args = {}) => {
    socket.write(encodeCall(method, args));
    const timer = setTimeout(() => socket.destroy(new Error(`${timeoutMs} ms passed`)), timeoutMs);
    const { isException, fields } = await nextAnswer()
      .catch((error: unknown) => {
        socket.destroy();
        throw new Error(`The Hive Metastore ${label} did not answer ${method}: ${messageOf(error)}`, { cause: error });
      })
      .finally(() => clearTimeout(timer));
    const failure = (fault: Fault, details: Struct): MetastoreError =>
      new MetastoreError(fault, `The Hive Metastore ${label} failed ${method}: ${asText(details[1]).slice(0, 500)}`);
    if (isException) throw failure(asNumber(fields[2]) === UNKNOWN_METHOD ? 'UnknownMethod' : 'Internal', fields);
    const thrown = Object.keys(fields).map(Number).find(Boolean);
    if (thrown) throw failure(METHODS[method][thrown - 1] ?? 'Internal', asStruct(fields[thrown]));
    return fields[0];
  };
}

async function open(metastore: Metastore): Promise<{ socket: Socket; call: Call }> {
  const problems = [];
  let advice = 'Check its address.';
  for (const { host, port } of metastore.servers) {
    const socket = connect({ host, port, noDelay: true }).on('error', () => undefined);
    let isConnected = false;
    try {
      await once(socket, 'connect', { signal: AbortSignal.timeout(CONNECT_MS) });
      isConnected = true;
      const call = callsOn(socket, metastore);
      // The metastore then makes folders as this user, and not as itself.
      await call('set_ugi', { 1: text(metastore.user), 2: list('text', []) });
      return { socket, call };
    } catch (error) {
      socket.destroy();
      // A server that wants SASL hangs up without saying so.
      if (isConnected)
        advice =
          'It may need Kerberos (SASL), TLS or a framed transport, which are not supported. ' +
          'If so, put an Iceberg REST catalog in front of it.';
      const { name, cause = error } = error as Error;
      problems.push(`${host}:${port}: ${name === 'AbortError' ? 'it timed out' : messageOf(cause)}`);
    }
  }
  throw new Error(`Cannot connect to the Hive Metastore ${metastore.label} (${problems.join('; ')}). ${advice}`);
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
