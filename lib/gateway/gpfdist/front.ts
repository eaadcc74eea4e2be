// The front for attached tables and offloaded leaves, which speaks the protocol of the server's own gpfdist.
import { Refusal } from '../../base/errors.js';
import { parseAttachmentPath } from '../attached/attachment.js';
import { header, optionalHeader, type Front } from '../http/exchange.js';
import { Rejection } from '../http/rejection.js';
import type { Gateway } from '../shared/gateway.js';
import { coldReads } from './cold.js';
import { attachedInserts } from './insert.js';
import { attachedReads, frame } from './read.js';

export function gpfdistFront(gateway: Gateway): Front {
  const read = attachedReads(gateway);
  const readCold = coldReads(gateway);
  const write = attachedInserts(gateway);
  return {
    async serve(exchange) {
      const address = parseAttachmentPath(exchange.path);
      if (!address) throw new Rejection(404, 'This is not the URL of an attached table.');
      // A foreign table's options can aim its requests here, with headers of their owner's choosing.
      if (optionalHeader(exchange, 'X-GP-PXF-API-VERSION') !== undefined)
        throw new Refusal('An attached table cannot be reached through PXF.');
      const { method } = exchange.request;
      if (method !== 'GET' && method !== 'POST') throw new Rejection(405, 'Only GET and POST are served.');
      header(exchange, 'X-GP-PROTO', method === 'GET' ? /^1$/ : /^0$/);
      if (method === 'GET') await (address.isCold ? readCold : read)(exchange, address);
      // COPY FROM on version 6 sends the rows of an external leaf to its URL.
      else if (address.isCold) throw new Rejection(403, 'An offloaded leaf takes no rows. Recall it first.');
      else await write(exchange, address);
    },
    interrupt: ({ response }, message) => void response.end(frame('E', Buffer.from(message))),
  };
}
