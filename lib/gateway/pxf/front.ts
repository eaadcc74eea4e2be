// The front for foreign tables of pxf_fdw, in place of a PXF server.
import { Refusal } from '../../base/errors.js';
import { optionalHeader, type Front } from '../http/exchange.js';
import type { Gateway } from '../shared/gateway.js';
import { foreignInserts } from './insert.js';
import { foreignReads } from './read.js';
import { parsePxfRequest } from './request.js';

/** The wrapper shows what follows this, in a row that it cannot parse. */
const ERROR_MARK = 'PXFERRMSG> ';
/** Version 6 parses nothing until it has so many bytes. */
const WRAPPER_BUFFER_BYTES = 65_536;
/** The wrapper reports a broken connection at once, and drops what it has not parsed. */
const PARSING_MS = 10_000;

export function pxfFront(gateway: Gateway): Front {
  const routes = new Map([
    ['GET /pxf/read', foreignReads(gateway)],
    ['POST /pxf/write', foreignInserts(gateway)],
  ]);
  return {
    async serve(exchange) {
      const route = `${exchange.request.method} ${exchange.path}`;
      // The stream that is meant closes by itself.
      if (route === 'POST /pxf/cancel') return void exchange.response.end();
      // An external table's URL can aim its requests here, with headers of its owner's choosing.
      if (optionalHeader(exchange, 'X-GP-PROTO') !== undefined) throw new Refusal('This path is for pxf_fdw alone.');
      const serve = routes.get(route);
      if (!serve) throw new Refusal('Only /pxf/read and /pxf/write are served. Drop the option ext_protocol_version.');
      await serve(exchange, parsePxfRequest(exchange, gateway.catalogs));
    },
    interrupt({ request: { headers, socket }, response }, message) {
      // Too many values in either format, and then a broken connection, in case bad rows are being skipped.
      const surplus = ',\t'.repeat(Number(headers['x-gp-attrs']));
      const row = `${surplus}${ERROR_MARK}${message.replace(/["\\]/g, "'")}\n`;
      // An unfinished row pushes that one through.
      response.write(row + ','.repeat(WRAPPER_BUFFER_BYTES), () => {
        setTimeout(() => socket.end(), PARSING_MS).unref();
      });
    },
  };
}
