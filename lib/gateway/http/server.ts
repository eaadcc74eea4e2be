// The gateway's listener: admits a request, hands it to its front, and turns an error into an answer.
import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { Socket } from 'node:net';
import { Refusal, messageOf } from '../../base/errors.js';
import type { Log } from '../../base/log.js';
import type { Exchange, Front } from './exchange.js';
import { Rejection, explanationOf, httpStatusOf } from './rejection.js';

export interface ListenOptions {
  readonly host: string;
  readonly port: number;
  /** With `ca`, every client must show a certificate that it has signed. */
  readonly tls?: { readonly cert: Buffer; readonly key: Buffer; readonly ca?: Buffer };
  readonly admits: Admission;
  /** By the first part of the path. */
  readonly fronts: ReadonlyMap<string, Front>;
  readonly log: Log;
}

const OPTIONS = {
  // PXF sends up to six headers for each of 1,600 columns, and a filter.
  maxHeaderSize: 2 ** 21,
  // A segment may connect, and have nothing to send for hours. TCP's probes find the ones that have died.
  requestTimeout: 0,
  headersTimeout: 0,
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
  keepAliveTimeout: 120_000,
};
/** Long enough to read an answer. */
const GRACE_MS = 3000;

/** A gpfdist client shows only the status line, and a PXF client only the body. */
function refuse({ request, response }: Exchange, status: number, message: string): void {
  // The wrapper loses the message unless all three are there.
  const body = Buffer.from(JSON.stringify({ message, hint: 'The PXF server here is a ggflow gateway.', trace: '' }));
  const headers = { 'Content-Type': 'application/json', 'Content-Length': body.length, Connection: 'close' };
  response.writeHead(status, Buffer.from(message).toString('latin1'), headers).write(body);
  // Closing a socket that has unread bytes resets it, and the answer could be lost.
  const end = (): void => void response.end();
  if (request.complete) end();
  else request.resume().once('close', end);
  setTimeout(() => request.socket.destroy(), GRACE_MS).unref();
}

async function answer({ admits, fronts, log }: ListenOptions, request: IncomingMessage, response: ServerResponse) {
  const hangUp = new AbortController();
  response.once('close', () => response.writableFinished || hangUp.abort(new Error('The segment hung up.')));
  const path = request.url ?? '';
  const address = request.socket.remoteAddress ?? '';
  const exchange = { request, response, path, signal: hangUp.signal };
  const front = fronts.get(path.split('/')[1] ?? '');
  try {
    if (!(await admits(address)))
      throw new Rejection(403, `${address} is not a segment host of the gateway's cluster. See its --allow flag.`);
    if (!front) throw new Rejection(404, 'The gateway serves nothing at this path.');
    await front.serve(exchange);
  } catch (error) {
    if (hangUp.signal.aborted) return;
    const message = explanationOf(error);
    log(
      error instanceof Refusal ? 'WARNING' : 'ERROR',
      `${address} ${request.method} ${path.slice(0, 200)}: ${message}`,
    );
    if (response.headersSent) front!.interrupt(exchange, message);
    else refuse(exchange, httpStatusOf(error), message);
  }
}

export async function listen(listening: ListenOptions): Promise<Server> {
  const { host, port, tls, admits } = listening;
  const server = tls ? createTlsServer({ ...OPTIONS, ...tls, requestCert: Boolean(tls.ca) }) : createServer(OPTIONS);
  // Past the default count, headers are dropped without a word.
  server.maxHeadersCount = 0;
  server.on('request', (request, response) => void answer(listening, request, response));
  server.on('connection', (socket: Socket) => {
    const showOut = (): void => void setTimeout(() => socket.destroy(), GRACE_MS).unref();
    admits(socket.remoteAddress ?? '').then((isAdmitted) => isAdmitted || showOut(), showOut);
  });
  await once(server.listen({ host, port, backlog: 4096 }), 'listening').catch((error: unknown) => {
    throw new Refusal(`Cannot listen on ${host}:${port}: ${messageOf(error)}. Give --listen another address.`);
  });
  return server;
}

export type Admission = (address: string) => Promise<boolean>;
