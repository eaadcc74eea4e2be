// One HTTP request to a server of HDFS, and the error in its reply.
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { pipeline, type Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { withoutSecrets } from '../../base/secrets.js';

export interface Request {
  readonly method: 'GET' | 'PUT' | 'DELETE';
  readonly headers?: Readonly<Record<string, string>>;
  /** Opened afresh for each try. */
  readonly body?: { readonly length: number; open(): Readable };
  readonly signal?: AbortSignal;
  /** The authorities to trust, in PEM. Default: Node's. */
  readonly ca?: string;
}

/** Who we are to a server. */
export interface Caller {
  /** A user's name, or a Kerberos principal. */
  readonly name: string;
  readonly isKerberos: boolean;
  /** What proves it. */
  readonly secret?: string;
}

/** HDFS answered, with an error. */
export class HdfsError extends Error {
  constructor(
    readonly status: number,
    /** The Java exception's short name, if it gave one. */
    readonly exception: string,
    message: string,
    readonly caller?: Caller,
  ) {
    super(message);
  }
}

const IDLE_MS = 120_000;
const CONNECT_MS = 20_000;

export function send(url: URL, { method, headers: given, body, signal, ca }: Request): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    // HttpFS insists on this type.
    const ofPut = { 'Content-Type': 'application/octet-stream', 'Content-Length': body?.length ?? 0 };
    const headers = { ...given, ...(method === 'PUT' && ofPut) };
    const start = url.protocol === 'https:' ? httpsRequest : httpRequest;
    const request = start(url, { method, headers, signal, ca, timeout: CONNECT_MS }, resolve).on('error', reject);
    // This longer limit takes over once the socket is connected.
    request.setTimeout(IDLE_MS, () => request.destroy(new Error('it timed out')));
    if (body) pipeline(body.open(), request, (error) => error && reject(error));
    else request.end();
  });
}

export async function errorOf(response: IncomingMessage, caller: Caller): Promise<HdfsError> {
  const status = response.statusCode!;
  const body = await text(response);
  try {
    const { exception, message } = (JSON.parse(body) as { RemoteException: Record<string, string> }).RemoteException;
    const said = withoutSecrets(String(message).split('\n')[0]!, [caller.secret]).slice(0, 500);
    return new HdfsError(status, exception!, `${exception!}: ${said}`, caller);
  } catch {
    return new HdfsError(status, '', `HTTP ${status}, which is not an answer of WebHDFS`, caller);
  }
}
