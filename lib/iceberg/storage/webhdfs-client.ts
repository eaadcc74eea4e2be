// One WebHDFS operation, through whichever name node is active and the data node that it picks.
import type { IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { Refusal, messageOf } from '../../base/errors.js';
import { NoTicket } from '../../base/kerberos.js';
import { retry, type RetryPolicy } from '../../base/retry.js';
import type { Properties } from '../format/metadata.js';
import { authoritiesOf, hadoopUser, serversFor, splitHdfsLocation } from './hdfs-settings.js';
import { hdfsLogin } from './kerberos-settings.js';
import { HdfsError, errorOf, send, type Caller, type Request } from './webhdfs-request.js';
import { refusesToken, tokenFor } from './webhdfs-tokens.js';

export interface Operation extends Pick<Request, 'method' | 'body' | 'signal'> {
  readonly query: Readonly<Record<string, string>>;
}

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

async function failureOf(response: IncomingMessage, url: URL, caller: Caller): Promise<Error> {
  const error = await errorOf(response, caller);
  if (caller.isKerberos || error.status !== 401 || !/negotiate/i.test(response.headers['www-authenticate'] ?? ''))
    return error;
  return new Refusal(
    `HDFS at ${url.host} asks for Kerberos, and does not take the user ${caller.name} at its word. In the catalog's ` +
      'config, set kerberos.keytab, or hdfs.kerberos-authentication: true to use your ticket cache.',
  );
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
async function decodesTwice(url: URL, root: string, op: string, { signal, ca }: Request): Promise<boolean> {
  const probe = new URL(url);
  probe.pathname = `${root}/.ggflow-probe-%2541`;
  probe.searchParams.set('op', op);
  const response = await send(probe, { method: 'GET', signal, ca });
  const complaint = await text(response);
  if (TRANSIENT.test(complaint)) throw new Error('it is a standby, or is starting');
  if (probe.searchParams.has('delegation') && refusesToken(response.statusCode!, complaint))
    throw new HdfsError(401, '', 'it turned down the delegation token');
  return complaint.includes('.ggflow-probe-A');
}

/** `url`, with `path` spelled so that its server will read it rightly. The answer is not kept: a server may be upgraded. */
async function spelledFor(url: URL, path: string, request: Request, isDataNode: boolean): Promise<URL> {
  const at = url.pathname.indexOf(`${API_ROOT}/`);
  if (!/[+%]/.test(path) || at < 0 || (!isDataNode && request.method !== 'GET')) return url;
  const root = url.pathname.slice(0, at + API_ROOT.length);
  const isTwice = await decodesTwice(url, root, isDataNode ? 'OPEN' : 'GETFILESTATUS', request);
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
  const login = hdfsLogin(properties);
  const ca = await authoritiesOf(properties);
  const failedDataNodes = new Set<string>();
  const problems = new Map<string, string>();

  async function tryAs(caller: Caller, server: string): Promise<Result> {
    const query = Object.entries({
      ...operation.query,
      ...(caller.secret ? { delegation: caller.secret } : { 'user.name': caller.name }),
      ...(failedDataNodes.size > 0 && { excludedatanodes: [...failedDataNodes].join(',') }),
    }).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
    const first = new URL(`${server}${encodePath(path)}?${query.join('&')}`);
    for (let url = first, hops = 0; ; hops++) {
      // A name node takes no data: it answers with the address that does.
      const request = { ...operation, ca, body: hops ? operation.body : undefined };
      const sending = spelledFor(url, path, request, hops > 0).then((spelled) => send(spelled, request));
      const response = await sending.catch((error: unknown) => {
        if (url.hostname !== first.hostname) failedDataNodes.add(url.hostname);
        throw hops ? new Error(`it sent us to ${url.host}: ${messageOf(error)}`) : error;
      });
      const { statusCode: status = 0, headers } = response;
      if (status >= 400) {
        const error = await failureOf(response, url, caller);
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

  async function tryAt(server: string): Promise<Result> {
    if (!login) return tryAs({ name: hadoopUser(properties), isKerberos: false }, server);
    const caller = await tokenFor(server, login, ca);
    try {
      return await tryAs(caller, server);
    } catch (error) {
      const isStale = error instanceof HdfsError && refusesToken(error.status, error.message) && !isTransient(error);
      if (!isStale) throw error;
    }
    return tryAs(await tokenFor(server, login, ca, caller), server);
  }

  async function tryEachServer(): Promise<Result> {
    const ticketless: NoTicket[] = [];
    for (const server of new Set([lastActive.get(servers.join()) ?? servers[0]!, ...servers])) {
      try {
        const result = await tryAt(server);
        lastActive.set(servers.join(), server);
        return result;
      } catch (error) {
        operation.signal?.throwIfAborted();
        if (!isTransient(error)) throw error;
        if (error instanceof NoTicket) ticketless.push(error);
        problems.set(server, `${new URL(server).host} (${messageOf(error)})`);
      }
    }
    if (ticketless.length === new Set(servers).size) throw ticketless[0]!;
    throw new Unserved(
      `no name node served it: ${[...problems.values()].join(', ')}. ` +
        'List the HTTP address of each name node, or of HttpFS, in hdfs.url or GGFLOW_HDFS_URL',
    );
  }

  return retry({ ...WHILE_UNSERVED, signal: operation.signal }, tryEachServer);
}
