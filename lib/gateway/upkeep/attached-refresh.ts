// Renews an attached table's ranges and statistics. No query waits for it: the ranges change only while nobody reads the view.
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { chooseSnapshot, schemaFor, type View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { TAKE_TURN } from '../../ledger/gateway-tables.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import { summaryOf, warnIfUnsplit, type Summary } from '../attached/attach.js';
import { attachmentPath, definitionOf, readAttachment, type Attachment } from '../attached/attachment.js';
import { attachedView, outdated, requireSameTable, widenedColumn } from '../attached/columns.js';
import { LOCK_WAIT_MS, install, isNotGranted } from '../attached/install.js';
import {
  createReadTables,
  defineRows,
  readUrls,
  rowsView,
  storeMeasurement,
  wholeTable,
  type Reading,
} from '../attached/reading.js';
import { parsePruning, type Pruning, type PruningFlags } from '../pruning/column.js';
import type { Split } from '../pruning/ranges.js';
import { loadTable } from '../shared/catalogs.js';
import {
  findSplit,
  hasOutgrown,
  hasStatistics,
  measure,
  readMeasured,
  recordMeasured,
  type Measurement,
} from '../statistics/measurement.js';

export interface Refreshed extends Summary {
  readonly view: string;
  readonly table: string;
}

export interface RefreshOptions extends PruningFlags {
  /** New ones, as for a database that was restored elsewhere. */
  readonly gateways?: readonly string[];
  readonly warn: (warning: string) => void;
}

interface Subject {
  readonly attachment: Attachment;
  readonly table: Table;
  readonly view: View;
}

/** How long a person waits for a moment when the view is not in use. */
const PATIENCE_MS = 10_000;
const OTHER_LOCKS_MS = 5000;

async function subjectOf(attachment: Attachment): Promise<Subject> {
  const table = requireSameTable(attachment, await loadTable(attachment, attachment.table));
  const { metadata } = table;
  const snapshot = chooseSnapshot(metadata, attachment);
  return {
    attachment,
    table,
    view: attachedView(attachment, metadata, snapshot, schemaFor(metadata, attachment, snapshot)),
  };
}

export const inTurn = <Result>(session: Session, work: () => Promise<Result>): Promise<Result> =>
  inTransaction(session, async () => {
    await session.execute(`SET LOCAL lock_timeout = ${OTHER_LOCKS_MS}; ${TAKE_TURN}`);
    return work();
  });

const isInUse = async (session: Session, { id }: Attachment): Promise<boolean> =>
  (await session.execute(
    `SELECT 1 FROM pg_locks WHERE ${IS_RELATION_LOCK} AND relation = '${rowsView(id)}'::regclass`,
  )) > 0;

const isAsAsked = (attachment: Pruning, { pruneBy, maxRanges }: Pruning): boolean =>
  attachment.pruneBy === pruneBy && attachment.maxRanges === maxRanges;

/** False if the view is in use. A query holds it until its transaction ends, so none sees the ranges change. */
async function changeRanges(
  session: Session,
  attachment: Attachment,
  reading: Reading,
  pruning: Pruning,
  split?: Split,
) {
  if (await isInUse(session, attachment)) return false;
  return inTurn(session, async () => {
    const definition = definitionOf(await readAttachment(session, attachment.id));
    if (!isAsAsked(definition, attachment)) throw new Refusal(`${attachment.view} was refreshed by another meanwhile.`);
    // Another refresh may have dropped them meanwhile.
    await createReadTables(session, reading, split);
    await session.execute(`SET LOCAL lock_timeout = ${LOCK_WAIT_MS}`);
    await defineRows(session, reading, split);
    await session.execute('UPDATE ggflow.attachment SET definition = $2 WHERE id = $1', [
      attachment.id,
      JSON.stringify({ ...definition, ...pruning, split }),
    ]);
    return true;
  }).catch((error: unknown) => {
    if (isNotGranted(error)) return false;
    throw error;
  });
}

async function renew(session: Session, subject: Subject, pruning: Pruning, patienceMs: number): Promise<Measurement> {
  const { attachment, table, view } = subject;
  const { id } = attachment;
  const reading = { id, fields: attachment.columns.map(({ field }) => field), urls: await readUrls(session, id) };
  const store = (measurement: Measurement) =>
    inTurn(session, async () => {
      await createReadTables(session, reading, measurement.split);
      await storeMeasurement(session, id, measurement);
    });
  const split = await findSplit(session, table, view, pruning);
  const isChanged = !isAsAsked(attachment, pruning) || JSON.stringify(split) !== JSON.stringify(attachment.split);
  const measurement = await measure(table, view, split);
  await store({ ...measurement, state: { ...measurement.state, isPending: isChanged } });
  if (!isChanged) return measurement;

  const hasChanged = await pollUntil(() => changeRanges(session, attachment, reading, pruning, split), {
    timeoutMs: patienceMs,
  });
  if (hasChanged) {
    await inTurn(session, () => recordMeasured(session, wholeTable(id), measurement.state));
    return measurement;
  }
  const asItIs = await measure(table, view, attachment.split);
  const pending = { ...asItIs, state: { ...asItIs.state, isPending: true } };
  await store(pending);
  return pending;
}

export async function refreshAttached(
  session: Session,
  attachment: Attachment,
  options: RefreshOptions,
): Promise<Refreshed> {
  const { warn } = options;
  const subject = await subjectOf(attachment);
  const { table, view } = subject;
  const widened = widenedColumn(attachment, view);
  if (widened) throw outdated(attachment, `its column "${widened.name}" has been widened`);
  const pruning = parsePruning(options, view.columns, attachment);
  const { pruneBy } = pruning;
  const urls = await readUrls(session, attachment.id);
  const gateways = options.gateways ?? urls.map((url) => url.slice(0, url.indexOf('/ggflow/')));
  const path = attachmentPath(session.client.database!, attachment.id);
  const hasMoved = urls.join() !== gateways.map((gateway) => gateway + path).join();

  let measurement;
  if (hasMoved || (attachment.pruneBy === undefined && pruneBy !== undefined)) {
    const { view: name, columns } = attachment;
    const definition = { ...definitionOf(attachment), ...pruning, pruneBy: pruneBy ?? 'auto' };
    measurement = await measure(table, view, await findSplit(session, table, view, definition));
    const fields = columns.map(({ field }) => field);
    await install(session, {
      view: name,
      definition,
      fields,
      metadata: table.metadata,
      measurement,
      gateways,
      mayReplace: true,
      warn,
    });
  } else {
    measurement = await renew(session, subject, pruning, PATIENCE_MS);
    if (pruneBy === undefined)
      warn(`${attachment.view} is from release 0.1.0, and has no ranges. --replace gives it some.`);
  }
  if (!measurement.state.isPending) warnIfUnsplit(view, pruning, measurement, warn);
  else if (!isAsAsked(attachment, pruning))
    throw new Refusal(`${attachment.view} is in use, so its ranges stay. Run this again later.`);
  else
    warn(
      `${attachment.view} is in use, so only its statistics are new. The sweep will change its ranges when it is free.`,
    );
  return { view: attachment.view, table: attachment.table, ...summaryOf(view, measurement) };
}

/** Returns whether it was due. */
export async function refreshAttachedIfDue(session: Session, attachment: Attachment): Promise<boolean> {
  const subject = await subjectOf(attachment);
  // Its columns might not hold the bounds.
  if (widenedColumn(attachment, subject.view)) return false;
  const relation = wholeTable(attachment.id);
  const state = await readMeasured(session, relation);
  const isDue =
    !state ||
    !(await hasStatistics(session, relation)) ||
    (state.isPending && !(await isInUse(session, attachment))) ||
    (await hasOutgrown(state, subject.table, subject.view, attachment.split));
  if (isDue) await renew(session, subject, parsePruning({}, [], attachment), 0);
  return isDue;
}
