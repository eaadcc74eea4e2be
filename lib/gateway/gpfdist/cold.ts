// SELECT from an offloaded leaf.
//
// No view stands in front of a leaf to make every segment ask, and the server may leave some out. So the rows are divided into
// shares without regard to segments, and a share belongs to the first segment that claims it. Whoever asks goes through all of
// them, which leaves none unread. The claims are rows in the database, and so hold across gateways and their restarts.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import { readColumns } from '../../greengage/tiering/tables.js';
import { sharesOf, type ReaderShare } from '../../iceberg/scan/fragments.js';
import { planScan } from '../../iceberg/scan/plan.js';
import type { Session } from '../../postgres/session.js';
import { coldView, readPiece, writtenColumns, type ColdColumn, type Piece } from '../../transfer/offload/piece.js';
import { cellSql } from '../../transfer/types/copy-sql.js';
import { mayRead } from '../attached/attachment.js';
import { header, segmentPlaceOf, type Exchange } from '../http/exchange.js';
import { Rejection } from '../http/rejection.js';
import { loadTable, pickCatalog } from '../shared/catalogs.js';
import type { Gateway } from '../shared/gateway.js';
import { claimedShares } from '../shared/pins.js';
import type { SegmentScan } from '../shared/rows.js';
import { PLAN_KEPT_MS, queryOf, sendRows } from './read.js';
import type { AttachmentAddress } from './table.js';

type Plan = Omit<SegmentScan, 'fragments'> & { readonly shares: readonly ReaderShare[] };

/** A claim costs a commit, so a share should be worth one. */
const SHARE_BYTES = 8 * 2 ** 20;
const MOST_SHARES = 64;

async function columnsOf(session: Session, piece: Piece): Promise<ColdColumn[]> {
  const present = await readColumns(session, piece.external!);
  return writtenColumns(piece, present).map((written, at) => {
    const { name, declared } = present[at]!;
    if (written?.declared === declared) return written;
    throw new Refusal(
      `Column "${name}" was ${written ? 'given another type' : 'added'} after ${piece.definition.leaf} was offloaded. ` +
        'Recall the leaf, and offload it again.',
    );
  });
}

async function planLeaf(gateway: Gateway, { database, id }: AttachmentAddress, login: string): Promise<Plan> {
  const { piece, columns } = await gateway.connections.shared(database, async (session) => {
    const found = await readPiece(session, id);
    if (!found?.definition.written) throw new Refusal("The gateway's cluster has no record of this offloaded leaf.");
    for (const oid of [found.view ?? found.root, found.external!])
      if (await mayRead(session, { oid }, login)) return { piece: found, columns: await columnsOf(session, found) };
    throw new Rejection(403, `permission denied: ${login} needs SELECT on the offloaded table itself.`);
  });
  gateway.keepSwept(database);
  const table = await loadTable(pickCatalog(gateway.catalogs, piece.definition), piece.definition.table);
  const view = coldView(table, piece, columns);
  const { tasks } = await planScan(table, view);
  const count = Math.ceil(sum(tasks.map(({ file }) => file.sizeInBytes)) / SHARE_BYTES);
  const cells = columns.map((column, at) => cellSql(view.columns[at]!, column));
  return {
    table,
    view,
    shares: sharesOf(tasks, Math.min(count, MOST_SHARES)),
    line: `concat(${cells.join(', chr(9), ')})`,
  };
}

export function coldReads(gateway: Gateway): (exchange: Exchange, address: AttachmentAddress) => Promise<void> {
  const planning = singleFlight<Plan>(PLAN_KEPT_MS);
  return async (exchange, address) => {
    const { database, id, login, sessionId, command } = queryOf(exchange, address);
    const query = [id, login, sessionId, command];
    const { shares, ...plan } = await planning(JSON.stringify([database, query]), () =>
      planLeaf(gateway, address, login),
    );
    // A query that reads the leaf twice may do so on different segments.
    const scan = [...query, header(exchange, 'X-GP-SN', /^[\da-f]{1,8}$/)];
    async function* scans(): AsyncGenerator<SegmentScan> {
      const { segment } = segmentPlaceOf(exchange);
      for await (const share of claimedShares(gateway.connections, { database, query: scan }, shares.length, segment))
        yield { ...plan, fragments: shares[share]!.fragments };
    }
    await sendRows(gateway, exchange, scans());
  };
}
