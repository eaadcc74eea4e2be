import { randomUUID } from 'node:crypto';
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import type { Arrival } from '../../topology/model/plan.js';
import type { Location } from '../../topology/model/topology.js';
import type { Cluster } from '../cluster/cluster.js';
import { acrossHosts } from '../cluster/survey.js';
import { onPrimary } from '../mirrors/replication.js';
import { settingOf } from './settings.js';

/** The command with which a primary archives its WAL, if it does. It may hold a secret, so no message quotes it. */
export const archiveCommandOf = (cluster: Cluster, primary: Location): Promise<string | undefined> =>
  onPrimary(cluster, primary, async (session) => {
    const isOn = ['on', 'always'].includes(await settingOf(session, 'archive_mode'));
    return (isOn && (await settingOf(session, 'archive_command'))) || undefined;
  });

const PROBE = `scratch=$(mktemp -d); trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"; mkdir "$1"; echo 'A test of archive_command by ggflow. It may be deleted.' >"$1/$2"
  shift 2
  for command in "$@"; do timeout 60 sh -c "$command" >/dev/null 2>&1 && echo 0 || echo $?; done`;

/** Archives one small file from each host, for each content that comes there. A failing command fills the disk with WAL. */
export function archiveFaults(cluster: Cluster, command: string, places: readonly Arrival[]): Promise<string[]> {
  return acrossHosts(
    groupBy(places, ({ host }) => host),
    async ([host, group]) => {
      const { folder } = cluster.dialect.wal;
      const file = `ggflow-probe-${randomUUID()}`;
      const filled = (content: number): string => {
        const values: Record<string, string> = { p: `${folder}/${file}`, f: file, c: String(content), '%': '%' };
        return command.replace(/%([pfc%])/g, (_, key: string) => values[key]!);
      };
      const calls = [...groupBy(group, ({ content }) => filled(content))];
      const codes = (
        await cluster.hosts.run(group[0]!.address, PROBE, [folder, file, ...calls.map(([call]) => call)])
      ).split('\n');
      const failed = calls.flatMap(([, same], index) =>
        codes[index] === '0' ? [] : same.map(({ content }) => content),
      );
      if (failed.length === 0) return [];
      const code = codes.find((status) => status !== '0')!;
      return [
        `archive_command fails on ${host} for content ${listOf(failed)}, with exit code ${code}. Make it work there.`,
      ];
    },
  );
}
