// pg_hba.conf. The server's utilities add `trust` lines for each new host, and never take one away.
import { lookup } from 'node:dns/promises';
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import { applyStages, arrivalsOf, type Plan } from '../../topology/model/plan.js';
import type { Location, Segment, Topology } from '../../topology/model/topology.js';
import type { Cluster } from '../cluster/cluster.js';
import { POSTMASTER_OF } from '../cluster/servers.js';
import { acrossHosts } from '../cluster/survey.js';

const OWN_ADDRESSES = `{ hostname; hostname -I; ip -o address | awk '{ sub("/.*", "", $4); print $4 }'; } 2>/dev/null || true`;

/** Every name and IP address under which a rule could know these hosts. A dead one is only looked up. */
function aliasesOf({ hosts }: Cluster, places: readonly Location[]): Promise<string[]> {
  return acrossHosts(
    groupBy(places, ({ address }) => address),
    async ([address, [place]]) => {
      const resolved = await lookup(hosts.resolve(address), { all: true }).catch(() => []);
      const own = await hosts.run(address, OWN_ADDRESSES).catch(() => '');
      return [address, place!.host, ...resolved.map((entry) => entry.address), ...own.split(/\s+/).filter(Boolean)];
    },
  );
}

/** Aliases of hosts that have left. One that a remaining host has too, such as a bridge's address, is not among them. */
async function retiredAliases(cluster: Cluster, former: readonly Location[], remaining: Topology): Promise<string[]> {
  const retired = former.filter(({ host }) => !remaining.some((row) => row.host === host));
  if (retired.length === 0) return [];
  const kept = new Set([...(await aliasesOf(cluster, remaining)), 'localhost', '127.0.0.1', '::1']);
  return [...new Set(await aliasesOf(cluster, retired))].filter((alias) => !kept.has(alias));
}

// Only a rule that trusts exactly one such address is touched.
const SIFT = `${POSTMASTER_OF}
export ALIASES=" $2 "; action=$1; shift 2
sift() {
  awk -v wanted="$1" '{ address = $4; sub("/(32|128)$", "", address); method = $5 == "255.255.255.255" ? $6 : $5
    if (($1 ~ /^host/ && method == "trust" && index(ENVIRON["ALIASES"], " " address " ") > 0) == wanted) print }' "$file"
}
while (($#)); do
  file=$ROOT$2/pg_hba.conf
  found=$(sift 1)
  [ -z "$found" ] || sed "s/^/$1 /" <<<"$found"
  if [ -n "$found" ] && [ "$action" = remove ]; then
    file=$(realpath -- "$file")
    cp -p -- "$file" "$file.ggflow"; sift 0 >"$file.ggflow"; sync -- "$file.ggflow"; mv -- "$file.ggflow" "$file"
    ! pid=$(postmaster_of "$ROOT$2") || kill -HUP "$pid"
  fi
  shift 2
done`;

/** Returns each rule with the servers that had it. */
async function sift(
  cluster: Cluster,
  servers: readonly Segment[],
  aliases: readonly string[],
  action: 'list' | 'remove',
): Promise<string[]> {
  if (aliases.length === 0) return [];
  const found = await acrossHosts(
    groupBy(servers, ({ address }) => address),
    async ([address, group]) => {
      const args = [action, aliases.join(' '), ...group.flatMap(({ dbid, datadir }) => [String(dbid), datadir])];
      return (await cluster.hosts.run(address, SIFT, args))
        .split('\n')
        .filter(Boolean)
        .map((line) => line.trim().split(/\s+/));
    },
  );
  return [...groupBy(found, (words) => words.slice(1).join(' '))].map(
    ([rule, lines]) =>
      `"${rule}" from dbid ${listOf(
        [...new Set(lines.map(([dbid]) => Number(dbid)))].sort((a, b) => a - b),
        Infinity,
      )}`,
  );
}

/** What a plan does to pg_hba.conf, a line each. */
export async function accessChangesOf(cluster: Cluster, plan: Plan, live: Topology): Promise<string[]> {
  const after = applyStages(plan.before, plan.stages);
  const additions = [...groupBy(arrivalsOf(plan.stages), ({ host }) => host)].map(([host, places]) => {
    const contents = [...new Set(places.map(({ content }) => content))].sort((a, b) => a - b);
    return `Trust the cluster's owner from ${host}, on content ${listOf(contents, Infinity)}`;
  });
  const staying = live.filter(({ dbid, status }) => status === 'u' && after.some((row) => row.dbid === dbid));
  const removals = await sift(cluster, staying, await retiredAliases(cluster, plan.before, after), 'list');
  return [...additions, ...removals.map((rule) => `At the end, remove ${rule}`)];
}

/** Removes the rules that trust those of the `former` hosts that hold no server any more. Returns what it removed. */
export async function distrustRetiredHosts(
  cluster: Cluster,
  former: readonly Location[],
  topology: Topology,
): Promise<string[]> {
  const aliases = await retiredAliases(cluster, former, topology);
  await cluster.guard();
  return sift(cluster, topology, aliases, 'remove');
}
