// A host that gets its first segment must run it exactly as the others do.
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import type { Location } from '../../topology/model/topology.js';
import { acrossDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { acrossHosts } from '../cluster/survey.js';
import { settingOf } from './settings.js';

// A line for each argument. The words sort differently before and after glibc 2.28, which corrupts indexes on text.
const DESCRIBE = `libdir=$(pg_config --pkglibdir)
for item in "$@"; do
  name=\${item#* }
  case $item in
    version*) echo "$({ postgres --gp-version || postgres --version; } 2>/dev/null)" ;;
    library*) path=\${name/#\\$libdir/$libdir}; [[ $path == /* ]] || path=$libdir/$path
      if [ -e "$path" ] || [ -e "$path.so" ]; then echo present; else echo missing; fi ;;
    locale*) if [ -n "$(env LC_ALL="$name" locale 2>&1 >/dev/null)" ]; then echo missing
      else printf '%s\\n' 11 1-1 a_b aB 'a b' Ab ab é z Z _ | env LC_ALL="$name" sort | cksum; fi ;;
  esac
done`;

async function needsOf(cluster: Cluster): Promise<string[]> {
  const preloaded = (await settingOf(cluster.session, 'shared_preload_libraries')).split(/[,\s"]+/).filter(Boolean);
  const perDatabase = await acrossDatabases(cluster, (session) =>
    session.query<{ need: string }>(
      `SELECT 'library ' || probin AS need FROM pg_proc WHERE probin <> '' AND oid >= 16384
       UNION SELECT 'locale ' || unnest(ARRAY[datcollate::text, datctype::text]) FROM pg_database
       UNION SELECT 'locale ' || setting FROM pg_settings WHERE name ~ '^lc_' AND setting <> ''`,
    ),
  );
  return [
    ...new Set(['version', ...preloaded.map((name) => `library ${name}`), ...perDatabase.map(({ need }) => need)]),
  ];
}

/** How these new hosts differ from `model`, a host that has segments. */
export async function newHostFaults(
  cluster: Cluster,
  model: Location,
  arrivals: readonly Location[],
): Promise<string[]> {
  if (arrivals.length === 0) return [];
  const needs = await needsOf(cluster);
  const describe = async ({ address }: Location): Promise<string[]> =>
    (await cluster.hosts.run(address, DESCRIBE, needs)).split('\n');
  const expected = await describe(model);
  return acrossHosts(
    groupBy(arrivals, ({ host }) => host),
    async ([host, [place]]) => {
      const found = await describe(place!);
      const differs = (index: number): boolean => found[index] !== expected[index] && expected[index] !== 'missing';
      const missing = needs.filter((_, index) => differs(index) && found[index] === 'missing');
      const reordered = needs.filter((_, index) => index > 0 && differs(index) && found[index] !== 'missing');
      return [
        differs(0) &&
          `${host} has "${found[0]}", and ${model.host} has "${expected[0]}". Install the same server version.`,
        missing.length > 0 && `${host} lacks what ${model.host} has: ${listOf(missing)}. Install that there.`,
        reordered.length > 0 &&
          `${host} sorts text unlike ${model.host} in ${listOf(reordered)}, which would corrupt indexes. Use the same C library version.`,
      ].filter((fault) => fault !== false);
    },
  );
}
