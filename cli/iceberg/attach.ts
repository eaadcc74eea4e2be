import { Option, type Command } from 'commander';
import { attach, detach, type AttachRequest } from '../../lib/gateway/attached/attach.js';
import { defaultDatabase } from '../../lib/postgres/types.js';
import { openSession, withSession } from '../../lib/postgres/session.js';
import { clusterHome } from '../../workers/home.js';
import { ensureSweep } from '../../workers/outbox.js';
import { connectClient, ensureService } from '../../workers/temporal.js';
import { example, printJson } from '../shared/exit.js';
import { DEFAULT_GATEWAY, commaSeparated, formatHostAndPort, parseHostAndPort } from '../shared/gateway-address.js';
import { withFilter } from './flags.js';

interface Common {
  readonly database?: string;
  readonly json?: boolean;
}

interface Flags extends Common, Omit<AttachRequest, 'table' | 'gateways'> {
  readonly gateway?: readonly string[];
  readonly tls?: boolean;
}

const connect = (database: string) => openSession({ database, application_name: 'ggflow attach' });

async function attachTable(table: string, flags: Flags): Promise<void> {
  const { database = defaultDatabase(), gateway = [DEFAULT_GATEWAY], tls, json } = flags;
  const urls = gateway.map((text) => {
    const { host, port } = parseHostAndPort(text, '--gateway');
    return `${tls ? 'gpfdists' : 'gpfdist'}://${formatHostAndPort(host, port)}`;
  });
  const home = await clusterHome();
  const client = await connectClient(await ensureService(home, true));
  const request = { ...flags, table, gateways: [...new Set(urls)] };
  const attached = await withSession(connect(database), (session) => attach(session, request));
  await ensureSweep(client, { database, cluster: home.identity });
  if (!flags.gateway)
    console.error(`WARNING: Each segment will look for a gateway at ${DEFAULT_GATEWAY}. --gateway names another.`);
  if (json) return printJson(attached);
  const { view, readOnly } = attached;
  console.log(`Attached ${attached.table} as ${view}${readOnly ? `, for reading only. ${readOnly}` : '.'}`);
}

async function detachTable(name: string, { database = defaultDatabase(), json }: Common): Promise<void> {
  await clusterHome();
  const view = await withSession(connect(database), (session) => detach(session, name));
  if (json) printJson({ view });
  else console.log(`Detached ${view}. The Iceberg table is as it was.`);
}

const withCommonFlags = (command: Command): Command =>
  command
    .option('--database <name>', 'where the view is (default: PGDATABASE)')
    .option('--json', 'print the result as JSON');

export function addAttachCommands(iceberg: Command): void {
  const command = iceberg
    .command('attach')
    .description('Create a view through which plain SQL reads an Iceberg table and inserts into it.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .requiredOption('--as <name>', 'of the view')
    .option(
      '--gateway <host:port>',
      `as the segments reach it; may be repeated (default: ${DEFAULT_GATEWAY})`,
      commaSeparated,
    )
    .option('--tls', 'reach the gateways by gpfdists://')
    .addOption(
      new Option('--dist-by <how>', 'none leaves inserted rows ungrouped (default: auto)').choices(['auto', 'none']),
    )
    .option('--force-parquet', 'insert Parquet files into a table that asks for another format')
    .option('--replace', 'attach anew under the same view, which keeps its grants');
  withCommonFlags(withFilter(command))
    .addHelpText('after', example('ggflow iceberg attach ggdb.events_ice --as events_ice --gateway mdw:5888'))
    .action(attachTable);

  withCommonFlags(iceberg.command('detach'))
    .description("Drop an attached table's view and what it rests on. The Iceberg table stays.")
    .argument('<view>')
    .addHelpText('after', example('ggflow iceberg detach events_ice'))
    .action(detachTable);
}
