import { readFile, realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Refusal, StalePlan, codeOf, messageOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import { COORDINATOR_CONTENT, formatLocation, type Segment } from '../../topology/model/topology.js';
import { probeTopology, readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { stopServer } from '../cluster/servers.js';
import { awaitUtility, runUtility, scratchFolder } from '../cluster/utility.js';
import { isSafeForUtilities, recoverMirrors, runningRecovery, type RecoveryOptions } from '../mirrors/gprecoverseg.js';
import { IS_CATALOG_LOCKED } from './blockers.js';
import { recloseDatabases, withDatabasesOpen } from './databases.js';
import { gpexpandAmendments } from './gpexpand-amendments.js';
import { flushSessionCaches } from './session-caches.js';

/** The application_name of a gpexpand that we run. */
export const OWN_GPEXPAND = 'ggflow gpexpand';

const GPEXPAND = { program: 'gpexpand', application: OWN_GPEXPAND };
const INPUT = 'segments';
const STATUS_FILE = 'gpexpand.status';
const CATALOG_BACKUP = 'gpexpand.gp_segment_configuration';
const SYNC_TIMEOUT_MS = 600_000;

const readIfPresent = (file: string): Promise<string | undefined> =>
  readFile(file, 'utf8').catch((error: unknown) => {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  });

const readStatus = (cluster: Cluster): Promise<string | undefined> =>
  readIfPresent(join(cluster.coordinatorDir, STATUS_FILE));

export const isSetUpUnfinished = async (cluster: Cluster): Promise<boolean> =>
  (await readStatus(cluster)) !== undefined;

/** gpexpand's input files have no quoting. */
function lines(rows: readonly (readonly (string | number)[])[]): string {
  const unwritable = rows.flat().find((field) => /[|\r\n]/.test(String(field)));
  if (unwritable === undefined) return rows.map((fields) => `${fields.join('|')}\n`).join('');
  throw new Refusal(`gpexpand cannot take ${JSON.stringify(unwritable)}. Use a name without "|" or line breaks.`);
}

/** The new segments get the tablespace locations of content 0, which may differ from the coordinator's. */
async function readTablespaces(cluster: Cluster): Promise<{ oid: number; name: string; location: string }[]> {
  const sql = `SELECT oid, spcname AS name, pg_tablespace_location(oid) AS location
                 FROM pg_tablespace WHERE spcname NOT IN ('pg_default', 'pg_global') ORDER BY oid`;
  if ((await cluster.session.query(sql)).length === 0) return [];
  const topology = await readTopology(cluster.session);
  const model = topology.find(({ content, role }) => content === 0 && role === 'p')!;
  return withSession(cluster.connectSegment(model), (session) => session.query(sql));
}

/** gpexpand goes on for long after it has told the sessions of the new segments, and `onRegistered` cannot wait for its end. */
async function tendingSessions<Result>(cluster: Cluster, onRegistered: () => Promise<void>, setUp: Promise<Result>) {
  let isRunning = true;
  // Segments and mirrors are still coming up, and until this succeeds, new tables do not fit the old ones.
  const succeeds = (): Promise<boolean> =>
    onRegistered().then(
      () => true,
      (error: unknown) => {
        cluster.log('DEBUG', `New tables are not yet kept at the old size: ${messageOf(error)}`);
        return false;
      },
    );
  async function tend(): Promise<void> {
    const isRegistered = async (): Promise<boolean> =>
      (await readStatus(cluster))?.includes('UPDATE_CATALOG_DONE') ?? false;
    await pollUntil(async () => !isRunning || (await isRegistered()), { intervalMs: 20 });
    if (!isRunning) return;
    // The catalog lock is released a moment later.
    const isLocked = `SELECT ${IS_CATALOG_LOCKED}`;
    await pollUntil(async () => !isRunning || !(await queryValue(cluster.session, isLocked)), { intervalMs: 50 });
    await pollUntil(async () => !isRunning || (await succeeds()));
  }
  const tending = tend().catch((error) =>
    cluster.log('WARNING', `Open sessions are seen to only once the set-up has ended: ${messageOf(error)}`),
  );
  return setUp.finally(() => {
    isRunning = false;
    return tending;
  });
}

async function runSetUp(
  cluster: Cluster,
  segments: readonly Segment[],
  hbaHostnames: boolean,
  onRegistered: () => Promise<void>,
): Promise<string> {
  const tablespaces = await readTablespaces(cluster);
  const locations = tablespaces.map(({ location }) => location);
  const unsafe = [...segments.flatMap((s) => [s.host, s.address, s.datadir]), ...locations].find(
    (text) => !isSafeForUtilities(text),
  );
  if (unsafe !== undefined) {
    throw new Refusal(`gpexpand cannot safely be given "${unsafe}". Use one without spaces or shell characters.`);
  }
  const files: Record<string, string> = {
    [INPUT]: lines(segments.map((s) => [s.host, s.address, s.port, s.datadir, s.dbid, s.content, s.role])),
  };
  if (tablespaces.length > 0) {
    files[`${INPUT}.ts`] =
      `tableSpaceNameOrders=${lines([tablespaces.map(({ name }) => name)])}` +
      `tableSpaceOidOrders=${lines([tablespaces.map(({ oid }) => oid)])}` +
      lines(segments.map(({ dbid }) => [dbid, ...locations]));
  }
  for (const segment of segments) {
    // gpexpand's rollback deletes these directories, whatever they held before.
    const occupied = await cluster.hosts.run(
      segment.address,
      `if [ -e "$ROOT$1" ]; then ls -A "$ROOT$1"; else mkdir -p "$(dirname "$ROOT$1")"; fi
       shift; for location; do mkdir -p "$ROOT$location"; done`,
      [segment.datadir, ...locations],
      cluster.signal,
    );
    if (occupied) throw new Refusal(`${formatLocation(segment)} is not empty. Move its contents away, then retry.`);
  }
  const args = ['-i', INPUT, '-s', ...(hbaHostnames ? ['--hba-hostnames'] : [])];
  const flusher = await cluster.tables.startFlusher(cluster.workDir);
  const { report } = await withDatabasesOpen(cluster, () =>
    tendingSessions(
      cluster,
      onRegistered,
      runUtility(cluster, { ...GPEXPAND, key: 'expand', args, files, prelude: gpexpandAmendments(cluster.dialect) }),
    ),
  ).finally(() => flusher.dismiss());
  return report;
}

/** The segments of a set-up that stopped halfway, or undefined if there is none. */
async function readHalfDone(cluster: Cluster) {
  const status = await readStatus(cluster);
  if (status === undefined) return undefined;
  const input = /^EXPANSION_PREPARE_STARTED:(.*)$/m.exec(status)?.[1];
  if (input === undefined) return [];
  // Release 0.1.0 ran it in the job's folder. After a change of coordinator, the input is on the old one.
  const ours = [scratchFolder(cluster), cluster.workDir];
  const folders = await Promise.all(ours.map((folder) => realpath(folder).catch(() => folder)));
  const text = folders.some((folder) => input.startsWith(`${folder}/`)) ? await readIfPresent(input) : undefined;
  if (text === undefined) {
    throw new Refusal(`A gpexpand set-up from ${input} is unfinished. Finish it, or undo it with gpexpand -r.`);
  }
  return text
    .trimEnd()
    .split('\n')
    .map((line) => {
      const [host, address, port, datadir, dbid] = line.split('|');
      return { host: host!, address: address!, port: Number(port), datadir: datadir!, dbid: Number(dbid) };
    });
}

/** Removes gpexpand's state, which blocks backups and the next expansion. The standby has copies of the files. */
async function forgetSetUp(cluster: Cluster): Promise<void> {
  await cluster.guard();
  // gpexpand may have died between its commit and this call. Open sessions would not learn of the new segments.
  await cluster.session.execute('SELECT gp_expand_bump_version()');
  await flushSessionCaches(cluster);
  await withSession(cluster.connect(), (session) => session.execute('DROP SCHEMA IF EXISTS gpexpand CASCADE'));
  const files = [CATALOG_BACKUP, STATUS_FILE];
  for (const { content, role, status, address, datadir } of await readTopology(cluster.session)) {
    if (content !== COORDINATOR_CONTENT || role !== 'm' || status !== 'u') continue;
    const paths = files.map((file) => join(datadir, file));
    await cluster.hosts.run(address, 'for file; do rm -f "$ROOT$file"; done', paths, cluster.signal);
  }
  for (const file of files) await rm(join(cluster.coordinatorDir, file), { force: true });
}

/**
 * Undoes a set-up that stopped before its segments reached the catalog. Once they are there, users' rows may be on
 * them, so they stay even where gpexpand would still roll back, and only its state is removed.
 */
export async function undoHalfAddedSegments(cluster: Cluster): Promise<void> {
  await awaitUtility(cluster);
  await recloseDatabases(cluster);
  const halfAdded = await readHalfDone(cluster);
  if (!halfAdded) return;
  const topology = await readTopology(cluster.session);
  const registered = halfAdded.some(({ dbid }) => topology.some((segment) => segment.dbid === dbid));
  if (registered || halfAdded.length === 0) return forgetSetUp(cluster);

  cluster.log('INFO', 'Undoing a gpexpand set-up that stopped halfway');
  for (const segment of halfAdded) {
    await cluster.guard();
    // gpexpand -r deletes the directories from under running servers, which keep their ports.
    await stopServer(cluster.hosts, segment);
  }
  const { report } = await runUtility(cluster, { ...GPEXPAND, key: 'undo-expand', args: ['-r', '-s'] });
  if (await readHalfDone(cluster)) throw new Error(`The unfinished set-up could not be undone. ${report}`);
}

/** Whether the catalog has all these segments. It never has only some, since gpexpand adds them in one transaction. */
async function areRegistered(session: Session, segments: readonly Segment[]): Promise<boolean> {
  const topology = await readTopology(session);
  const rivals = topology.filter((row) => segments.some((s) => s.dbid === row.dbid || s.content === row.content));
  if (rivals.length === 0) return false;
  const isPlanned = (row: Segment): boolean =>
    segments.some((s) => s.dbid === row.dbid && s.content === row.content && s.datadir === row.datadir);
  if (rivals.length === segments.length && rivals.every(isPlanned)) return true;
  throw new StalePlan("The cluster has other segments with the new segments' dbids or contents. Make a new plan.");
}

async function syncMirrors(cluster: Cluster, segments: readonly Segment[], options: RecoveryOptions): Promise<void> {
  const { signal } = cluster;
  const mirrors = async (): Promise<Segment[]> =>
    (await probeTopology(cluster)).filter((row) => row.role === 'm' && segments.some((s) => s.dbid === row.dbid));
  // A gprecoverseg that gpexpand started may outlive it.
  await pollUntil(async () => !(await runningRecovery(cluster)), { signal, waitingFor: 'a running recovery to end' });
  const down = (await mirrors()).filter(({ status }) => status === 'd');
  const recoveries = down.map((from) => ({ from }));
  const report =
    down.length > 0 ? await recoverMirrors(cluster, recoveries, 'full', options) : 'Check gpstate -e, then retry.';
  let behind: Segment[] = [];
  const lookAgain = async (): Promise<Segment[]> => {
    behind = (await mirrors()).filter(({ status, mode }) => status !== 'u' || mode !== 's');
    return behind;
  };
  // A mirror that stays down will not catch up by waiting.
  if (await pollUntil(async () => (await lookAgain()).every((m) => m.status === 'u'), { signal, timeoutMs: 30_000 })) {
    await pollUntil(async () => (await lookAgain()).length === 0, { signal, timeoutMs: SYNC_TIMEOUT_MS });
  }
  if (behind.length > 0) throw new Error(`Mirrors not in sync: ${behind.map(formatLocation).join(', ')}. ${report}`);
}

/**
 * Adds empty segments by gpexpand's set-up phase, and returns once their mirrors are in sync. Safe to repeat.
 * ORCA must be suspended: see orca.ts.
 */
export async function addSegments(
  cluster: Cluster,
  segments: readonly Segment[],
  { hbaHostnames }: RecoveryOptions,
  onRegistered = (): Promise<void> => Promise.resolve(),
): Promise<void> {
  await undoHalfAddedSegments(cluster);
  if (!(await areRegistered(cluster.session, segments))) {
    // With its schema present, gpexpand would ignore our input and start redistributing.
    if (await queryValue(cluster.session, `SELECT count(*) > 0 FROM pg_namespace WHERE nspname = 'gpexpand'`)) {
      throw new Refusal('The schema gpexpand is left from an earlier expansion. Finish that, then run gpexpand -c.');
    }
    const report = await runSetUp(cluster, segments, hbaHostnames, onRegistered);
    if (!(await areRegistered(cluster.session, segments))) throw new Error(`No segments were added. ${report}`);
  }
  await forgetSetUp(cluster);
  await syncMirrors(cluster, segments, { hbaHostnames });
}
