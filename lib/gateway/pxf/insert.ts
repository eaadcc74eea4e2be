// INSERT into a foreign table. The protocol never reports COMMIT, so a statement counts once all its segments have ended.
import { createHash } from 'node:crypto';
import { range } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { singleFlight } from '../../base/single-flight.js';
import { fieldByName, type Schema } from '../../iceberg/format/schema.js';
import { COORDINATOR_START } from '../../ledger/gateway-tables.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { tuplesOfText, type Tuples } from '../../postgres/tuples.js';
import type { SqlType } from '../../postgres/types.js';
import { requireWritable } from '../../transfer/insert/writable.js';
import { changeState, readPublication, readStreams } from '../../transfer/publication/records.js';
import type { WireColumn } from '../../transfer/types/wire.js';
import { leafOf, matchColumns } from '../../transfer/types/columns.js';
import type { Exchange } from '../http/exchange.js';
import { Rejection, explanationOf } from '../http/rejection.js';
import { loadTable } from '../shared/catalogs.js';
import { LEDGER_DATABASE } from '../shared/connections.js';
import type { Gateway } from '../shared/gateway.js';
import { openInsert, writeStream, type OpenSqlInsert } from '../shared/insert-stream.js';
import { isOn, type PxfRequest } from './request.js';
import { postedRows } from './rows.js';
import { describeStatement } from './statement.js';

/** A segment that has not called, and for this long has held no lock of an insert, is not going to. */
const ABSENT_MS = 10_000;
const PUBLICATION_WAIT_MS = 60_000;

const holdsFloats = ({ builtin, element, attributes = [] }: SqlType): boolean =>
  element ? holdsFloats(element) : builtin.startsWith('float') || attributes.some(({ type }) => holdsFloats(type));

function requireConsent(request: PxfRequest): void {
  const { xid, sessionId, command, travel, columns } = request;
  if (!isOn(request, 'autocommit_insert')) {
    throw new Rejection(
      403,
      'An INSERT through PXF cannot be rolled back. Use "ggflow iceberg attach", or accept that with the table\'s ' +
        "option autocommit_insert 'true'.",
    );
  }
  // Without a distributed transaction, the id is made of the session's and the command's.
  if (command === undefined && !xid.startsWith(`${sessionId}-`))
    throw new Refusal(
      "This wrapper does not tell a transaction's statements apart. Insert outside BEGIN, or use attach.",
    );
  if ((travel.snapshotId ?? travel.asOf) !== undefined) throw new Refusal('A past version of a table takes no INSERT.');
  const float = columns.find(({ type }) => holdsFloats(type));
  if (float && !isOn(request, 'session_floats')) {
    throw new Refusal(
      `Column "${float.name}" arrives rounded unless extra_float_digits is 3, which PXF does not report. Set that for ` +
        "the database, and give the table the option session_floats 'true'.",
    );
  }
}

function inputsOf({ label, columns }: PxfRequest, schema: Schema): WireColumn[] {
  const named = new Set(columns.map(({ name }) => fieldByName(schema, name)));
  const matched = matchColumns(
    label,
    { ...schema, fields: schema.fields.filter((field) => named.has(field)) },
    columns,
  );
  return columns.map((column) => ({
    field: matched.find(({ source }) => source === column)!.field,
    sqlType: leafOf(column.type).builtin,
    source: column.type,
  }));
}

/** The segments on which the session is inserting. */
async function segmentsAtWork(session: Session, sessionId: string): Promise<number[]> {
  const rows = await session.query<{ segment: number }>(
    `SELECT DISTINCT (row_to_json(l) ->> 'gp_segment_id')::int AS segment FROM pg_locks l
      WHERE mode = 'RowExclusiveLock' AND row_to_json(l) ->> 'mppsessionid' = $1`,
    [sessionId],
  );
  return rows.map(({ segment }) => segment);
}

export function foreignInserts(gateway: Gateway): (exchange: Exchange, request: PxfRequest) => Promise<void> {
  const { connections } = gateway;
  const onLedger = <Result>(work: (session: Session) => Promise<Result>) => connections.shared(LEDGER_DATABASE, work);
  const opening = singleFlight<OpenSqlInsert>(1000);
  const looking = singleFlight<number[]>(200);

  async function open(request: PxfRequest, statement: string): Promise<OpenSqlInsert> {
    const { catalog, label, travel } = request;
    await describeStatement(connections, request);
    const table = await loadTable(catalog, label);
    requireWritable(label, table.metadata, isOn(request, 'force_parquet'));
    const boot = await onLedger((s) => queryValue<string>(s, `SELECT ${COORDINATOR_START}`));
    const id = createHash('sha256').update(`${boot} ${statement}`).digest('hex').slice(0, 32);
    const place = { database: LEDGER_DATABASE, catalog, label, branch: travel.ref };
    return openInsert(connections, { id, attachment: null, table, ...place });
  }

  /** Throws if the insert has been given up. */
  async function isPublished(id: string): Promise<boolean> {
    const { state, error } = (await onLedger((session) => readPublication(session, id)))!;
    if (state === 'discarded') throw new Refusal(error ?? 'The insert was given up. Run it again.');
    if (state === 'failed') throw new Refusal(`Insert ${id} is kept, but cannot be published yet: ${error}`);
    return state === 'published';
  }

  /** If every caller were answered at once, and one never called, the statement would succeed with nothing published. */
  async function awaitOtherSegments({ sessionId, segments }: PxfRequest, id: string, signal: AbortSignal) {
    let seenAt = performance.now();
    async function haveAllCalled(): Promise<boolean> {
      await isPublished(id);
      const begun = new Set((await onLedger((session) => readStreams(session, id))).begun);
      const missing = range(segments).filter((segment) => !begun.has(segment));
      if (missing.length === 0) return true;
      const working = new Set(await looking(sessionId, () => onLedger((s) => segmentsAtWork(s, sessionId))));
      const absent = missing.find((segment) => !working.has(segment));
      if (absent === undefined) seenAt = performance.now();
      if (performance.now() - seenAt < ABSENT_MS) return false;
      throw new Refusal(`Segment ${absent} has failed, or takes no part in this insert. Nothing was published.`);
    }
    await pollUntil(haveAllCalled, { signal, intervalMs: 500 });
  }

  /** Returns whether this segment was the last. */
  async function takePart(exchange: Exchange, request: PxfRequest, insert: OpenSqlInsert): Promise<boolean> {
    const { id, schema } = insert;
    const { signal } = exchange;
    const columns = inputsOf(request, schema);
    async function* tuples(padding: number): AsyncGenerator<Tuples> {
      const nulls = Array<null>(padding).fill(null);
      for await (const rows of postedRows(exchange.request, request.format)) {
        if (rows.some((row) => row.length !== columns.length))
          throw new Refusal('A row has the wrong number of values.');
        yield tuplesOfText(padding > 0 ? rows.map((row) => [...row, ...nulls]) : rows);
      }
    }
    const stream = { segment: request.segment, columns, tuples, signal };
    await gateway.withinCapacity(() => writeStream(connections, insert, stream));
    await awaitOtherSegments(request, id, signal);
    return onLedger(async (session) => {
      if ((await readStreams(session, id)).receipts.length < request.segments) return false;
      await changeState(session, id, 'open', 'committed');
      return true;
    });
  }

  return async (exchange, request) => {
    requireConsent(request);
    const { catalog, label, travel, sessionId, xid, command, segments } = request;
    const statement = JSON.stringify([catalog, label, travel.ref, sessionId, xid, command, segments]);
    const insert = await opening(statement, () => open(request, statement));
    const { id } = insert;
    const isLast = await takePart(exchange, request, insert).catch(async (error: unknown) => {
      await onLedger((session) => changeState(session, id, 'open', 'discarded', { error: explanationOf(error) }));
      gateway.publish(LEDGER_DATABASE, id);
      // The first fault is the one to report, from whichever segment the coordinator hears first.
      await isPublished(id);
      throw error;
    });
    if (isLast) {
      gateway.publish(LEDGER_DATABASE, id);
      // By now it will be published in any case, and an error would invite a second insert.
      await pollUntil(() => isPublished(id), { timeoutMs: PUBLICATION_WAIT_MS, intervalMs: 200 });
    }
    exchange.response.end();
  };
}
