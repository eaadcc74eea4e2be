// Reloads the coordinator's settings without spoiling a snapshot.
//
// A Greengage session takes up a reload before its next message. It then sends to the segments each setting that they share
// and that it has just read from postgresql.conf, changed or not, as a query with no distributed snapshot. In a REPEATABLE READ
// transaction that has yet to read a table, each segment keeps that query's snapshot, and shows later commits or half of one.
//
// A setting with an invalid value is left as it is, and not sent. So until the transactions that were open at the reload have
// ended, an included file holds the other settings by giving them one. No server could start with that file, so its path leads
// through the running postmaster's entry in /proc, and a restart does not find it.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { queryValue, withSession } from '../../postgres/session.js';
import type { Cluster } from '../cluster/cluster.js';
import { configFile, readLines, readOwnState, writeLines, writeOwnLines } from '../cluster/coordinator-config.js';
import type { Blocker } from '../cluster/redistribution.js';
import { BLOCKING_TRANSACTION, IS_OTHER_SESSION, holdupBy } from './blockers.js';
import { NOW } from './older-transactions.js';

/** A base backup leaves out files whose names begin so. */
const HOLD_FILE = 'pgsql_tmp_ggflow_held.conf';
const INVALID = `'"held by ggflow'`;

/** The shared text settings that reject that value. Other text settings would take it. */
const CHECKED_TEXT = [
  'DateStyle',
  'TimeZone',
  'lc_monetary',
  'lc_numeric',
  'lc_time',
  'search_path',
  'temp_tablespaces',
  'temp_spill_files_tablespaces',
  'gp_default_storage_options',
];

const RELOAD_TIMEOUT_MS = 10_000;

interface Reload {
  /** The settings that it is for, none of which the segments may share. */
  readonly changing: readonly string[];
  /** The postmaster's process id, if settings are held. */
  readonly heldIn?: string;
  /** The server's time once every session had been signalled. */
  readonly at?: string;
}

function record(cluster: Cluster, state: Reload): Promise<void> {
  const settings = state.heldIn ? [`include_if_exists = '/proc/${state.heldIn}/cwd/${HOLD_FILE}'`] : [];
  return writeOwnLines(cluster, 'a reload', { state, settings });
}

async function forget(cluster: Cluster): Promise<void> {
  await writeOwnLines(cluster, 'a reload');
  await rm(join(cluster.coordinatorDir, HOLD_FILE), { force: true });
}

/** Tries it on a session of our own, which signals itself alone. */
const wouldSpoilSnapshots = (cluster: Cluster): Promise<boolean> =>
  withSession(cluster.connect(), async (trial) => {
    const id = await queryValue(trial, 'SHOW gp_session_id');
    await trial.execute('RESET ALL');
    await trial.execute(
      `BEGIN ISOLATION LEVEL REPEATABLE READ; COPY (SELECT 1) TO PROGRAM 'cat >/dev/null; kill -HUP $PPID'`,
    );
    await trial.execute('SELECT 1');
    return queryValue(
      cluster.session,
      `SELECT count(*) > 0 FROM gp_dist_random('pg_stat_activity') WHERE sess_id = $1 AND backend_xmin IS NOT NULL`,
      [id],
    );
  });

/** As the files spell them, since a later line hides an earlier one only if it has the same spelling. */
async function settingsToHold(cluster: Cluster, changing: readonly string[]): Promise<string[]> {
  const sources = await cluster.session.query<{ file: string }>(
    'SELECT DISTINCT sourcefile AS file FROM pg_settings WHERE sourcefile IS NOT NULL',
  );
  const files = [await configFile(cluster), ...sources.map(({ file }) => file)];
  const lines = (await Promise.all(files.map(readLines))).flat();
  const names = lines.flatMap((line) => /^\s*(?!include)(\w+)[\s=]/i.exec(line)?.[1] ?? []);
  // pg_settings leaves some out, and their values must tell their types.
  const held = await cluster.session.query<{ spelling: string }>(
    `SELECT DISTINCT spelling FROM unnest($1::text[]) spelling LEFT JOIN pg_settings ON lower(name) = lower(spelling)
      WHERE lower(spelling) <> ALL ($2::text[])
        AND CASE WHEN name IS NULL THEN current_setting(spelling) ~ '^(on|off|-?[0-9.]+[a-zA-Z]*)$'
                 ELSE context IN ('user', 'superuser', 'sighup') AND (vartype <> 'string' OR name = ANY ($3::text[])) END`,
    [names, changing, CHECKED_TEXT],
  );
  return held.map(({ spelling }) => spelling);
}

/** Returns the postmaster's process id. If holding does not help, it leaves the `earlier` reload's lines as they were. */
async function holdOtherSettings(cluster: Cluster, changing: readonly string[], earlier?: Reload): Promise<string> {
  const [postmaster] = await readLines(join(cluster.coordinatorDir, 'postmaster.pid'));
  const lines = (await settingsToHold(cluster, changing)).map((name) => `${name} = ${INVALID}`);
  await record(cluster, { changing, heldIn: postmaster });
  await writeLines(join(cluster.coordinatorDir, HOLD_FILE), lines);
  if (!(await wouldSpoilSnapshots(cluster))) return postmaster!;
  await (earlier?.at ? record(cluster, earlier) : forget(cluster));
  throw new Refusal(
    'A reload of the settings would give wrong answers to open REPEATABLE READ transactions, since this server sends some to ' +
      'the segments, and ggflow cannot hold back default_tablespace, pljava_* or what ALTER SYSTEM has set. Make those ' +
      "with ALTER DATABASE or ALTER ROLE, and take them out of the coordinator's files.",
  );
}

/** The postmaster signals every open session before it starts another, so a new session vouches for them all. */
async function signalAll(cluster: Cluster): Promise<void> {
  const before = await queryValue(cluster.session, NOW);
  await cluster.session.execute('SELECT pg_reload_conf()');
  const hasReloaded = (): Promise<boolean> =>
    withSession(cluster.connect(), (session) => queryValue(session, 'SELECT pg_conf_load_time() > $1', [before]));
  if (await pollUntil(hasReloaded, { timeoutMs: RELOAD_TIMEOUT_MS, signal: cluster.signal })) return;
  throw new Refusal('The coordinator did not reload its settings. Check its log for errors in postgresql.conf.');
}

/** Reloads once `edit` has changed the settings in the file. Call `endReload` afterwards. */
export async function reload(cluster: Cluster, changing: readonly string[], edit?: () => Promise<void>): Promise<void> {
  const earlier = await readOwnState<Reload>(cluster, 'a reload');
  const heldIn = (await wouldSpoilSnapshots(cluster))
    ? await holdOtherSettings(cluster, changing, earlier)
    : earlier?.heldIn;
  await record(cluster, { changing, heldIn });
  await edit?.();
  await signalAll(cluster);
  await record(cluster, { changing, heldIn, at: await queryValue<string>(cluster.session, NOW) });
}

/** Finishes a reload that was cut short, and lets the held settings go if it is time. Returns why they stay held. */
export async function endReload(cluster: Cluster): Promise<string | undefined> {
  const state = await readOwnState<Reload>(cluster, 'a reload');
  if (!state) return undefined;
  if (!state.at) return reload(cluster, state.changing).then(() => endReload(cluster));
  const older = await cluster.session.query<Blocker>(
    `SELECT ${BLOCKING_TRANSACTION} FROM pg_stat_activity a
      WHERE a.xact_start < $1 AND a.query_start < $1 AND a.sess_id > 0 AND ${IS_OTHER_SESSION}`,
    [state.at],
  );
  if (state.heldIn && older.length > 0) {
    const { blocker } = holdupBy(older, 'a transaction from before a reload');
    return `The coordinator ignores edits of some settings for ${blocker}. Once that has ended, delete the lines that ggflow added to postgresql.conf for a reload.`;
  }
  await forget(cluster);
  return undefined;
}
