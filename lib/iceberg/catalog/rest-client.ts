import { Refusal, messageOf } from '../../base/errors.js';
import { retry, type RetryPolicy } from '../../base/retry.js';
import { parseJson, stringifyJson } from '../format/json.js';
import type { Properties } from '../format/metadata.js';

export interface Reply {
  readonly status: number;
  /** Parsed JSON, or undefined if the reply was not that. */
  readonly body: unknown;
  /** For an error: the status and what the server said of it. */
  readonly problem: string;
}

/** The request may have reached the server, but no whole reply came back. */
export class NoReply extends Error {}

const WHILE_UNANSWERED: RetryPolicy = { pausesMs: [100, 400, 1500], isTransient: (error) => error instanceof NoReply };

export interface RestClient {
  /** Repeated a few times while the server is unreachable or overloaded. */
  get(path: string): Promise<Reply>;
  /** Repeated only after a token was turned down, which applies nothing. A table's own token is tried first. */
  post(path: string, body: unknown, tableToken?: string): Promise<Reply>;
  delete(path: string): Promise<Reply>;
}

const TRANSIENT = [408, 429, 500, 502, 503, 504];
const TOKEN_REJECTED = [401, 419];

function replyOf(status: number, text: string): Reply {
  let body;
  try {
    body = parseJson(text) as { error?: string | { message?: string }; error_description?: string } | null;
  } catch {
    return { status, body: undefined, problem: `HTTP ${status}, without JSON` };
  }
  const said = typeof body?.error === 'string' ? (body.error_description ?? body.error) : body?.error?.message;
  return { status, body, problem: `HTTP ${status}${said ? `: ${String(said).slice(0, 500)}` : ''}` };
}

/** HTTP to a REST catalog, with a bearer `token` or one got for an OAuth2 client `credential`. */
export function restClient(label: string, uri: string, properties: Properties): RestClient {
  const root = `${uri.replace(/\/+$/, '')}/v1/`;
  const timeoutMs = Number(properties['rest.timeout-ms']) || 60_000;
  const custom = Object.entries(properties).filter(([key]) => key.startsWith('header.'));
  const customHeaders = Object.fromEntries(custom.map(([key, value]) => [key.slice('header.'.length), value]));
  // `fetch` would quote the secret in its own complaint.
  if ([properties.token ?? '', ...Object.values(customHeaders)].some((value) => /[^\t\x20-\xff]/.test(value.trim())))
    throw new Refusal(
      `The token or a header of the catalog ${label} holds a line break or the like. Put it on one line.`,
    );
  let token = properties.token?.trim();
  let renewAt = token ? Infinity : 0;

  async function exchange(url: string, init: RequestInit): Promise<Reply> {
    try {
      const response = await fetch(url, { ...init, redirect: 'manual', signal: AbortSignal.timeout(timeoutMs) });
      return replyOf(response.status, await response.text());
    } catch (error) {
      throw new NoReply(`The catalog ${label} did not answer: ${messageOf((error as Error).cause ?? error)}`);
    }
  }

  async function signIn(credential: string): Promise<void> {
    const colon = credential.indexOf(':');
    const body = new URLSearchParams({
      grant_type: 'client_credentials',
      ...(colon >= 0 && { client_id: credential.slice(0, colon) }),
      client_secret: credential.slice(colon + 1),
      scope: properties.scope ?? 'catalog',
    });
    for (const key of ['audience', 'resource']) if (properties[key]) body.set(key, properties[key]);
    const url = properties['oauth2-server-uri'] ?? `${root}oauth/tokens`;
    // Not a NoReply: the caller's own request has not been sent.
    const reply = await exchange(url, { method: 'POST', headers: customHeaders, body }).catch((error: unknown) => {
      throw new Error(messageOf(error));
    });
    const granted = reply.body as { access_token?: string; expires_in?: number } | undefined;
    if (!granted?.access_token) {
      const message = `Cannot sign in to the catalog ${label} (${reply.problem}). Check its credential and scope.`;
      throw TRANSIENT.includes(reply.status) ? new Error(message) : new Refusal(message);
    }
    token = granted.access_token;
    renewAt = Date.now() + (granted.expires_in ?? Infinity) * 900;
  }

  async function send(method: string, path: string, body?: unknown, tableToken?: string): Promise<Reply> {
    const { credential } = properties;
    const once = async (): Promise<Reply> => {
      if (credential && Date.now() >= renewAt) await signIn(credential);
      const headers = {
        'Content-Type': 'application/json',
        ...customHeaders,
        ...(token && { Authorization: `Bearer ${tableToken ?? token}` }),
      };
      return exchange(root + path, { method, headers, body: body === undefined ? undefined : stringifyJson(body) });
    };
    const reply = await once();
    if (!TOKEN_REJECTED.includes(reply.status)) return reply;
    if (tableToken) return send(method, path, body);
    if (!credential) return reply;
    renewAt = 0;
    return once();
  }

  return {
    post: (path, body, tableToken) => send('POST', path, body, tableToken),
    delete: (path) => send('DELETE', path),
    get: (path) =>
      retry(WHILE_UNANSWERED, async (isLastTry) => {
        const reply = await send('GET', path);
        if (TRANSIENT.includes(reply.status) && !isLastTry) throw new NoReply();
        return reply;
      }),
  };
}
