import { Refusal, messageOf } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import {
  attach,
  detach,
  viewNamed,
  type AttachRequest,
  type Attached,
  type Summary,
} from '../../lib/gateway/attached/attach.js';
import { attachmentOn } from '../../lib/gateway/attached/attachment.js';
import { prepareDatabase } from '../../lib/gateway/attached/install.js';
import { foreignTableDdl } from '../../lib/gateway/upkeep/foreign-tables.js';
import { findRefreshable } from '../../lib/gateway/upkeep/refresh.js';
import { formatTableName, parseNamespace, parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { withCatalog } from '../../lib/iceberg/catalog/open.js';
import { openOwnSession } from '../../lib/postgres/own-settings.js';
import { defaultDatabase, escapeIdentifier, withSession, type Session } from '../../lib/postgres/session.js';
import { checkedName, sqlName } from '../../lib/transfer/load/destination.js';
import { clusterHome } from '../../workers/home.js';
import { ensureSweep } from '../../workers/outbox.js';
import { connectClient, ensureService } from '../../workers/temporal.js';
import { printJson } from '../shared/exit.js';
import { DEFAULT_GATEWAY } from '../shared/flags.js';
import { gatewayUrls } from '../shared/gateway-address.js';

interface Common {
  readonly database?: string;
  readonly json?: boolean;
}

interface Flags extends Common, Omit<AttachRequest, 'table' | 'gateways' | 'as' | 'warn'> {
  readonly as?: string;
  readonly schema?: string;
  readonly gateway?: readonly string[];
  readonly tls?: boolean;
  readonly refresh?: boolean;
  readonly printForeign?: string;
}

interface Target {
  readonly table: string;
  readonly as: string;
}

const warn = (warning: string): void => console.error(`WARNING: ${warning}`);

const connect = ({ database = defaultDatabase() }: Common) =>
  openOwnSession({ database, application_name: 'ggflow attach' });

/** Also sees to it that the database is swept from now on. */
async function inDatabase<Result>(flags: Flags, work: (session: Session) => Promise<Result>): Promise<Result> {
  const home = await clusterHome();
  const client = await connectClient(await ensureService(home, true));
  const result = await withSession(connect(flags), work);
  await ensureSweep(client, { database: flags.database ?? defaultDatabase(), cluster: home.identity });
  return result;
}

async function targetsOf(argument: string, flags: Flags): Promise<Target[]> {
  if (flags.as !== undefined) return [{ table: argument, as: flags.as }];
  if (flags.schema === undefined)
    throw new Refusal("Give --as the view's name, or --schema a schema for a whole namespace.");
  const names = await withCatalog(flags, (catalog) => catalog.listTables(parseNamespace(argument)));
  if (names.length === 0) throw new Refusal(`The namespace ${argument} has no tables. See "ggflow iceberg list".`);
  const schema = sqlName(flags.schema, '--schema');
  return names.map((name) => ({ table: formatTableName(name), as: `${schema}.${escapeIdentifier(name.name)}` }));
}

/** One that fails does not stop the others. */
async function forEach<Item extends { table: string }, Result>(
  items: readonly Item[],
  work: (item: Item) => Promise<Result | undefined>,
): Promise<{ tables: Result[]; failures: { table: string; error: string }[] }> {
  const tables = [];
  const failures = [];
  for (const item of items) {
    try {
      const result = await work(item);
      if (result) tables.push(result);
    } catch (error) {
      if (items.length === 1) throw error;
      console.error(`ERROR: ${item.table}: ${messageOf(error)}`);
      failures.push({ table: item.table, error: messageOf(error) });
      process.exitCode = 1;
    }
  }
  return { tables, failures };
}

function describeSummary({ estimatedRows, pruneBy, ranges, needsPlanner }: Summary): string {
  const rows = `About ${counted(estimatedRows, 'row')}`;
  if (!ranges) return `${rows}, all of which every query reads.`;
  return `${rows}, in ${ranges} ranges of ${pruneBy}.${needsPlanner ? ' Its queries go to the Postgres planner.' : ''}`;
}

function describeAttached(attached: Attached): string {
  const { table, view, readOnly, carried } = attached;
  return [
    `Attached ${table} as ${view}${readOnly ? `, for reading only. ${readOnly}` : '.'}`,
    describeSummary(attached),
    ...(carried.length > 0 ? [`Made anew, with their grants: ${carried.join(', ')}.`] : []),
  ].join('\n');
}

async function attachTargets(targets: readonly Target[], flags: Flags): Promise<void> {
  const gateways = gatewayUrls(flags.gateway ?? [DEFAULT_GATEWAY], flags.tls);
  async function attachOne(session: Session, target: Target): Promise<Attached | undefined> {
    if (flags.schema !== undefined && !flags.replace) {
      const earlier = await attachmentOn(session, await viewNamed(session, target.as, '--schema'));
      if (earlier?.table === target.table) return undefined;
    }
    const attached = await attach(session, { ...flags, ...target, gateways, warn });
    if (!flags.json) console.log(describeAttached(attached));
    return attached;
  }
  const outcome = await inDatabase(flags, async (session) => {
    if (flags.schema !== undefined)
      await viewNamed(session, `${sqlName(flags.schema, '--schema')}.t`, '--schema').then(() =>
        prepareDatabase(session),
      );
    return forEach(targets, (target) => attachOne(session, target));
  });
  if (!flags.gateway) warn(`Each segment will look for a gateway at ${DEFAULT_GATEWAY}. --gateway names another.`);
  if (flags.json) return printJson(flags.schema === undefined ? outcome.tables[0] : outcome);
  const untouched = targets.length - outcome.tables.length - outcome.failures.length;
  if (untouched > 0) console.log(`${counted(untouched, 'table was', 'tables were')} attached already.`);
}

async function refresh(table: string | undefined, flags: Flags): Promise<void> {
  const request = { ...flags, table, gateways: flags.gateway && gatewayUrls(flags.gateway, flags.tls), warn };
  if (flags.pruneBy !== undefined && (table ?? flags.as) === undefined)
    throw new Refusal('Name the table or the view that --prune-by is for.');
  const outcome = await inDatabase(flags, async (session) =>
    forEach(await findRefreshable(session, request), async (each) => {
      const refreshed = await each.refresh(request);
      if (!flags.json) console.log(`Refreshed ${refreshed.view}. ${describeSummary(refreshed)}`);
      return refreshed;
    }),
  );
  if (flags.json) printJson(outcome);
  else if (outcome.tables.length + outcome.failures.length === 0)
    console.log('This database has no attached or foreign tables.');
}

async function printForeign(argument: string, flags: Flags): Promise<void> {
  const server = sqlName(flags.printForeign!, '--print-foreign');
  const as = flags.schema === undefined ? (flags.as ?? checkedName(parseTableName(argument).name)) : undefined;
  const statements = [];
  for (const target of await targetsOf(argument, { ...flags, as }))
    statements.push(await foreignTableDdl({ ...flags, table: target.table, name: sqlName(target.as, '--as'), server }));
  if (flags.json) printJson({ statements });
  else console.log(statements.join('\n'));
}

export async function attachTable(argument: string | undefined, flags: Flags): Promise<void> {
  if (flags.refresh) return refresh(argument, flags);
  if (argument === undefined) throw new Refusal('Name the table to attach, as NAMESPACE.TABLE.');
  if (flags.printForeign !== undefined) return printForeign(argument, flags);
  return attachTargets(await targetsOf(argument, flags), flags);
}

export async function detachTable(name: string, flags: Common): Promise<void> {
  await clusterHome();
  const view = await withSession(connect(flags), (session) => detach(session, name, warn));
  if (flags.json) printJson({ view });
  else console.log(`Detached ${view}. The Iceberg table is as it was.`);
}
