// SELECT from an attached table: each segment asks once for each range that the server has kept, and gets its share of
// one snapshot.
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { singleFlight } from '../../base/single-flight.js';
import { trustInStatistics } from '../../iceberg/expression/statistics.js';
import { MAIN_BRANCH, refByName } from '../../iceberg/format/metadata.js';
import { MAPPING_PROPERTY } from '../../iceberg/format/name-mapping.js';
import type { TimeTravel, View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { unpublished } from '../../transfer/publication/records.js';
import { mayRead, readAttachment, type Attachment } from '../attached/attachment.js';
import { attachedView } from '../attached/columns.js';
import { lineOf, lineWithin } from '../attached/line.js';
import { readAtChoiceOf, timeTravelOf } from '../attached/read-at.js';
import { readLog } from '../attached/read-log.js';
import { ANCHOR } from '../attached/reading.js';
import { header, segmentPlaceOf, send, type Exchange } from '../http/exchange.js';
import { Rejection } from '../http/rejection.js';
import { divide, type Division } from '../pruning/division.js';
import type { Gateway } from '../shared/gateway.js';
import { pinVersion } from '../shared/pins.js';
import { deliverRows, type SegmentScan } from '../shared/rows.js';
import { loadAttached, type AttachmentAddress } from './table.js';

interface Query extends AttachmentAddress {
  readonly login: string;
  readonly sessionId: string;
  readonly command: string;
  readonly segments: number;
}

interface Plan {
  readonly attachment: Attachment;
  readonly table: Table;
  readonly view: View;
  readonly line: string;
  readonly token: string;
  /** Is equal for the queries that read the same rows in the same way. */
  readonly version: string;
}

const PUBLICATION_WAIT_MS = 120_000;
/** Shorter than a restart of the coordinator, after which session ids repeat. */
export const PLAN_KEPT_MS = 2000;
const DIVISION_KEPT_MS = 20_000;

/** `D` is rows, or if empty the end. `E` is an error. */
export function frame(type: 'D' | 'E', payload: Buffer = Buffer.alloc(0)): Buffer {
  const head = Buffer.alloc(5, type);
  head.writeUInt32BE(payload.length, 1);
  return Buffer.concat([head, payload]);
}

/** Waits for the inserts that were committed before the query began. */
async function catchUp(gateway: Gateway, database: string, { identity }: Attachment, branch: string): Promise<void> {
  const list = () => gateway.connections.shared(database, (session) => unpublished(session, identity, branch));
  let behind = await list();
  const awaited = new Set(behind.map(({ id }) => id));
  for (const { id, state } of behind) if (state !== 'failed') gateway.publish(database, id);
  const isDecided = (): boolean => behind.length === 0 || behind.some(({ state }) => state === 'failed');
  const look = async (): Promise<boolean> => {
    behind = (await list()).filter(({ id }) => awaited.has(id));
    return isDecided();
  };
  if (!isDecided()) await pollUntil(look, { timeoutMs: PUBLICATION_WAIT_MS, intervalMs: 200 });
  const first = behind.find(({ state }) => state === 'failed') ?? behind[0];
  if (!first) return;
  throw new Rejection(
    503,
    `The result would lack committed insert ${first.id}, which is not published. See ggflow.publications. ` +
      (first.error ?? 'Check that a worker and Temporal are running.'),
  );
}

async function chooseVersion(gateway: Gateway, query: Query, attachment: Attachment, table: Table) {
  const { database, sessionId } = query;
  const { snapshotId, ref, view } = attachment;
  const choice = await gateway.connections.shared(database, (session) =>
    readAtChoiceOf(session, sessionId, attachment),
  );
  if (choice && (snapshotId ?? ref) !== undefined)
    throw new Refusal(`${view} is attached at a fixed snapshot, branch or tag, so ggflow.read_at cannot apply.`);
  const travel: TimeTravel = choice ? timeTravelOf(choice, table.metadata) : { snapshotId, ref };
  const branch = travel.ref ?? MAIN_BRANCH;
  if ((travel.snapshotId ?? travel.asOf) !== undefined || refByName(table.metadata, branch)?.type === 'tag')
    return { table, travel };
  await catchUp(gateway, database, attachment, branch);
  // An insert may have been published since the table was loaded, and so not have been waited for.
  return { table: await loadAttached(gateway, attachment), travel };
}

async function planQuery(gateway: Gateway, query: Query): Promise<Plan> {
  const { database, id, login, sessionId, command } = query;
  const attachment = await gateway.connections.shared(database, async (session) => {
    const found = await readAttachment(session, id);
    if (await mayRead(session, found, login)) return found;
    throw new Rejection(403, `permission denied: ${login} needs SELECT on the attached table itself.`);
  });
  gateway.keepSwept(database);
  const { table, snapshot, schema, token } = await pinVersion(gateway.connections, {
    database,
    query: [id, login, sessionId, command],
    load: () => loadAttached(gateway, attachment),
    choose: (table) => chooseVersion(gateway, query, attachment, table),
  });
  const { metadata } = table;
  const view = attachedView(attachment, metadata, snapshot, schema);
  const version = JSON.stringify([
    [database, id, attachment.split, query.segments],
    [
      snapshot?.['snapshot-id'].toString(),
      schema['schema-id'],
      metadata['current-schema-id'],
      trustInStatistics(metadata),
    ],
    metadata.properties[MAPPING_PROPERTY],
  ]);
  return { attachment, table, view, line: lineOf(attachment, view), token, version };
}

export function queryOf(exchange: Exchange, address: AttachmentAddress): Query {
  const { segments } = segmentPlaceOf(exchange);
  if (header(exchange, 'X-GP-DATABASE') !== address.database)
    throw new Rejection(
      403,
      'This table was attached in a database of another name. Run "ggflow iceberg attach --refresh" in this one.',
    );
  return {
    database: address.database,
    id: address.id,
    segments,
    login: header(exchange, 'X-GP-USER'),
    sessionId: header(exchange, 'X-GP-SESSION-ID', /^\d{1,10}$/),
    command: header(exchange, 'X-GP-CID', /^[\da-f]{1,8}$/),
  };
}

export async function sendRows(
  gateway: Gateway,
  exchange: Exchange,
  scans: AsyncIterable<SegmentScan> | readonly SegmentScan[],
): Promise<void> {
  // In just this spelling. Without it, a dropped connection would pass for the end of the rows.
  exchange.response.setHeader('X-GP-PROTO', '1');
  // A segment would keep a connection for every range until its query ends.
  exchange.response.setHeader('Connection', 'close');
  for await (const scan of scans)
    await deliverRows(gateway, scan, exchange.signal, (lines) => send(exchange, frame('D', lines)));
  exchange.response.end(frame('D'));
}

export function attachedReads(gateway: Gateway): (exchange: Exchange, address: AttachmentAddress) => Promise<void> {
  const planning = singleFlight<Plan>(PLAN_KEPT_MS);
  const dividing = singleFlight<Division>(DIVISION_KEPT_MS);
  const log = readLog(gateway.connections);
  return async (exchange, address) => {
    const query = queryOf(exchange, address);
    if (address.range === ANCHOR) return sendRows(gateway, exchange, []);
    const { segment, segments } = segmentPlaceOf(exchange);
    const plan = await planning(JSON.stringify(query), () => planQuery(gateway, query));
    const { attachment, table, view, line, token, version } = plan;
    const split = address.range === undefined ? undefined : attachment.split;
    const division = await dividing(`${version} ${Boolean(split)}`, () => divide(table, view, split, segments));
    const range = division.ranges.find(({ key }) => key === address.range);
    if (!range) throw new Rejection(409, `The ranges of ${attachment.view} have been changed. Run the query again.`);
    const snapshotId = view.snapshot?.['snapshot-id'].toString();
    const logged = log({ ...query, token, view: attachment.view, snapshotId }, division, range);
    async function* scans(): AsyncGenerator<SegmentScan> {
      for (const { fragments, ...filters } of range!.batchesOf(segment))
        yield {
          table,
          view: { ...view, ...filters },
          fragments,
          line: lineWithin(attachment, line, range!.predicate),
          series: split && version,
        };
      await logged;
    }
    await sendRows(gateway, exchange, scans());
  };
}
