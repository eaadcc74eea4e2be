import { Refusal } from '../../base/errors.js';
import { retry, type RetryPolicy } from '../../base/retry.js';
import { stringifyJson } from '../format/json.js';
import type { Properties } from '../format/metadata.js';
import { authorizationOf } from './rest-authorization.js';
import { NoReply, TRANSIENT, exchange, type Reply, type Request } from './rest-exchange.js';
import { isSigned, loginOf } from './rest-login.js';

const WHILE_UNANSWERED: RetryPolicy = { pausesMs: [100, 400, 1500], isTransient: (error) => error instanceof NoReply };

/** A path is below the catalog's `v1/`, unless it is a whole URL. A table's own token is tried first. */
export interface RestClient {
  /** The catalog's URL, with no slash at its end. */
  readonly base: string;
  /** Completes "ggflow called it as ...". */
  identity(): string;
  /** Repeated a few times while the server is unreachable or overloaded. */
  get(path: string, tableToken?: string): Promise<Reply>;
  /** Repeated only after a token was turned down, which applies nothing. */
  post(path: string, body: unknown, tableToken?: string): Promise<Reply>;
  delete(path: string): Promise<Reply>;
}

const TOKEN_REJECTED = [401, 419];
const SECRET_HEADER = /auth|token|key|secret|passw|cookie/;

function customHeaders(label: string, properties: Properties): Record<string, string> {
  const entries = Object.entries(properties)
    .filter(([key]) => key.startsWith('header.'))
    .map(([key, value]) => [key.slice('header.'.length).toLowerCase(), value.trim()] as const);
  // `fetch` would quote the secret in its own complaint.
  if (
    [properties.token?.trim() ?? '', ...entries.map(([, value]) => value)].some((each) => /[^\t\x20-\xff]/.test(each))
  )
    throw new Refusal(
      `The token or a header of the catalog ${label} holds a line break or the like. Put it on one line.`,
    );
  return Object.fromEntries(entries);
}

/** Each without its scheme, such as `Bearer`. */
const secretsIn = (headers: Request['headers']): string[] =>
  Object.entries(headers).flatMap(([name, value]) => (SECRET_HEADER.test(name) ? [value.replace(/^\w+ /, '')] : []));

/** HTTP to a REST catalog, with its login and its signature. */
export async function restClient(label: string, uri: string, properties: Properties): Promise<RestClient> {
  const base = uri.replace(/\/+$/, '');
  const timeoutMs = Number(properties['rest.timeout-ms']) || 60_000;
  const custom = customHeaders(label, properties);
  const login = loginOf(label, properties);
  const signer = isSigned(properties) ? await (await import('./sigv4.js')).sigV4Signer(label, properties) : undefined;

  async function deliver(bare: Request): Promise<Reply> {
    const headers = { ...custom, ...bare.headers };
    const request = { ...bare, headers, secrets: [...bare.secrets, ...secretsIn(headers)] };
    // A token server elsewhere is not AWS's, and is not shown the session token.
    const isToCatalog = new URL(request.url).origin === new URL(base).origin;
    return exchange(label, signer && isToCatalog ? await signer.sign(request) : request, timeoutMs);
  }

  if (login.kind === 'oauth2' && login.tokenUrl !== undefined && !URL.canParse(login.tokenUrl))
    throw new Refusal(`The URL of the token server of the catalog ${label} is malformed.`);
  const authorization = authorizationOf(label, login, `${base}/v1/oauth/tokens`, deliver);
  const isBearer = login.kind === 'token' || login.kind === 'oauth2';

  async function send(method: string, path: string, body?: unknown, tableToken?: string): Promise<Reply> {
    const sendWith = (header: string | undefined): Promise<Reply> =>
      deliver({
        method,
        url: /^https?:\/\//i.test(path) ? path : `${base}/v1/${path}`,
        headers: {
          'content-type': custom['content-type'] ?? 'application/json',
          ...(header && { authorization: header }),
        },
        body: body === undefined ? undefined : stringifyJson(body),
        secrets: authorization.secrets,
      });
    if (tableToken && isBearer) {
      const reply = await sendWith(`Bearer ${tableToken}`);
      if (!TOKEN_REJECTED.includes(reply.status)) return reply;
    }
    const header = await authorization.header();
    const reply = await sendWith(header);
    if (!TOKEN_REJECTED.includes(reply.status) || !authorization.forget) return reply;
    authorization.forget(header);
    return sendWith(await authorization.header());
  }

  return {
    base,
    identity() {
      const byHeader = secretsIn(custom).length > 0 ? 'the sender of its headers' : 'an anonymous user';
      return [authorization.identity, signer?.describe()].filter(Boolean).join(' and ') || byHeader;
    },
    post: (path, body, tableToken) => send('POST', path, body, tableToken),
    delete: (path) => send('DELETE', path),
    get: (path, tableToken) =>
      retry(WHILE_UNANSWERED, async (isLastTry) => {
        const reply = await send('GET', path, undefined, tableToken);
        if (TRANSIENT.includes(reply.status) && !isLastTry) throw new NoReply();
        return reply;
      }),
  };
}
