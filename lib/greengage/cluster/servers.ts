import type { Location } from '../../topology/model/topology.js';
import type { Cluster } from './cluster.js';
import type { Hosts } from './hosts.js';

/** The slot on a primary that its mirror streams from. */
export const MIRROR_SLOT = 'internal_wal_replication_slot';

/** Shell function. A pid file alone proves nothing, but a postmaster always works in its data directory. */
export const POSTMASTER_OF = `postmaster_of() {
  local pid
  pid=$(head -n 1 "$1/postmaster.pid" 2>/dev/null) && [ "/proc/$pid/cwd" -ef "$1" ] && echo "$pid"
}`;

const onServer = (hosts: Hosts, { address, datadir }: Location, script: string, ...args: string[]): Promise<string> =>
  hosts.run(address, `${POSTMASTER_OF}\ndir=$ROOT$1\n${script}`, [datadir, ...args]);

export const isServerRunning = async (hosts: Hosts, at: Location): Promise<boolean> =>
  (await onServer(hosts, at, 'postmaster_of "$dir" || true')) !== '';

/** Begins a mirror's shutdown. The host itself checks that it is a standby, however old our own view may be. */
export async function signalMirrorToStop(hosts: Hosts, at: Location): Promise<void> {
  await onServer(
    hosts,
    at,
    `pid=$(postmaster_of "$dir") || return 0
     [ -f "$dir/recovery.conf" ] || [ -f "$dir/standby.signal" ] || fail "$1 is not a mirror, so it was left running"
     [ ! -e "$dir/promote" ] || fail "$1 is being promoted, so it was left running"
     kill -INT "$pid"`,
  );
}

const AWAIT_EXIT = `for ((tries = 0; tries < 12000; tries++)); do postmaster_of "$dir" >/dev/null || return 0; sleep 0.05; done
  fail "$1 has not stopped after 10 minutes"`;

export async function awaitStopped(hosts: Hosts, at: Location): Promise<void> {
  await onServer(hosts, at, AWAIT_EXIT);
}

/** Stops a server in either role, and waits for it. */
export async function stopServer(hosts: Hosts, at: Location): Promise<void> {
  await onServer(hosts, at, `pid=$(postmaster_of "$dir") || return 0\nkill -INT "$pid" || true\n${AWAIT_EXIT}`);
}

/** As `stopServer`. If this attempt is frozen on the way, it cannot stop a server that a later one has started. */
export async function stopServerIfCurrent(cluster: Pick<Cluster, 'hosts' | 'guard'>, at: Location): Promise<void> {
  const pid = await onServer(cluster.hosts, at, 'postmaster_of "$dir" || true');
  await cluster.guard();
  if (pid)
    await onServer(
      cluster.hosts,
      at,
      `[ "$(postmaster_of "$dir")" = "$2" ] || return 0\nkill -INT "$2" || true\n${AWAIT_EXIT}`,
      pid,
    );
}

/** Returns once the postmaster exists, which is before it serves. */
export async function startServer({ hosts, dialect }: Pick<Cluster, 'hosts' | 'dialect'>, at: Location): Promise<void> {
  await onServer(
    hosts,
    at,
    `postmaster_of "$dir" >/dev/null && return
     log=$4/startup.log
     mkdir -p "$dir/$4"
     # pg_ctl pastes its arguments into a shell command, so the path travels in the environment.
     (cd "$dir" && PGDATA=$dir pg_ctl start -W -l "$log" -o "-D \\"\\$PGDATA\\" -p $2 $3" >/dev/null)
     for ((tries = 0; tries < 600; tries++)); do postmaster_of "$dir" >/dev/null && return; sleep 0.05; done
     fail "$1 did not start: $(tail -n 3 "$dir/$log")"`,
    String(at.port),
    dialect.startOptions,
    dialect.logFolder,
  );
}

/** Text that changes while a mirror replays WAL. Empty if it is not running. */
export const replayPosition = (hosts: Hosts, at: Location): Promise<string> =>
  onServer(
    hosts,
    at,
    `pid=$(postmaster_of "$dir") || return 0
     cksum <"$dir/global/pg_control"
     ps -ww -o args= --ppid "$pid" | grep -o 'recovering [0-9A-F]*' || true`,
  );
