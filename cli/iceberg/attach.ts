import { attach, detach, type AttachRequest } from '../../lib/gateway/attached/attach.js';
import { openOwnSession } from '../../lib/postgres/own-settings.js';
import { defaultDatabase, withSession } from '../../lib/postgres/session.js';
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

interface Flags extends Common, Omit<AttachRequest, 'table' | 'gateways'> {
  readonly gateway?: readonly string[];
  readonly tls?: boolean;
}

const connect = (database: string) => openOwnSession({ database, application_name: 'ggflow attach' });

export async function attachTable(table: string, flags: Flags): Promise<void> {
  const { database = defaultDatabase(), gateway = [DEFAULT_GATEWAY], tls, json } = flags;
  const gateways = gatewayUrls(gateway, tls);
  const home = await clusterHome();
  const client = await connectClient(await ensureService(home, true));
  const request = { ...flags, table, gateways };
  const attached = await withSession(connect(database), (session) => attach(session, request));
  await ensureSweep(client, { database, cluster: home.identity });
  if (!flags.gateway)
    console.error(`WARNING: Each segment will look for a gateway at ${DEFAULT_GATEWAY}. --gateway names another.`);
  if (json) return printJson(attached);
  const { view, readOnly } = attached;
  console.log(`Attached ${attached.table} as ${view}${readOnly ? `, for reading only. ${readOnly}` : '.'}`);
}

export async function detachTable(name: string, { database = defaultDatabase(), json }: Common): Promise<void> {
  await clusterHome();
  const view = await withSession(connect(database), (session) => detach(session, name));
  if (json) printJson({ view });
  else console.log(`Detached ${view}. The Iceberg table is as it was.`);
}
