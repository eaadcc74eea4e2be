// Delegation tokens, by which a Kerberised HDFS knows us.
//
// A data node takes no Kerberos ticket. A name node would make it a new token for each request that came with a ticket,
// and keep that for days. So the ticket is shown once, by SPNEGO, in exchange for one token that goes with every request.
// The server proves itself in that exchange. A token is replaced after an hour, or sooner if it is turned down.
import { text } from 'node:stream/consumers';
import { Refusal, messageOf } from '../../base/errors.js';
import { openContext, type KerberosLogin } from '../../base/kerberos.js';
import { singleFlight } from '../../base/single-flight.js';
import { errorOf, send, type Caller } from './webhdfs-request.js';

const KEEP_MS = 3600_000;

const tokens = new Map<string, { readonly caller: Caller; readonly untilMs: number }>();
const shared = singleFlight<Caller>();

async function fetchToken(server: string, login: KerberosLogin, ca?: string): Promise<Caller> {
  const url = new URL(`${server}/?op=GETDELEGATIONTOKEN`);
  const context = await openContext(login, { type: 'service', text: `HTTP@${url.hostname}` }, 'spnego');
  const ticket = context.token.toString('base64');
  const caller = { name: context.principal, isKerberos: true, secret: ticket };
  try {
    const response = await send(url, { method: 'GET', headers: { Authorization: `Negotiate ${ticket}` }, ca });
    const proof = /^Negotiate (\S+)/i.exec(response.headers['www-authenticate'] ?? '')?.[1];
    if (response.statusCode !== 200) {
      const error = await errorOf(response, caller);
      if (error.exception || ![401, 403].includes(error.status)) throw error;
      throw new Refusal(
        `HDFS at ${url.host} turned down the Kerberos ticket of ${caller.name} (HTTP ${error.status}). ` +
          `Check the clocks, and that the server has the key of HTTP/${url.hostname}.`,
      );
    }
    const body = await text(response);
    try {
      if (!proof) throw new Error('it sent no proof');
      context.finish(Buffer.from(proof, 'base64'));
    } catch (error) {
      throw new Refusal(
        `HDFS at ${url.host} did not show ${caller.name} by Kerberos who it is: ${messageOf(error)}. ` +
          'If it does not use Kerberos, set hdfs.kerberos-authentication: false.',
      );
    }
    // A parser's complaint would quote the token.
    const token = /"urlString"\s*:\s*"([\w-]+)"/.exec(body)?.[1];
    if (!token)
      throw new Refusal(`HDFS at ${url.host} gave ${caller.name} no delegation token. Check its security settings.`);
    return { ...caller, secret: token };
  } finally {
    context.close();
  }
}

/** Its secret is the token. One that has been turned down is not given again. */
export async function tokenFor(server: string, login: KerberosLogin, ca?: string, refused?: Caller): Promise<Caller> {
  const key = JSON.stringify([server, login]);
  const held = tokens.get(key);
  if (held && held.caller !== refused && Date.now() < held.untilMs) return held.caller;
  return shared(key, async () => {
    const caller = await fetchToken(server, login, ca);
    tokens.set(key, { caller, untilMs: Date.now() + KEEP_MS });
    return caller;
  });
}

export const refusesToken = (status: number, complaint: string): boolean =>
  status === 401 ||
  (status !== 404 && /InvalidToken|token .* (is|has) expired|can't be found in cache/i.test(complaint));
