import { userInfo } from 'node:os';
import { pollUntil } from '../../base/poll.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { Move } from '../../topology/model/plan.js';
import type { Segment } from '../../topology/model/topology.js';
import type { Cluster } from '../cluster/cluster.js';
import { MIRROR_SLOT, POSTMASTER_OF } from '../cluster/servers.js';
import { awaitCopy, onPrimary } from './replication.js';

export interface CopyOptions {
  readonly hbaHostnames: boolean;
  /** Bytes a second. */
  readonly maxRate?: number;
}

const slotOf = (move: Move): string => `ggflow_move_${move.dbid}`;
const databaseUser = (): string => process.env.PGUSER ?? userInfo().username;

/** The copy's lock, log and exit status lie beside its directory, on its host. */
const onTarget = (cluster: Cluster, { to }: Move, script: string, ...args: (string | number)[]): Promise<string> =>
  cluster.hosts.run(to.address, `dir=$ROOT$1 job=$ROOT$1.ggflow-copy\n${script}`, [to.datadir, ...args.map(String)]);

const isPinned = (session: Session, move: Move): Promise<boolean> =>
  queryValue(session, `SELECT count(*) > 0 FROM pg_replication_slots WHERE slot_name = $1 AND restart_lsn > '0/0'`, [
    slotOf(move),
  ]);

async function allowReplication(cluster: Cluster, primary: Segment, move: Move, byName: boolean): Promise<void> {
  const addresses = byName
    ? [move.to.host]
    : (
        await onTarget(
          cluster,
          move,
          `{ getent ahosts "$2" | cut -d ' ' -f 1; hostname -I; } 2>/dev/null || true`,
          cluster.hosts.resolve(move.to.address),
        )
      )
        .split(/\s+/)
        .filter(Boolean)
        .map((address) => `${address}/${address.includes(':') ? 128 : 32}`);
  const lines = [...new Set(['samehost', ...addresses])].map(
    (address) => `host replication ${databaseUser()} ${address} trust`,
  );
  await cluster.hosts.run(
    primary.address,
    `file=$ROOT$1/pg_hba.conf; shift
     [ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
     for line in "$@"; do grep -qxF -- "$line" "$file" || echo "$line" >>"$file"; done`,
    [primary.datadir, ...lines],
  );
  await onPrimary(cluster, primary, (session) => session.execute('SELECT pg_reload_conf()'));
}

/** Makes the primary keep all WAL from now on, which the copy will need once it starts. */
async function pinWal(cluster: Cluster, session: Session, primary: Segment, move: Move): Promise<void> {
  if (cluster.dialect.wal.slotReservesAtOnce) {
    await session.execute('SELECT pg_create_physical_replication_slot($1, true)', [slotOf(move)]);
    return;
  }
  // Here a slot reserves nothing until a client has used it. The client is brief, lest commits come to rely on it.
  await session.execute('SELECT pg_create_physical_replication_slot($1)', [slotOf(move)]);
  const script = `scratch=$(mktemp -d); trap 'rm -rf "$scratch"' EXIT
    timeout -s INT -k 2 1.5 pg_receivexlog -w -n -s 1 -D "$scratch" -h "$1" -p "$2" -U "$3" -S "$4" 2>&1 || true`;
  let output = '';
  const pin = async (): Promise<boolean> => {
    output = await cluster.hosts.run(primary.address, script, [
      primary.address,
      String(primary.port),
      databaseUser(),
      slotOf(move),
    ]);
    return isPinned(session, move);
  };
  if (!(await pollUntil(pin, { timeoutMs: 20_000, signal: cluster.signal }))) {
    throw new Error(`pg_receivexlog did not reserve WAL on the primary of content ${move.content}: ${output}`);
  }
  if (!move.rebuild) await requireSynchronousMirror(session, move);
}

export async function requireSynchronousMirror(session: Session, move: Move): Promise<void> {
  const sql = `SELECT count(*) > 0 FROM pg_stat_replication WHERE application_name = 'gp_walreceiver' AND sync_state = 'sync'`;
  if (!(await pollUntil(() => queryValue<boolean>(session, sql), { timeoutMs: 5000 }))) {
    throw new Error(`The mirror of content ${move.content} is no longer its primary's synchronous standby.`);
  }
}

/** Drops every slot of ours on a primary, and returns how many there were. A forgotten one fills the disk with WAL. */
export const dropCopySlots = (cluster: Cluster, primary: Segment): Promise<number> =>
  onPrimary(cluster, primary, (session) =>
    session.execute(
      `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ '^ggflow_move_'`,
    ),
  );

/** Whether the copy is whole, and the primary still has all the WAL that it lacks. */
export async function isCopyReady(cluster: Cluster, primary: Segment, move: Move): Promise<boolean> {
  const status = await onTarget(cluster, move, 'cat "$job/status" 2>/dev/null || true');
  return status === '0' && onPrimary(cluster, primary, (session) => isPinned(session, move));
}

export async function forgetCopy(cluster: Cluster, move: Move): Promise<void> {
  await onTarget(cluster, move, 'rm -f -- "$job"/{lock,log,status}; rmdir -- "$job" 2>/dev/null || true');
}

const COPY = `${POSTMASTER_OF}
! postmaster_of "$dir" >/dev/null || fail "a server is running in $1"
mkdir -p "$job"
exec 9>"$job/lock"
flock -n 9 || return 0
setsid -f bash -c '
  dir=$1 job=$2 port=$3 settings=$4; shift 4
  pg_basebackup -D "$dir" "$@" && chmod 700 "$dir" &&
    sed -i "s/^ *port *=/#&/" "$dir/postgresql.conf" && echo "port=$port" >>"$dir/postgresql.conf" &&
    echo "primary_slot_name = '"'${MIRROR_SLOT}'"'" >>"$dir/$settings"
  echo $? >"$job/status"
  kill 0' copy "$dir" "$job" "\${@:2}" >"$job/log" 2>&1`;

/** Copies a primary to the move's target while the old mirror still serves. The copy is not started. */
export async function stageCopy(cluster: Cluster, primary: Segment, move: Move, options: CopyOptions): Promise<void> {
  await forgetCopy(cluster, move);
  await dropCopySlots(cluster, primary);
  await allowReplication(cluster, primary, move, options.hbaHostnames);
  await onPrimary(cluster, primary, (session) => pinWal(cluster, session, primary, move));

  const { withoutSlot, recoveryFile } = cluster.dialect.wal;
  const flags = [
    ...['-h', cluster.hosts.resolve(primary.address), '-p', primary.port, '-U', databaseUser(), '-w'],
    ...['-c', 'fast', '-X', 'stream'],
    // A backup that holds a slot can become the synchronous standby, and commits would then rely on it.
    ...withoutSlot,
    ...['--write-recovery-conf', '--force-overwrite', '--target-gp-dbid', move.dbid],
    ...['./db_dumps', './gpperfmon/data', './gpperfmon/logs', './promote'].flatMap((path) => ['-E', path]),
    ...(options.maxRate ? ['--max-rate', `${Math.round(options.maxRate / 1024)}k`] : []),
  ];
  await cluster.guard();
  await onTarget(cluster, move, COPY, move.to.port, recoveryFile, ...flags);
  await awaitCopy(cluster, primary, move.to);
  if (await isCopyReady(cluster, primary, move)) return;
  const log = await onTarget(cluster, move, 'tail -n 8 "$job/log"');
  throw new Error(
    `pg_basebackup did not finish copying content ${move.content} to ${move.to.host}. Its log ends:\n${log}`,
  );
}
