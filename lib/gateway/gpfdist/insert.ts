// INSERT into an attached table: each segment that has rows posts them, tagged with the insert's id.
// A delete comes the same way, as one row.
import { once, setMaxListeners } from 'node:events';
import { Refusal } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import { fieldById } from '../../iceberg/format/schema.js';
import type { Tuples } from '../../postgres/tuples.js';
import { requireWritable } from '../../transfer/insert/writable.js';
import { endedInserts } from '../../transfer/publication/records.js';
import { sentColumn } from '../../transfer/types/binary-cells.js';
import { readAttachment, type Attachment } from '../attached/attachment.js';
import { outdated } from '../attached/columns.js';
import { FIRST_ANSWER } from '../attached/last-error.js';
import { TAG_LENGTH, claimedId, deletingSecret, verifyTag } from '../attached/tag.js';
import { header, optionalHeader, segmentPlaceOf, type Exchange } from '../http/exchange.js';
import { Rejection } from '../http/rejection.js';
import { pickCatalog } from '../shared/catalogs.js';
import type { Gateway } from '../shared/gateway.js';
import { openInsert, writeStream, type OpenSqlInsert } from '../shared/insert-stream.js';
import { transactionWatch } from '../shared/transaction-watch.js';
import { tuplesOfBody } from './body.js';
import { recordDelete } from './delete.js';
import { PostedStream } from './posts.js';
import { refusalRecorder } from './refusals.js';
import { loadAttached, type AttachmentAddress } from './table.js';

/** A running INSERT, whose tag has been verified. */
interface Caller {
  readonly database: string;
  readonly attachment: Attachment;
  readonly id: string;
  readonly tag: Buffer;
  readonly isDelete: boolean;
  /** Fires when the transaction has ended. */
  readonly signal: AbortSignal;
}

/** A body is 64 KB by default, or else one long row. */
const LARGEST_BODY = 64 * 2 ** 20;
/** Streams that have ended, or have no rows yet, are remembered until this many newer ones have begun. */
const REMEMBERED_STREAMS = 50_000;

const FIRST_BYTES_MS = 500;

/** Just enough of a body to tell whose it is, if that comes soon. */
async function readStart({ request }: Exchange): Promise<Buffer> {
  await once(request, 'readable', { signal: AbortSignal.timeout(FIRST_BYTES_MS) }).catch(() => undefined);
  return (request.read() as Buffer | null) ?? Buffer.alloc(0);
}

async function readBody(exchange: Exchange): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of exchange.request) chunks.push(chunk as Buffer);
  return chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks);
}

export function attachedInserts(gateway: Gateway): (exchange: Exchange, address: AttachmentAddress) => Promise<void> {
  const { connections } = gateway;
  const watch = transactionWatch(connections, (database, id) => gateway.publish(database, id));
  const authenticating = singleFlight<Caller>(1000);
  const opening = singleFlight<OpenSqlInsert>(1000);
  const streams = new Map<string, PostedStream>();
  /** The last post has no rows to tell whose it is. */
  const insertIds = new WeakMap<PostedStream, string>();
  const refuse = refusalRecorder(connections);

  async function authenticate({ database, id: attachmentId }: AttachmentAddress, tag: string): Promise<Caller> {
    return connections.shared(database, async (session) => {
      const attachment = await readAttachment(session, attachmentId);
      const deleteId = verifyTag(tag, deletingSecret(attachment.secret));
      const id = deleteId ?? verifyTag(tag, attachment.secret);
      if (!id || !attachment.isWritable || (await endedInserts(session, [id])).length > 0)
        throw new Rejection(403, 'permission denied: these rows are not those of a running INSERT.');
      const signal = watch(database, id);
      setMaxListeners(0, signal);
      return { database, attachment, id, tag: Buffer.from(tag), isDelete: deleteId !== undefined, signal };
    });
  }

  async function open({ database, attachment, id }: Caller): Promise<OpenSqlInsert> {
    gateway.keepSwept(database);
    const table = await loadAttached(gateway, attachment);
    requireWritable(attachment.table, table.metadata, true);
    const where = {
      catalog: pickCatalog(gateway.catalogs, attachment),
      label: attachment.table,
      branch: attachment.ref,
    };
    return openInsert(connections, { id, attachment: attachment.id, database, table, ...where });
  }

  async function write(caller: Caller, segment: number, bodies: AsyncIterable<Buffer>): Promise<void> {
    const { attachment, id, tag, signal } = caller;
    const insert = await opening(id, () => open(caller));
    const columns = attachment.columns.map(({ field: { id, name }, type }) => {
      const field = fieldById(insert.schema, id);
      if (!field) throw outdated(attachment, `its column "${name}" has been dropped`);
      return sentColumn(field, type);
    });
    async function* tuples(padding: number): AsyncGenerator<Tuples> {
      let last: Tuples | undefined;
      for await (const body of bodies) {
        last = tuplesOfBody(body, { tag, columns, padding }, last);
        yield last;
      }
    }
    await writeStream(connections, insert, { segment, columns: columns.map(({ wire }) => wire), tuples, signal });
  }

  function newStream(address: AttachmentAddress, segment: number): PostedStream {
    const stream = new PostedStream(async (bodies, first) => {
      const tag = first.toString('latin1', 0, TAG_LENGTH);
      const caller = await authenticating(JSON.stringify([address, tag]), () => authenticate(address, tag));
      const { id, isDelete, signal } = caller;
      insertIds.set(stream, id);
      signal.throwIfAborted();
      signal.addEventListener('abort', () => stream.abort(signal.reason as Error));
      if (isDelete) await recordDelete(gateway, caller, bodies);
      else await gateway.withinCapacity(() => write(caller, segment, bodies));
    });
    return stream;
  }

  function begin(key: string, stream: PostedStream): void {
    // A late copy of a first post cannot be told from a new stream. Either way, the rows so far must not count.
    streams.get(key)?.abort(new Rejection(409, 'The stream was begun again. Run the statement again.'));
    streams.delete(key);
    streams.set(key, stream);
    for (const [oldKey, { isBusy }] of streams) {
      if (streams.size <= REMEMBERED_STREAMS) break;
      if (!isBusy) streams.delete(oldKey);
    }
  }

  return async (exchange, address) => {
    const { segment } = segmentPlaceOf(exchange);
    const statement = [header(exchange, 'X-GP-XID', /^[\d-]{1,40}$/), header(exchange, 'X-GP-CID', /^[\da-f]{1,8}$/)];
    const key = JSON.stringify([exchange.path, ...statement, segment]);
    const sequence = Number(header(exchange, 'X-GP-SEQ', /^[1-9]\d{0,14}$/));
    const isDone = optionalHeader(exchange, 'X-GP-DONE') !== undefined;
    const isTooLarge = Number(header(exchange, 'Content-Length', /^\d+$/)) > LARGEST_BODY;
    const body = await (isTooLarge ? readStart(exchange) : readBody(exchange));
    try {
      if (isTooLarge)
        throw new Rejection(413, 'A row, or writable_external_table_bufsize, is over the limit of 64 MB.');
      if (sequence === 1 && body.length > 0) throw new Refusal('The first request of an insert must have no rows.');
      if (sequence === 1 && !isDone) begin(key, newStream(address, segment));
      const stream = streams.get(key);
      if (!stream)
        throw new Rejection(409, 'The gateway has lost the start of this insert, as after a restart. Run it again.');
      await stream.accept({ sequence, isDone, body });
    } catch (error) {
      const stream = streams.get(key);
      const id = (stream && insertIds.get(stream)) ?? claimedId(body);
      throw id ? await refuse(address, id, error) : error;
    }
    exchange.response
      .writeHead(200, sequence === 1 ? FIRST_ANSWER : 'OK', { 'X-GP-PROTO': 0, 'Content-Length': 0 })
      .end();
  };
}
