// One HTTP request to a REST catalog or its token server, and the reply.
import { messageOf } from '../../base/errors.js';
import { withoutSecrets } from '../../base/secrets.js';
import { parseJson } from '../format/json.js';

export interface Request {
  readonly method: string;
  readonly url: string;
  /** Their names are in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
  /** Whatever of it must not come back in a complaint. */
  readonly secrets: readonly (string | undefined)[];
}

export interface Reply {
  readonly status: number;
  /** Parsed JSON, or undefined if the reply was not that. */
  readonly body: unknown;
  /** For an error: the status and what the server said of it. */
  readonly problem: string;
}

/** The request may have reached the server, but no whole reply came back. */
export class NoReply extends Error {}

export const TRANSIENT = [408, 429, 500, 502, 503, 504];

interface Complaint {
  error?: string | { message?: string };
  error_description?: string;
  /** From AWS, before the request reaches the catalog. */
  message?: string;
  Message?: string;
}

function replyOf(status: number, text: string, { secrets }: Request): Reply {
  let body;
  try {
    body = parseJson(text) as Complaint | null;
  } catch {
    return { status, body: undefined, problem: `HTTP ${status}, without JSON` };
  }
  const own = typeof body?.error === 'string' ? (body.error_description ?? body.error) : body?.error?.message;
  const said = own ?? body?.message ?? body?.Message;
  const cause = said ? `: ${withoutSecrets(String(said), secrets).slice(0, 500)}` : '';
  return { status, body, problem: `HTTP ${status}${cause}` };
}

export async function exchange(label: string, request: Request, timeoutMs: number): Promise<Reply> {
  const { url, method, headers, body, secrets } = request;
  try {
    const signal = AbortSignal.timeout(timeoutMs);
    const response = await fetch(url, { method, headers, body, redirect: 'manual', signal });
    return replyOf(response.status, await response.text(), request);
  } catch (error) {
    const cause = withoutSecrets(messageOf((error as Error).cause ?? error), secrets);
    throw new NoReply(`The catalog ${label} did not answer: ${cause}`);
  }
}
