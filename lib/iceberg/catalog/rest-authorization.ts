// The Authorization header of a login, and the OAuth2 token behind it.
import { Refusal, messageOf } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import { TRANSIENT, type Reply, type Request } from './rest-exchange.js';
import type { Login, OAuthClient } from './rest-login.js';

export interface Authorization {
  /** Completes "ggflow called it as ...". Unset for no login. */
  readonly identity?: string;
  readonly secrets: readonly string[];
  header(): Promise<string | undefined>;
  /** Set if a header that was turned down can be replaced. */
  readonly forget?: (header: string | undefined) => void;
}

type Send = (request: Request) => Promise<Reply>;

const base64Of = (user: string, password: string): string => Buffer.from(`${user}:${password}`).toString('base64');

function tokenRequest({ id, secret, isInHeader, form }: OAuthClient, url: string): Request {
  const basic = base64Of(id ?? '', secret);
  const inForm = { ...(id !== undefined && { client_id: id }), client_secret: secret };
  return {
    method: 'POST',
    url,
    headers: {
      'content-type': 'application/x-www-form-urlencoded',
      ...(isInHeader && { authorization: `Basic ${basic}` }),
    },
    body: new URLSearchParams({ grant_type: 'client_credentials', ...(!isInHeader && inForm), ...form }).toString(),
    secrets: [secret, basic, new URLSearchParams({ '': secret }).toString().slice(1)],
  };
}

function oauthAuthorization(label: string, client: OAuthClient, ownTokenUrl: string, send: Send): Authorization {
  const identity = client.id ? `the OAuth2 client ${client.id}` : 'an OAuth2 client with no id';
  const shared = singleFlight<void>();
  let header = client.firstToken && `Bearer ${client.firstToken}`;
  let renewAt = header ? Infinity : 0;

  async function signIn(): Promise<void> {
    // Not a NoReply: the caller's own request has not been sent.
    const reply = await send(tokenRequest(client, client.tokenUrl ?? ownTokenUrl)).catch((error: unknown) => {
      throw error instanceof Refusal ? error : new Error(messageOf(error));
    });
    const granted = reply.body as { access_token?: string; expires_in?: number } | undefined;
    if (!granted?.access_token) {
      const message = `Cannot sign in to the catalog ${label} as ${identity} (${reply.problem}). Check its secret and scope.`;
      throw TRANSIENT.includes(reply.status) ? new Error(message) : new Refusal(message);
    }
    header = `Bearer ${granted.access_token}`;
    const lifetime = granted.expires_in ?? client.lifetimeSeconds ?? Infinity;
    const usable = client.marginSeconds === undefined ? lifetime * 0.9 : lifetime - client.marginSeconds;
    renewAt = Date.now() + usable * 1000;
  }

  return {
    identity,
    secrets: [client.secret],
    async header() {
      if (Date.now() >= renewAt) await shared('', signIn);
      return header;
    },
    forget(refused) {
      if (refused === header) renewAt = 0;
    },
  };
}

export function authorizationOf(label: string, login: Login, ownTokenUrl: string, send: Send): Authorization {
  switch (login.kind) {
    case 'none':
      return { secrets: [], header: () => Promise.resolve(undefined) };
    case 'token':
      return {
        identity: 'the bearer of its token',
        secrets: [],
        header: () => Promise.resolve(`Bearer ${login.token}`),
      };
    case 'basic':
      return {
        identity: `the user ${login.username}`,
        secrets: [login.password],
        header: () => Promise.resolve(`Basic ${base64Of(login.username, login.password)}`),
      };
    case 'oauth2':
      return oauthAuthorization(label, login, ownTokenUrl, send);
  }
}
