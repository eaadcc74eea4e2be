// What must hold of the cluster as a whole, whatever the plan.
import { queryValue } from '../../postgres/session.js';
import { standbyOf, type Topology } from '../../topology/model/topology.js';
import type { Cluster } from '../cluster/cluster.js';
import { settingOf } from './settings.js';

export async function standbyFaults({ session }: Cluster, topology: Topology): Promise<string[]> {
  const standby = standbyOf(topology);
  const streams = `SELECT count(*) > 0 FROM pg_stat_replication WHERE application_name = 'gp_walreceiver' AND state = 'streaming'`;
  if (!standby || (await queryValue(session, streams))) return [];
  return [
    `The standby coordinator on ${standby.host} is not in sync. Start it with gpinitstandby -n, or remove it with gpinitstandby -r.`,
  ];
}

/** Proxies pin each dbid to an address, in a setting that every server must agree on. */
export async function proxyFaults({ session }: Cluster): Promise<string[]> {
  const forSomeone = `SELECT count(*) > 0 FROM (SELECT unnest(setconfig) AS item FROM pg_db_role_setting) items
                       WHERE item ~* '^gp_interconnect_(type=proxy|proxy_addresses=.)'`;
  const inUse =
    (await settingOf(session, 'gp_interconnect_proxy_addresses')) !== '' ||
    (await settingOf(session, 'gp_interconnect_type')) === 'proxy' ||
    (await queryValue<boolean>(session, forSomeone));
  if (!inUse) return [];
  return [
    'Interconnect proxies are configured, and would point at the old places. For the run, set gp_interconnect_type to udpifc ' +
      'and remove gp_interconnect_proxy_addresses, for roles and databases too. Afterwards set the addresses anew.',
  ];
}
