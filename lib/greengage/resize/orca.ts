// Keeps ORCA from losing rows while segments are added.
//
// ORCA plans only for tables that span every segment, and its plans run on as many segments as the cluster has by then.
// A session learns of new segments when it begins a transaction, but keeps its prepared plans and what ORCA knows of
// its tables. It then looks for rows on the new segments, and puts rows there, where the table's move never finds them.
//
// No single flush of those caches is enough, since a transaction that has yet to learn of the segments fills them again.
// So ORCA is suspended, and the Postgres planner takes its place, as it must anyway for tables that have not moved:
//
// 1. Turn ORCA off in the coordinator's postgresql.conf, and reload.
// 2. Wait for the statements that began earlier, which have not seen that. Flush every session's caches.
// 3. Add the segments.
// 4. Wait until every session has learned of them, or every table has moved. Flush again, and turn ORCA back on.
//
// The lines in postgresql.conf are the only state, so any worker can go on from them.
import { Refusal, messageOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { queryValue, withSession } from '../../postgres/session.js';
import { segmentCount } from '../../topology/model/topology.js';
import { readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { readOwnState, writeOwnLines } from '../cluster/coordinator-config.js';
import type { Blocker, Holdup } from '../cluster/redistribution.js';
import { awaitUtility } from '../cluster/utility.js';
import { BLOCKING_TRANSACTION, holdupBy } from './blockers.js';
import { connectDatabase } from './databases.js';
import { endReload, reload } from './reload.js';
import { isSetUpUnfinished } from './segment-addition.js';
import { HAS_HAD_TEMP_TABLES, HAS_ORCA, databasesInUse, flushSessionCaches } from './session-caches.js';

/**
 * Many sessions set `optimizer` themselves. Without the next three, ORCA finds no plan for them either, and falls back. For one
 * that turns those on too, it looks at each table afresh.
 */
const SUSPENDED = [
  'optimizer',
  'optimizer_enable_motions',
  'optimizer_enable_dml',
  'optimizer_enable_ctas',
  'optimizer_metadata_caching',
];
/** How long the end of a run waits to tidy up after a reload. */
const LAST_WAIT_MS = 60_000;
const RESUME_EVERY_MS = 3000;

/** Conditions on the pg_stat_activity row `a`, where $1 is when the wait began. */
const OLDER = {
  statements: `a.state !~ '^idle' AND coalesce(a.query_start, a.backend_start) < $1`,
  transactions: `a.state <> 'idle' AND coalesce(a.xact_start, a.backend_start) < $1
    OR a.backend_start < $1 AND ${HAS_HAD_TEMP_TABLES}`,
};

interface Suspension {
  /** How many segments the cluster had when it began. */
  readonly segments: number;
  readonly wait?: { readonly for: keyof typeof OLDER; readonly since: string };
}

const readSuspension = (cluster: Cluster): Promise<Suspension | undefined> => readOwnState(cluster, 'ORCA');

const writeSuspension = (cluster: Cluster, state: Suspension): Promise<void> =>
  writeOwnLines(cluster, 'ORCA', { state, settings: SUSPENDED.map((name) => `${name} = off`) });

const countSegments = async ({ session }: Cluster): Promise<number> => segmentCount(await readTopology(session));

/** The sessions with statements or transactions from before the first call that asked for those. */
async function olderSessions(cluster: Cluster, suspension: Suspension, kind: keyof typeof OLDER): Promise<Blocker[]> {
  let { wait } = suspension;
  if (wait?.for !== kind) {
    wait = { for: kind, since: await queryValue<string>(cluster.session, 'SELECT clock_timestamp()::text') };
    await writeSuspension(cluster, { ...suspension, wait });
  }
  const sql = `SELECT ${BLOCKING_TRANSACTION} FROM pg_stat_activity a
                WHERE a.datname = current_database() AND a.query !~ '^autovacuum:' AND (${OLDER[kind]})`;
  const older: Blocker[] = [];
  for (const database of await databasesInUse(cluster)) {
    older.push(
      ...(await withSession(connectDatabase(cluster, database), (session) =>
        session.query<Blocker>(sql, [wait.since]),
      )),
    );
  }
  return older;
}

async function turnOff(cluster: Cluster, suspension: Suspension): Promise<void> {
  await reload(cluster, SUSPENDED, () => writeSuspension(cluster, suspension));
  const abilities = SUSPENDED.slice(1);
  const sql = `SELECT bool_and(current_setting(name) = 'off') FROM unnest($1::text[]) name`;
  if (!(await withSession(cluster.connect(), (session) => queryValue(session, sql, [abilities]))))
    throw new Refusal(
      `ORCA could not be suspended, and would lose rows as segments are added. Remove any other setting of ${abilities.join(', ')}.`,
    );
  cluster.log('INFO', 'ORCA is suspended until every session knows of the new segments');
}

/** Steps 1 and 2. Returns who is in the way, if it must be called again before segments are added. */
export async function suspendOrca(cluster: Cluster): Promise<Holdup | undefined> {
  if (!(await queryValue(cluster.session, HAS_ORCA))) return undefined;
  await awaitUtility(cluster);
  const suspension = (await readSuspension(cluster)) ?? { segments: await countSegments(cluster) };
  if (!suspension.wait) await turnOff(cluster, suspension);
  await endReload(cluster);
  const older = await olderSessions(cluster, suspension, 'statements');
  if (older.length > 0) return holdupBy(older, 'a statement that began before ORCA was suspended');
  await flushSessionCaches(cluster);
  return undefined;
}

/** Step 4, if ORCA is suspended and it is time. Returns why it stays suspended. Call while no gpexpand runs. */
export async function resumeOrca(cluster: Cluster, hasEveryTableMoved = false): Promise<string | undefined> {
  const suspension = await readSuspension(cluster);
  if (!suspension) return undefined;
  if (await isSetUpUnfinished(cluster)) return "ORCA stays suspended until gpexpand's set-up is finished or undone.";
  if (!hasEveryTableMoved && suspension.segments < (await countSegments(cluster))) {
    const older = await olderSessions(cluster, suspension, 'transactions');
    const { blocker } = holdupBy(older, 'no knowledge of the new segments');
    if (older.length > 0) return `ORCA stays suspended for ${blocker}.`;
  }
  await flushSessionCaches(cluster);
  try {
    await reload(cluster, SUSPENDED, () => writeOwnLines(cluster, 'ORCA'));
  } catch (error) {
    if (error instanceof Refusal) return `ORCA stays suspended. ${error.message}`;
    throw error;
  }
  cluster.log('INFO', 'ORCA is no longer suspended');
  return undefined;
}

/** For a run that rests or ends. Returns what it leaves in postgresql.conf, and why. */
export async function tidyConfig(cluster: Cluster): Promise<string[]> {
  const suspended = await resumeOrca(cluster);
  await pollUntil(async () => !(await endReload(cluster)), {
    timeoutMs: LAST_WAIT_MS,
    signal: cluster.signal,
    waitingFor: 'transactions from before a reload to end',
  });
  const held = await endReload(cluster);
  return [
    ...(suspended ? [`${suspended} It comes back once the run, or a bare ggrebalance, has finished the tables.`] : []),
    ...(held ? [held] : []),
  ];
}

/** Moving tables may take days, and those that have moved should not do without ORCA for as long. */
export async function resumingOrcaDuring<Result>(cluster: Cluster, work: () => Promise<Result>): Promise<Result> {
  let isWorking = true;
  const isDone = async (): Promise<boolean> =>
    !isWorking || ![await resumeOrca(cluster), await endReload(cluster)].some(Boolean);
  const resuming = pollUntil(isDone, { intervalMs: RESUME_EVERY_MS }).catch((error) =>
    cluster.log('WARNING', `ORCA stays suspended for now: ${messageOf(error)}`),
  );
  try {
    return await work();
  } finally {
    isWorking = false;
    await resuming;
  }
}
