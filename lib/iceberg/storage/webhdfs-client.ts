// One WebHDFS operation, through whichever name node is active and the data node that it picks.
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { pipeline, type Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { Refusal, messageOf } from '../../base/errors.js';
import { retry, type RetryPolicy } from '../../base/retry.js';
import type { Properties } from '../format/metadata.js';
import { hadoopUser, serversFor, splitHdfsLocation } from './hdfs-settings.js';

export interface Operation {
  readonly method: 'GET' | 'PUT' | 'DELETE';
  readonly query: Readonly<Record<string, string>>;
  /** Opened afresh for each try. */
  readonly body?: { readonly length: number; open(): Readable };
  readonly signal?: AbortSignal;
}

/** HDFS answered, with an error. */
export class HdfsError extends Error {
  constructor(
    readonly status: number,
    /** The Java exception's short name, if it gave one. */
    readonly exception: string,
    message: string,
  ) {
    super(message);
  }
}

const IDLE_MS = 120_000;
const CONNECT_MS = 20_000;
/** Between rounds of all the name nodes. A failover takes some seconds, in which neither is active. */
const WHILE_UNSERVED: RetryPolicy = {
  pausesMs: [200, 1000, 3000, 6000],
  isTransient: (error) => error instanceof Unserved,
};
const MOST_REDIRECTS = 3;
const TRANSIENT = /StandbyException|RetriableException|SafeModeException|ObserverRetryOnActive|in state standby/;
/** HttpFS answers 500 to these too. */
const LASTING = /AccessControl|Permission denied|impersonate|Quota|is not a directory/;

/** The server that last answered, for each list of servers. */
const lastActive = new Map<string, string>();

function send(url: URL, { method, signal }: Operation, body: Operation['body']): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    // HttpFS insists on this type.
    const headers =
      method === 'PUT' ? { 'Content-Type': 'application/octet-stream', 'Content-Length': body?.length ?? 0 } : {};
    const start = url.protocol === 'https:' ? httpsRequest : httpRequest;
    const request = start(url, { method, headers, signal, timeout: CONNECT_MS }, resolve).on('error', reject);
    // This longer limit takes over once the socket is connected.
    request.setTimeout(IDLE_MS, () => request.destroy(new Error('it timed out')));
    if (body) pipeline(body.open(), request, (error) => error && reject(error));
    else request.end();
  });
}

async function errorOf(response: IncomingMessage, url: URL): Promise<Error> {
  const status = response.statusCode!;
  const body = await text(response);
  if (status === 401 && /negotiate/i.test(response.headers['www-authenticate'] ?? ''))
    return new Refusal(
      `HDFS at ${url.host} asks for Kerberos (SPNEGO), which is not supported. ` +
        'Set hdfs.url to an HttpFS server that accepts simple authentication.',
    );
  try {
    const { exception, message } = (JSON.parse(body) as { RemoteException: Record<string, string> }).RemoteException;
    return new HdfsError(status, exception!, `${exception!}: ${String(message).split('\n')[0]!.slice(0, 500)}`);
  } catch {
    return new HdfsError(status, '', `HTTP ${status}, which is not an answer of WebHDFS`);
  }
}

const isTransient = (error: unknown): boolean =>
  error instanceof HdfsError
    ? (error.status >= 500 && !LASTING.test(error.message)) || TRANSIENT.test(error.message)
    : !(error instanceof Refusal);

const encodePath = (path: string): string => path.split('/').map(encodeURIComponent).join('/');

const API_ROOT = '/webhdfs/v1';

/**
 * Some releases of Hadoop decode a path twice (HDFS-14423), and so take `+` for a space and `%41` for `A`. They do it on
 * data nodes, and some also on the name node, for GET alone. No reply names the release, so a server is asked for a
 * file that does not exist, and its complaint shows what it made of the name.
 */
async function decodesTwice(url: URL, root: string, op: string, signal?: AbortSignal): Promise<boolean> {
  const probe = new URL(url);
  probe.pathname = `${root}/.ggflow-probe-%2541`;
  probe.searchParams.set('op', op);
  const complaint = await text(await send(probe, { method: 'GET', query: {}, signal }, undefined));
  if (TRANSIENT.test(complaint)) throw new Error('it is a standby, or is starting');
  return complaint.includes('.ggflow-probe-A');
}

/** `url`, with `path` spelled so that its server will read it rightly. The answer is not kept: a server may be upgraded. */
async function spelledFor(url: URL, path: string, { method, signal }: Operation, isDataNode: boolean): Promise<URL> {
  const at = url.pathname.indexOf(`${API_ROOT}/`);
  if (!/[+%]/.test(path) || at < 0 || (!isDataNode && method !== 'GET')) return url;
  const root = url.pathname.slice(0, at + API_ROOT.length);
  const isTwice = await decodesTwice(url, root, isDataNode ? 'OPEN' : 'GETFILESTATUS', signal);
  const spelled = new URL(url);
  spelled.pathname = root + encodePath(isTwice ? encodePath(path) : path);
  return spelled;
}

class Unserved extends Error {}

/** Repeats the operation after a broken connection too, so it must be safe to do twice. */
export async function callHdfs<Result>(
  properties: Properties,
  location: string,
  operation: Operation,
  read: (response: IncomingMessage) => Result | Promise<Result>,
): Promise<Result> {
  const servers = serversFor(location, properties);
  const { path } = splitHdfsLocation(location);
  const failedDataNodes = new Set<string>();
  const problems = new Map<string, string>();

  async function tryAt(server: string): Promise<Result> {
    const query = Object.entries({
      ...operation.query,
      'user.name': hadoopUser(properties),
      ...(failedDataNodes.size > 0 && { excludedatanodes: [...failedDataNodes].join(',') }),
    }).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
    const first = new URL(`${server}${encodePath(path)}?${query.join('&')}`);
    for (let url = first, hops = 0; ; hops++) {
      // A name node takes no data: it answers with the address that does.
      const body = hops ? operation.body : undefined;
      const sending = spelledFor(url, path, operation, hops > 0).then((spelled) => send(spelled, operation, body));
      const response = await sending.catch((error: unknown) => {
        if (url.hostname !== first.hostname) failedDataNodes.add(url.hostname);
        throw hops ? new Error(`it sent us to ${url.host}: ${messageOf(error)}`) : error;
      });
      const { statusCode: status = 0, headers } = response;
      if (status >= 400) {
        const error = await errorOf(response, url);
        if (!failedDataNodes.size) throw error;
        // Perhaps no other data node has the block, so the next try may use any again.
        const avoided = [...failedDataNodes].join(', ');
        failedDataNodes.clear();
        throw new Error(`the data node ${avoided} did not answer, and then: ${error.message}`);
      }
      if (status < 300 && (hops || !operation.body)) return read(response);
      response.resume();
      if (!headers.location || status < 300 || hops === MOST_REDIRECTS)
        throw new HdfsError(status, '', `HTTP ${status}, which does not lead to a data node`);
      url = new URL(headers.location, url);
    }
  }

  async function tryEachServer(): Promise<Result> {
    for (const server of new Set([lastActive.get(servers.join()) ?? servers[0]!, ...servers])) {
      try {
        const result = await tryAt(server);
        lastActive.set(servers.join(), server);
        return result;
      } catch (error) {
        operation.signal?.throwIfAborted();
        if (!isTransient(error)) throw error;
        problems.set(server, `${new URL(server).host} (${messageOf(error)})`);
      }
    }
    throw new Unserved(
      `no name node served it: ${[...problems.values()].join(', ')}. ` +
        'List the HTTP address of each name node, or of HttpFS, in hdfs.url or GGFLOW_HDFS_URL',
    );
  }

  return retry({ ...WHILE_UNSERVED, signal: operation.signal }, tryEachServer);
}
