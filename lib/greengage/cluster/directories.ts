import { actingPairs, isInSync } from '../../topology/model/acting-pairs.js';
import type { Location, Segment, Topology } from '../../topology/model/topology.js';
import type { Cluster } from './cluster.js';
import { POSTMASTER_OF } from './servers.js';

/** A copy of a segment that is no longer wanted. */
export type OldCopy = Location & Pick<Segment, 'dbid' | 'content'>;

export interface Removal {
  /** Why the directory was left as it is. */
  readonly refused?: string;
  /** Where its logs and backups went. */
  readonly kept?: string;
}

// A base backup skips these folders, so this directory holds their only copy.
const KEEP = `keep() {
  local name kept=
  for name in backups pg_log log; do
    [ -n "$(ls -A "$dir/$name" 2>/dev/null)" ] || continue
    [ -n "$kept" ] || kept=$(mktemp -d "$dir.kept-$(date +%Y%m%d)-XXXX") || return
    mv "$dir/$name" "$kept/" || return
  done
  [ -z "$kept" ] || echo "kept \${kept#"$ROOT"}"
}`;

const REMOVE = `${POSTMASTER_OF}
${KEEP}
refuse() { echo "refused $*"; exit 0; }
overlap() { [[ $1/ == "$2"/* || $2/ == "$1"/* ]]; }
dbid=$2 content=$3 dir=$(realpath -ms -- "$ROOT$1")
shift 3

[ "$dir" != "\${ROOT:-/}" ] || refuse 'it is the root directory'
[ ! -L "$dir" ] || refuse 'it is a symbolic link'
[ -e "$dir" ] || return 0
[ -d "$dir" ] || refuse 'it is not a directory'
dir=$(realpath -- "$dir")

in_use=()
for path in "$@"; do
  for link in "$ROOT$path" "$ROOT$path"/pg_tblspc/*; do in_use+=("$(realpath -m -- "$link")"); done
done
is_in_use() {
  local path
  for path in "\${in_use[@]}"; do overlap "$1" "$path" && return; done
  return 1
}
! is_in_use "$dir" || refuse 'a segment in the catalog uses it'
! postmaster_of "$dir" >/dev/null || refuse 'a server is running in it'

if [ -n "$(ls -A "$dir")" ]; then
  setting() { sed -n "s/^ *$1 *= *'\\?\\(-\\?[0-9]*\\).*/\\1/p" "$dir/$2" 2>/dev/null | tail -n 1 || true; }
  [ "$(setting gp_dbid internal.auto.conf)" = "$dbid" ] || refuse "its files do not identify it as dbid $dbid"
  found=$(setting gp_contentid postgresql.conf)
  [ "\${found:-$content}" = "$content" ] || refuse "its files say that it is content $found"
  keep || refuse 'its logs and backups could not be moved aside'
  for link in "$dir"/pg_tblspc/*; do
    space=$(realpath -m -- "$link")
    # After a move within one host, the old and the new copy share this folder.
    [[ -L $link && \${space##*/} == "$dbid" ]] && ! is_in_use "$space" || continue
    rm -rf --one-file-system -- "$space"
  done
  # The file that identifies it goes last, so that a second try can finish the job.
  find "$dir" -mindepth 1 -maxdepth 1 ! -name internal.auto.conf -exec rm -rf --one-file-system -- {} +
  rm -- "$dir/internal.auto.conf"
fi
mountpoint -q -- "$dir" || rmdir -- "$dir"`;

function parse(output: string): Removal {
  const after = (word: string): string | undefined => new RegExp(`^${word} (.*)`, 'm').exec(output)?.[1];
  return { refused: after('refused'), kept: after('kept') };
}

/** Deletes an old copy and its tablespaces, given proof from a fresh topology and from the host itself. */
export async function removeOldCopy(
  cluster: Pick<Cluster, 'hosts' | 'guard'>,
  topology: Topology,
  copy: OldCopy,
): Promise<Removal> {
  if (!copy.datadir.startsWith('/')) return { refused: 'its path is not absolute' };
  const pair = actingPairs(topology).get(copy.content);
  if (pair && !(pair.mirror && isInSync(pair))) return { refused: 'its replacement is not up and in sync' };
  const isHere = ({ host, address }: Location): boolean =>
    [host, address].some((name) => name === copy.host || name === copy.address);
  // The replacement counts wherever the catalog puts it, in case two names lead to one machine.
  const inUse = topology.filter((row) => isHere(row) || (row.dbid === copy.dbid && row.datadir !== copy.datadir));
  await cluster.guard();
  const args = [copy.datadir, String(copy.dbid), String(copy.content), ...inUse.map(({ datadir }) => datadir)];
  return parse(await cluster.hosts.run(copy.address, REMOVE, args));
}

/** Moves backups out of a stopped mirror's directory before a full recovery overwrites it. */
export async function keepUncopiedFolders(cluster: Cluster, at: Location): Promise<void> {
  const script = `${KEEP}\ndir=$ROOT$1\nkeep || fail "the logs and backups in $1 could not be moved aside"`;
  const { kept } = parse(await cluster.hosts.run(at.address, script, [at.datadir]));
  if (kept) cluster.log('INFO', `Logs and backups of ${at.host}:${at.datadir} are kept in ${kept}`);
}
