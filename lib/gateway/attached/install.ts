// The objects that make up an attached table, put in place or taken away in one transaction.
import { randomBytes } from 'node:crypto';
import { Refusal, codeOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import type { TableMetadata } from '../../iceberg/format/metadata.js';
import type { Field } from '../../iceberg/format/types.js';
import { ensureAnalystTables } from '../../ledger/analyst-tables.js';
import { TAKE_TURN, ensureGatewayTables, makePrivate } from '../../ledger/gateway-tables.js';
import { escapeLiteral, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import { oidOf } from '../../transfer/load/destination.js';
import type { Measurement } from '../statistics/measurement.js';
import {
  ATTACHMENT_FORMAT,
  attachmentOn,
  attachmentPath,
  type Attachment,
  type AttachmentDefinition,
} from './attachment.js';
import { lockViews, recreateViews, renameColumns, withDependents, type Dependent } from './dependents.js';
import { defineSqlFunctions } from './functions.js';
import {
  createReadTables,
  defineRows,
  dropReading,
  locationSql,
  rowsView,
  storeMeasurement,
  wholeTable,
} from './reading.js';
import { insertStatements, routeSql, writingTables } from './writing.js';

export interface Installation {
  readonly view: string;
  readonly definition: Omit<AttachmentDefinition, 'columns' | 'split' | 'formerOids'>;
  readonly fields: readonly Field[];
  readonly metadata: TableMetadata;
  readonly measurement: Measurement;
  /** `gpfdist://HOST:PORT` or `gpfdists://HOST:PORT`. */
  readonly gateways: readonly string[];
  readonly mayReplace: boolean;
  readonly warn: (warning: string) => void;
}

const DEPENDED_ON = '2BP01';
/** A lock timeout, or a deadlock. */
const NOT_GRANTED = ['55P03', '40P01'];
/** For so long, others' queries may queue behind ours. */
export const LOCK_WAIT_MS = 100;

export const isNotGranted = (error: unknown): boolean => NOT_GRANTED.includes(codeOf(error) ?? '');

export async function prepareDatabase(session: Session): Promise<void> {
  if (!(await oidOf(session, 'pg_catalog.pg_exttable')))
    throw new Refusal('This server has no external tables. Attach on a real Greengage or Greenplum cluster.');
  await ensureGatewayTables(session);
  await ensureAnalystTables(session);
}

const changing = <Result>(session: Session, view: string, work: () => Promise<Result>): Promise<Result> =>
  inTransaction(session, async () => {
    await session.execute(TAKE_TURN);
    return work();
  }).catch((error: unknown) => {
    if (codeOf(error) !== DEPENDED_ON) throw error;
    throw new Refusal(`${view} is in use: ${(error as { detail?: string }).detail}. Drop that first.`);
  });

/** Waits for the transactions that use the views, and lets others pass meanwhile. */
async function lockGently(
  session: Session,
  list: () => Promise<Dependent[]>,
  warn: Installation['warn'],
): Promise<Dependent[]> {
  let views: Dependent[] = [];
  let hasWarned = false;
  async function attempt(): Promise<boolean> {
    views = await list();
    await session.execute(`SAVEPOINT locking; SET LOCAL lock_timeout = ${LOCK_WAIT_MS}`);
    try {
      await lockViews(session, views);
      await session.execute('SET LOCAL lock_timeout = 0; RELEASE locking');
      return true;
    } catch (error) {
      if (!isNotGranted(error)) throw error;
      await session.execute('ROLLBACK TO locking; RELEASE locking');
      if (!hasWarned) warn(`Waiting for the transactions that are using ${views[0]!.name}.`);
      hasWarned = true;
      return false;
    }
  }
  await pollUntil(attempt);
  return views;
}

/** Also forgets the attachments whose views were dropped by hand. */
async function forget(session: Session, forgotten?: Attachment): Promise<void> {
  const all = await session.query<{ id: string; oid: number }>(
    'SELECT id, relation::oid AS oid FROM ggflow.attachment',
  );
  const views = await session.query<{ oid: number }>('SELECT oid FROM pg_class WHERE oid = ANY ($1::oid[])', [
    all.map(({ oid }) => oid),
  ]);
  for (const { id, oid } of all) {
    if (id !== forgotten?.id && views.some((view) => view.oid === oid)) continue;
    await dropReading(session, id);
    await session.execute(`DROP EXTERNAL TABLE IF EXISTS ${writingTables(id).join(', ')}`);
    await session.execute('DELETE FROM ggflow.attachment WHERE id = $1', [id]);
  }
}

/** The attachment that a new one would replace. Refuses if the name is taken otherwise. */
export async function replacedBy(session: Session, view: string, mayReplace: boolean): Promise<Attachment | undefined> {
  const old = await attachmentOn(session, view);
  if (old ? mayReplace : !(await oidOf(session, view))) return old;
  throw new Refusal(`${view} exists. ${old ? 'Pass --replace, or choose' : 'Choose'} another --as.`);
}

/** Returns the views that were made anew, besides the attached one. */
async function replaceView(
  session: Session,
  { view, definition, warn }: Installation,
  old: Attachment,
  columns: AttachmentDefinition['columns'],
  select: string,
): Promise<string[]> {
  // Another table's field ids mean nothing here.
  const isSameTable = old.identity === definition.identity;
  const places = old.columns.map(({ field }) =>
    columns.findIndex((column) => (isSameTable ? column.field.id === field.id : column.field.name === field.name)),
  );
  const onlyAdds = old.columns.every(({ type }, at) => places[at] === at && columns[at]!.type.label === type.label);
  const list = async () => (await withDependents(session, old.oid)).slice(0, onlyAdds ? 1 : undefined);
  const views = await lockGently(session, list, warn);
  await session.execute(`DROP RULE IF EXISTS ggflow_insert ON ${view}`);
  await renameColumns(
    session,
    view,
    places.map((at) => columns[at]?.field.name),
  );
  if (onlyAdds) await session.execute(`CREATE OR REPLACE VIEW ${view} AS ${select}`);
  else await recreateViews(session, views, select);
  return views.slice(1).map(({ name }) => name);
}

/** Returns the dependent views that were made anew. */
export async function install(session: Session, installation: Installation): Promise<string[]> {
  const { view, fields, metadata, measurement, gateways } = installation;
  const { split } = measurement;
  const id = randomBytes(8).toString('hex');
  const urls = gateways.map((gateway) => gateway + attachmentPath(session.client.database!, id));
  // Apart, since a transaction that we wait for below may want to read the views that this locks.
  await changing(session, view, () => defineSqlFunctions(session));
  return changing(session, view, async () => {
    const old = await replacedBy(session, view, installation.mayReplace);
    const segments = await queryValue<number>(session, 'SELECT max(content) + 1 FROM gp_segment_configuration');
    if (gateways.length > segments)
      throw new Refusal(`The cluster has ${segments} segments, and can use no more gateways than that. Name fewer.`);
    await createReadTables(session, { id, fields, urls }, split);
    await defineRows(session, { id, fields, urls }, split);
    const described = await describeSelect(session, `SELECT * FROM ${wholeTable(id)}`);
    const columns = fields.map(({ id, name, type, required }, at) => ({
      field: { id, name, type, required },
      type: described[at]!.type,
    }));

    // The subquery keeps the server from passing an INSERT, UPDATE or DELETE on to the readable table, as 6 would.
    const select = `SELECT * FROM (SELECT * FROM ${rowsView(id)}) iceberg WHERE ggflow.read_everywhere()`;
    const carried = old ? await replaceView(session, installation, old, columns, select) : [];
    if (!old) await session.execute(`CREATE VIEW ${view} AS ${select}`);
    await session.execute(
      `COMMENT ON VIEW ${view} IS ${escapeLiteral(`The Iceberg table ${installation.definition.table}`)}`,
    );
    const oid = await oidOf(session, view);
    const formerOids = old && old.oid !== oid ? [old.oid, ...(old.formerOids ?? [])] : old?.formerOids;
    const definition = { ...installation.definition, columns, split, formerOids };
    if (definition.isWritable) {
      const route = definition.distBy === 'none' ? undefined : routeSql(metadata, definition);
      await session.execute(insertStatements(view, id, locationSql(urls), definition, route));
      await makePrivate(session, writingTables(id));
    }
    await forget(session, old);
    await session.execute(`INSERT INTO ggflow.attachment VALUES ($1, ${ATTACHMENT_FORMAT}, $2::oid, $3, $4)`, [
      id,
      oid,
      JSON.stringify(definition),
      randomBytes(32).toString('hex'),
    ]);
    await storeMeasurement(session, id, measurement);
    return carried;
  });
}

/** Inserts that are committed are still published. */
export const uninstall = (session: Session, view: string, warn: Installation['warn']): Promise<void> =>
  changing(session, view, async () => {
    const old = await attachmentOn(session, view);
    if (!old) throw new Refusal(`${view} is not an attached table. Check the name and --database.`);
    await lockGently(session, async () => (await withDependents(session, old.oid)).slice(0, 1), warn);
    await session.execute(`DROP VIEW ${view}`);
    await forget(session, old);
  });
