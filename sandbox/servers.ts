import { join } from 'node:path';
import pMap from 'p-map';
import { MIRROR_SLOT } from '../lib/greengage/cluster/servers.js';
import { openSession, type Session } from '../lib/postgres/session.js';
import { actingPairs, type ActingPair } from '../lib/topology/model/acting-pairs.js';
import type { Location, Segment } from '../lib/topology/model/topology.js';
import { GRACE_PERIOD, sandboxHosts } from './platform.js';
import { SUPERUSER, type Sandbox } from './sandbox.js';

const SETTINGS = `
unix_socket_directories = ''
shared_buffers = 16MB
max_connections = 60
fsync = off
autovacuum = off
jit = off
max_logical_replication_workers = 0
dynamic_shared_memory_type = mmap
wal_log_hints = on
wal_keep_size = 32MB
max_wal_size = 64MB
wal_retrieve_retry_interval = 200ms
timezone = GMT
log_timezone = GMT
cluster_name = gp_walreceiver # and so a mirror's application_name
${GRACE_PERIOD} = 30`;

const START = `mkdir -p "$dir/pg_log"; echo "port = $port" >>"$dir/postgresql.conf"
  pg_ctl start -s -w -D "$dir" -l "$dir/pg_log/startup.log"`;

const templateOf = (sandbox: Sandbox): string => join(sandbox.folder, 'hosts', 'template');

export const connectTo = (sandbox: Sandbox, { address, port }: Pick<Location, 'address' | 'port'>): Promise<Session> =>
  openSession({ host: sandboxHosts(sandbox).resolve(address), port, user: SUPERUSER, database: 'postgres' });

/** One initdb serves every server. */
export async function createTemplate(sandbox: Sandbox): Promise<void> {
  await sandboxHosts(sandbox).run(
    sandbox.coordinator.address,
    `initdb -D "$1" -U ${SUPERUSER} -A trust -E UTF8 --locale C --wal-segsize 1 --no-sync
     echo "$2" >>"$1/postgresql.conf"
     printf 'host %s all 127.0.0.0/8 trust\\n' all replication >"$1/pg_hba.conf"`,
    [templateOf(sandbox), SETTINGS],
  );
}

export async function createPrimary(sandbox: Sandbox, segment: Segment): Promise<void> {
  await sandboxHosts(sandbox).run(
    segment.address,
    `dir=$ROOT$1 port=$2
     mkdir -p "$dir"; cp -aT "$4" "$dir"
     echo "gp_dbid=$3" >"$dir/internal.auto.conf"
     ${START}`,
    [segment.datadir, String(segment.port), String(segment.dbid), templateOf(sandbox)],
  );
}

/** Makes `mirror` a running standby of `primary`: by a base backup, or else by a rewind if it was once a primary. */
export async function buildMirror(sandbox: Sandbox, primary: Segment, mirror: Segment, full: boolean): Promise<void> {
  const hosts = sandboxHosts(sandbox);
  await hosts.run(
    mirror.address,
    `dir=$ROOT$1 port=$2 dbid=$3 source="host=$4 port=$5 user=${SUPERUSER}"
     psql -qX -d "$source dbname=postgres" >/dev/null -c "SELECT pg_create_physical_replication_slot('${MIRROR_SLOT}', true)
       WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '${MIRROR_SLOT}')"
     if [ "$6" = true ]; then
       # Two backups that make the same parent at once would collide.
       mkdir -p "$(dirname "$dir")"
       pg_basebackup -c fast -D "$dir" -d "$source" --slot ${MIRROR_SLOT} --force-overwrite -R --target-gp-dbid "$dbid"
     elif [ ! -f "$dir/standby.signal" ]; then
       psql -qX -d "$source dbname=postgres" -c CHECKPOINT
       rm -f "$dir/postmaster.pid"
       aside=$(mktemp -d "$dir.XXXXXX")
       for name in pg_log backups; do [ ! -e "$dir/$name" ] || mv "$dir/$name" "$aside"; done
       pg_rewind -D "$dir" --source-server "$source dbname=postgres" -R --no-sync 2>"$aside/log" || fail "$(cat "$aside/log")"
       for name in pg_log backups; do rm -rf "\${dir:?}/$name"; [ ! -e "$aside/$name" ] || mv "$aside/$name" "$dir"; done
       rm -r "$aside"
       echo "primary_slot_name = '${MIRROR_SLOT}'" >>"$dir/postgresql.auto.conf"
       echo "gp_dbid=$dbid" >"$dir/internal.auto.conf"
     fi
     ${START}`,
    [mirror.datadir, mirror.port, mirror.dbid, hosts.resolve(primary.address), primary.port, full].map(String),
  );
}

export async function createSegments(sandbox: Sandbox, segments: readonly Segment[]): Promise<void> {
  const create = async ({ primary, mirror }: ActingPair): Promise<void> => {
    await createPrimary(sandbox, primary);
    if (mirror) await buildMirror(sandbox, primary, mirror, true);
  };
  await pMap(actingPairs(segments).values(), create, { concurrency: 4, stopOnError: false }).catch(
    (error: AggregateError) => {
      throw error.errors[0];
    },
  );
}

export async function insertSegments(session: Session, segments: readonly Segment[]): Promise<void> {
  await session.execute(
    `INSERT INTO gp_segment_configuration
     SELECT dbid, content, role, role, 'n', CASE role WHEN 'p' THEN 'u' ELSE 'd' END, port, host, address, datadir FROM json_to_recordset($1)
         AS row(dbid int, content int, role "char", port int, host text, address text, datadir text)`,
    [JSON.stringify(segments)],
  );
}
