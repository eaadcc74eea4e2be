// Attaching a table: a view over a readable external table, with a rule that sends inserts to a writable one.
import { randomBytes } from 'node:crypto';
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { formatTableName, parseTableName } from '../../iceberg/catalog/catalog.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../iceberg/catalog/choice.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { refByName, type TableMetadata } from '../../iceberg/format/metadata.js';
import { resolveView, type ScanRequest } from '../../iceberg/scan/view.js';
import { FORMAT, TAKE_TURN, ensureGatewayTables, makePrivate } from '../../ledger/gateway-tables.js';
import { escapeLiteral, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import { requireWritable } from '../../transfer/insert/writable.js';
import { checkedName, oidOf, qualifiedName } from '../../transfer/load/destination.js';
import { tableIdentity } from '../../transfer/once/commit-once.js';
import { sqlTypeOf } from '../../transfer/types/registry.js';
import { attachmentPath } from './attachment.js';
import { defineSqlFunctions } from './functions.js';
import { insertStatements, routeSql, writingTables } from './writing.js';

export interface AttachRequest extends CatalogChoice, Omit<ScanRequest, 'select'> {
  readonly table: string;
  /** The view's name, as SQL spells it. */
  readonly as: string;
  /** `gpfdist://HOST:PORT` or `gpfdists://HOST:PORT`. */
  readonly gateways: readonly string[];
  /** With `none`, inserted rows are not regrouped by partition. */
  readonly distBy?: 'auto' | 'none';
  readonly forceParquet?: boolean;
  readonly replace?: boolean;
}

export interface Attached {
  readonly view: string;
  readonly table: string;
  readonly snapshotId?: string;
  /** Why the view takes no INSERT, if it does not. */
  readonly readOnly?: string;
}

const DEPENDED_ON = '2BP01';
const VIEW_CHANGED = '42P16';

const readable = (id: string): string => `ggflow.read_${id}`;

function whyReadOnly(table: string, metadata: TableMetadata, request: AttachRequest): string | undefined {
  const { snapshotId, asOf, ref, where, forceParquet } = request;
  if ((snapshotId ?? asOf) !== undefined || (ref && refByName(metadata, ref)?.type === 'tag'))
    return 'It shows one past version.';
  if (where !== undefined) return 'It has a filter.';
  try {
    requireWritable(table, metadata, forceParquet);
  } catch (error) {
    if (error instanceof Refusal) return error.message;
    throw error;
  }
  return undefined;
}

const attachmentsOf = async (session: Session, oid: number | null): Promise<string[]> =>
  (await session.query<{ id: string }>('SELECT id FROM ggflow.attachment WHERE relation::oid = $1', [oid])).map(
    ({ id }) => id,
  );

/** Also forgets the attachments whose views were dropped by hand. */
async function forget(session: Session, ids: readonly string[]): Promise<void> {
  const all = await session.query<{ id: string; oid: number }>(
    'SELECT id, relation::oid AS oid FROM ggflow.attachment',
  );
  for (const { id, oid } of all) {
    if (!ids.includes(id) && (await session.execute('SELECT 1 FROM pg_class WHERE oid = $1', [oid])) > 0) continue;
    await session.execute(`DROP EXTERNAL TABLE IF EXISTS ${[readable(id), ...writingTables(id)].join(', ')}`);
    await session.execute('DELETE FROM ggflow.attachment WHERE id = $1', [id]);
  }
}

/** The name means what it would in the user's own session. All else is resolved in the catalog alone. */
async function onView<Result>(session: Session, name: string, flag: string, work: (view: string) => Promise<Result>) {
  if (!(await oidOf(session, 'pg_catalog.pg_exttable')))
    throw new Refusal('This server has no external tables. Attach on a real Greengage or Greenplum cluster.');
  await session.execute('RESET search_path');
  const view = await qualifiedName(session, name, flag);
  await session.execute('SET search_path = pg_catalog');
  await ensureGatewayTables(session);
  return inTransaction(session, async () => {
    await session.execute(TAKE_TURN);
    return work(view);
  }).catch((error: unknown) => {
    if (codeOf(error) === VIEW_CHANGED)
      throw new Refusal(`The columns of ${view} would change (${messageOf(error)}). Detach it, then attach it again.`);
    if (codeOf(error) !== DEPENDED_ON) throw error;
    throw new Refusal(`${view} is in use: ${(error as { detail?: string }).detail}. Drop that first.`);
  });
}

export async function attach(session: Session, request: AttachRequest): Promise<Attached> {
  const choice = await resolveCatalogChoice(request);
  const name = parseTableName(request.table);
  const { metadata } = await withCatalog(choice, (catalog) => catalog.loadTable(name));
  const { snapshot, columns: fields } = resolveView(metadata, request);
  const table = formatTableName(name);
  const readOnly = whyReadOnly(table, metadata, request);
  const snapshotId = (request.snapshotId ?? request.asOf) === undefined ? undefined : String(snapshot!['snapshot-id']);
  const id = randomBytes(8).toString('hex');

  return onView(session, request.as, '--as', async (view) => {
    const oid = await oidOf(session, view);
    const replaced = await attachmentsOf(session, oid);
    if (oid && !(request.replace && replaced.length > 0))
      throw new Refusal(
        `${view} exists. ${replaced.length > 0 ? 'Pass --replace, or choose' : 'Choose'} another --as.`,
      );
    const segments = await queryValue<number>(session, 'SELECT max(content) + 1 FROM gp_segment_configuration');
    if (request.gateways.length > segments)
      throw new Refusal(`The cluster has ${segments} segments, and can use no more gateways than that. Name fewer.`);
    await defineSqlFunctions(session);

    const path = attachmentPath(session.client.database!, id);
    const urls = request.gateways.map((gateway) => escapeLiteral(gateway + path));
    const source = `LOCATION (${urls.join(', ')}) FORMAT 'text' ENCODING 'UTF8'`;
    const declared = fields.map((field) => `${checkedName(field.name)} ${sqlTypeOf(field.type)}`);
    // The subquery keeps the server from passing an INSERT, UPDATE or DELETE on to the readable table, as 6 would.
    await session.execute(`
      CREATE EXTERNAL TABLE ${readable(id)} (${declared.join(', ')}) ${source};
      ${oid ? `DROP RULE IF EXISTS ggflow_insert ON ${view};` : ''}
      CREATE OR REPLACE VIEW ${view} AS SELECT * FROM (SELECT * FROM ${readable(id)}) iceberg WHERE ggflow.read_everywhere();
      COMMENT ON VIEW ${view} IS ${escapeLiteral(`The Iceberg table ${table}`)}`);
    const described = await describeSelect(session, `SELECT * FROM ${readable(id)}`);
    const columns = fields.map(({ id, name, type, required }, at) => ({
      field: { id, name, type, required },
      type: described[at]!.type,
    }));
    const { ref, where } = request;
    const identity = tableIdentity(metadata);
    const definition = { ...choice, table, identity, columns, snapshotId, ref, where, isWritable: !readOnly };
    const route = request.distBy === 'none' ? undefined : routeSql(metadata, definition);
    if (!readOnly) await session.execute(insertStatements(view, id, source, definition, route));
    await makePrivate(session, readOnly ? [readable(id)] : [readable(id), ...writingTables(id)]);
    await forget(session, replaced);
    await session.execute(`INSERT INTO ggflow.attachment VALUES ($1, ${FORMAT}, $2::oid, $3, $4)`, [
      id,
      await oidOf(session, view),
      JSON.stringify(definition),
      randomBytes(32).toString('hex'),
    ]);
    return { view, table, snapshotId, readOnly };
  });
}

/** Returns the view's name. Inserts that are committed are still published. */
export const detach = (session: Session, name: string): Promise<string> =>
  onView(session, name, "the view's name", async (view) => {
    const ids = await attachmentsOf(session, await oidOf(session, view));
    if (ids.length === 0) throw new Refusal(`${view} is not an attached table. Check the name and --database.`);
    await session.execute(`DROP VIEW ${view}`);
    await forget(session, ids);
    return view;
  });
