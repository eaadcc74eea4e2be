// Thrift's SASL transport, with the GSSAPI mechanism (RFC 4752).
//
// Each message of the opening is a status byte, a length and a payload. We name the mechanism and send our ticket, and
// the server answers with its proof. It then offers levels of protection, and we pick one. After that, each message is a
// length and a payload, which above the lowest level is signed, or signed and encrypted.
import type { SecurityContext } from '../../../base/gssapi.js';

export interface Transport {
  send(bytes: Buffer): void;
  /** The next bytes that arrive, which need not be a whole message. */
  receive(): Promise<Buffer>;
}

/** Hadoop's names for auth-conf, auth-int and auth, from the strongest down, with their bits. */
export const PROTECTIONS = { privacy: 4, integrity: 2, authentication: 1 };
export type Protection = keyof typeof PROTECTIONS;

const STATUS = { start: 1, ok: 2, bad: 3, error: 4, complete: 5 };
const LONGEST_OPENING_BYTES = 2 ** 20;
const LONGEST_FRAME_BYTES = 2 ** 30;
/** The most that three bytes can say. */
const OUR_BUFFER = [0xff, 0xff, 0xff];

/** The metastore speaks SASL, and we cannot agree. */
export class SaslRefusal extends Error {}

function framed(payload: Buffer): Buffer {
  const length = Buffer.alloc(4);
  length.writeUInt32BE(payload.length);
  return Buffer.concat([length, payload]);
}

function readerOf(wire: Transport): (length: number) => Promise<Buffer> {
  let rest: Buffer = Buffer.alloc(0);
  return async (length) => {
    const chunks = [rest];
    for (let held = rest.length; held < length; held += chunks.at(-1)!.length) chunks.push(await wire.receive());
    const bytes = Buffer.concat(chunks);
    rest = bytes.subarray(length);
    return bytes.subarray(0, length);
  };
}

function strongestOf(offer: Buffer, accepted: readonly Protection[]): Protection {
  const offered = (Object.keys(PROTECTIONS) as Protection[]).filter((level) => (offer[0] ?? 0) & PROTECTIONS[level]);
  const level = offered.find((each) => accepted.includes(each));
  if (level) return level;
  throw new SaslRefusal(`it offers ${offered.join(', ')}, and hadoop.rpc.protection allows ${accepted.join(', ')}`);
}

export async function saslTransport(
  wire: Transport,
  context: SecurityContext,
  accepted: readonly Protection[],
): Promise<Transport> {
  const take = readerOf(wire);
  const say = (status: number, payload: Buffer): void => wire.send(Buffer.concat([Buffer.of(status), framed(payload)]));

  async function frame(longest: number): Promise<Buffer> {
    const length = (await take(4)).readUInt32BE();
    if (length > longest) throw new Error('its answer is not SASL');
    return take(length);
  }

  async function hear(expected: number): Promise<Buffer> {
    const [status] = await take(1);
    if (status !== expected && status !== STATUS.bad && status !== STATUS.error)
      throw new Error('its answer is not SASL');
    const payload = await frame(LONGEST_OPENING_BYTES);
    if (status !== expected) throw new SaslRefusal(`it turned down the ticket: ${payload.toString().slice(0, 200)}`);
    return payload;
  }

  say(STATUS.start, Buffer.from('GSSAPI'));
  say(STATUS.ok, context.token);
  context.finish(await hear(STATUS.ok));
  say(STATUS.ok, Buffer.alloc(0));
  const level = strongestOf(context.unwrap(await hear(STATUS.ok), false), accepted);
  const isWrapped = level !== 'authentication';
  const isEncrypted = level === 'privacy';
  say(STATUS.complete, context.wrap(Buffer.of(PROTECTIONS[level], ...(isWrapped ? OUR_BUFFER : [0, 0, 0])), false));
  await hear(STATUS.complete);

  return {
    // As in Java's client, a message is one frame, whatever size of buffer the server named.
    send: (bytes) => wire.send(framed(isWrapped ? context.wrap(bytes, isEncrypted) : bytes)),
    async receive() {
      const payload = await frame(LONGEST_FRAME_BYTES);
      return isWrapped ? context.unwrap(payload, isEncrypted) : payload;
    },
  };
}
