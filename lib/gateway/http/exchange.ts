// Reading a segment's request, and answering it at the segment's own pace.
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Refusal } from '../../base/errors.js';

export interface Exchange {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly path: string;
  /** Fires when the segment hangs up, which is how LIMIT and a cancel show. */
  readonly signal: AbortSignal;
}

export interface Front {
  serve(exchange: Exchange): Promise<void>;
  /** Ends a response that has begun, so that the statement fails with this message. */
  interrupt(exchange: Exchange, message: string): void;
}

/** A header that comes twice could have been smuggled in through a URL or an option. */
export function optionalHeader({ request }: Exchange, name: string): string | undefined {
  const [value, ...more] = request.headersDistinct[name.toLowerCase()] ?? [];
  if (more.length > 0) throw new Refusal(`The request has the header ${name} twice.`);
  return value && Buffer.from(value, 'latin1').toString();
}

export function header(exchange: Exchange, name: string, pattern = /^.{1,256}$/): string {
  const value = optionalHeader(exchange, name);
  if (value !== undefined && pattern.test(value)) return value;
  throw new Refusal(`The request's header ${name} is ${value === undefined ? 'missing' : 'malformed'}.`);
}

export interface SegmentPlace {
  readonly segment: number;
  readonly segments: number;
}

export function segmentPlaceOf(exchange: Exchange): SegmentPlace {
  const segment = Number(header(exchange, 'X-GP-SEGMENT-ID', /^(?:-1|\d{1,5})$/));
  const segments = Number(header(exchange, 'X-GP-SEGMENT-COUNT', /^[1-9]\d{0,4}$/));
  if (segment < 0) throw new Refusal("Only segments are served. Give a foreign table mpp_execute 'all segments'.");
  if (segment >= segments) throw new Refusal(`There is no segment ${segment} among ${segments}.`);
  return { segment, segments };
}

export async function send({ response, signal }: Exchange, bytes: Buffer): Promise<void> {
  signal.throwIfAborted();
  if (!response.write(bytes)) await once(response, 'drain', { signal });
}
