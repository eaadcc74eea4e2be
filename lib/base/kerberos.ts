// Who we are to Kerberos, and how that lasts through a job of any length.
//
// Every connection asks for the ticket anew. From a keytab, it is kept in this process's memory, and the library gets
// another once half of its life has gone. A user's ticket cache is read each time, so a new `kinit` is seen at once. While
// the process lives, it renews that ticket at half of what is left, since an expired one cannot be renewed.
import { execFile } from 'node:child_process';
import { access, constants } from 'node:fs/promises';
import { promisify } from 'node:util';
import pLimit from 'p-limit';
import { Refusal, messageOf } from './errors.js';
import type { Credential, Mechanism, Name, SecurityContext } from './gssapi.js';

/** Plain JSON, with no secret. With nothing set, it is the ticket in the user's default cache. */
export interface KerberosLogin {
  readonly principal?: string;
  readonly keytab?: string;
  readonly ticketCache?: string;
}

export interface KerberosContext extends SecurityContext {
  readonly principal: string;
}

/** There is no ticket. That is no refusal, as the KDC may come back or the user may run kinit. */
export class NoTicket extends Error {}

const KINIT_TIMEOUT_MS = 60_000;
const LONGEST_PAUSE_MS = 86_400_000;
const SHORTEST_PAUSE_MS = 1000;

/** A cache is emptied while it is refreshed, and a silent KDC must not take up all of Node's threads. */
const inTurn = pLimit(1);

const loadGssapi = () =>
  import('./gssapi.js').catch((error: unknown) => {
    throw new Refusal(
      `Kerberos cannot be used on this machine: ${messageOf(error).split('\n')[0]!}. Install MIT Kerberos's libraries ` +
        "(libgssapi-krb5-2 or krb5-libs), and ggflow with npm's optional packages.",
    );
  });

function describe({ principal, keytab, ticketCache }: KerberosLogin): string {
  const cache = ticketCache ? `the ticket cache ${ticketCache}` : "the user's ticket cache";
  return `${principal ?? 'the principal'} in ${keytab ? `the keytab ${keytab}` : cache}`;
}

function storeOf({ principal, keytab, ticketCache }: KerberosLogin): Record<string, string> {
  if (keytab) return { client_keytab: `FILE:${keytab}`, ccache: `MEMORY:ggflow ${principal ?? ''} ${keytab}` };
  return ticketCache ? { ccache: ticketCache } : {};
}

async function acquire(login: KerberosLogin, mechanism: Mechanism): Promise<Credential> {
  const { acquireCredential } = await loadGssapi();
  try {
    if (login.keytab) await access(login.keytab, constants.R_OK);
    return await acquireCredential(mechanism, login.principal, storeOf(login));
  } catch (error) {
    const next = login.keytab
      ? 'Check the keytab with "klist -k", and the KDC in krb5.conf.'
      : 'Run kinit as the user that ggflow runs as, or set kerberos.keytab.';
    throw new NoTicket(`There is no Kerberos ticket for ${describe(login)}: ${messageOf(error)}. ${next}`);
  }
}

const renewing = new Set<string>();

function keepRenewed(login: KerberosLogin, { principal, secondsLeft }: Credential): void {
  const key = JSON.stringify(login);
  const pauseMs = Math.min(secondsLeft * 500, LONGEST_PAUSE_MS);
  if (login.keytab || renewing.has(key) || pauseMs < SHORTEST_PAUSE_MS) return;
  async function renew(): Promise<void> {
    renewing.delete(key);
    const flags = ['-R', ...(login.ticketCache ? ['-c', login.ticketCache] : []), '--', principal];
    const options = { timeout: KINIT_TIMEOUT_MS, env: process.env };
    // If it cannot be renewed, it serves to its end. The error after that says what to do.
    await inTurn(() => promisify(execFile)('kinit', flags, options)).catch(() => undefined);
    await principalOf(login).catch(() => undefined);
  }
  renewing.add(key);
  setTimeout(() => void renew(), pauseMs).unref();
}

async function signIn(login: KerberosLogin): Promise<string> {
  const credential = await acquire(login, 'kerberos');
  keepRenewed(login, credential);
  credential.release();
  return credential.principal;
}

/** Throws NoTicket. */
export const principalOf = (login: KerberosLogin): Promise<string> => inTurn(() => signIn(login));

/** Gets a ticket for the service, or throws NoTicket. The caller closes the context. */
export const openContext = (login: KerberosLogin, service: Name, mechanism: Mechanism): Promise<KerberosContext> =>
  inTurn(async () => {
    const { beginContext } = await loadGssapi();
    // SPNEGO would hide why there is no ticket.
    const principal = await signIn(login);
    const context = await beginContext(await acquire(login, mechanism), service).catch((error: unknown) => {
      throw new NoTicket(
        `Kerberos gave ${principal} no ticket for ${service.text}: ${messageOf(error)}. ` +
          "Check that the server is named as in its principal, and the KDC and the server's realm in krb5.conf.",
      );
    });
    return { ...context, principal };
  });
