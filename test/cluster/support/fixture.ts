import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { execa } from 'execa';
import { pollUntil } from '../../../lib/base/poll.js';
import { listDatabases } from '../../../lib/greengage/cluster/catalog.js';
import { openCluster, type Cluster } from '../../../lib/greengage/cluster/cluster.js';
import type { Resize } from '../../../lib/greengage/cluster/redistribution.js';
import { serverPlatform } from '../../../lib/greengage/platform.js';
import { connectDatabase } from '../../../lib/greengage/resize/databases.js';
import { escapeIdentifier, openSession, withSession, type Session } from '../../../lib/postgres/session.js';
import type { Segment } from '../../../lib/topology/model/topology.js';
import { built } from '../../support/rig.js';

export const OPTIONS = { lockTimeoutMs: 1000, analyze: false };
export const shrinkTo = (segmentCount: number): Resize => ({ direction: 'shrink', segmentCount });
export const expandTo = (segmentCount: number): Resize => ({ direction: 'expand', segmentCount });

/** A connection to the cluster that the environment names. Closing it also deletes its work folder. */
export async function openTestCluster(): Promise<Cluster> {
  const workDir = await mkdtemp(join(tmpdir(), 'ggflow-test-'));
  const cluster = await openCluster(serverPlatform(), { workDir, tag: 'test', log: () => undefined });
  // The flusher is a program of its own, which only the build has.
  const { startFlusher } = await import(built('lib/greengage/resize/flusher/start.js'));
  const tables = { ...cluster.tables, startFlusher };
  return { ...cluster, tables, close: () => cluster.close().then(() => rm(workDir, { recursive: true })) };
}

/** A session of somebody else's application. */
export const connectUser = (database: string): Promise<Session> => openSession({ database, application_name: 'shop' });

export async function dropDatabase({ session }: Cluster, name: string): Promise<void> {
  await session.execute('SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1', [name]);
  await session.execute(`DROP DATABASE IF EXISTS ${escapeIdentifier(name)}`);
}

export async function createDatabase(cluster: Cluster, name: string): Promise<void> {
  await dropDatabase(cluster, name);
  await cluster.session.execute(`CREATE DATABASE ${escapeIdentifier(name)}`);
}

export async function resizeDatabase(cluster: Cluster, session: Session, resize: Resize): Promise<void> {
  for (const { oid, name } of await cluster.tables.pending(cluster, session, resize)) {
    const outcome = await cluster.tables.resize(cluster, session, oid, resize, OPTIONS).catch((error) => error);
    expect({ name, outcome }).toEqual({ name, outcome: { state: 'done' } });
  }
  expect(await cluster.tables.pending(cluster, session, resize)).toEqual([]);
}

export async function resizeEveryDatabase(cluster: Cluster, resize: Resize): Promise<void> {
  for (const database of await listDatabases(cluster.session)) {
    await withSession(connectDatabase(cluster, database), (session) => resizeDatabase(cluster, session, resize));
  }
}

export async function expectCatalogClean(database: string): Promise<void> {
  const { all, exitCode } = await execa('gpcheckcat', [database], { all: true, reject: false, cwd: tmpdir() });
  expect(exitCode === 0 ? 'clean' : all).toBe('clean');
}

/** Stops segments that have left the catalog, primaries first, and deletes their directories. */
export async function discardSegments(cluster: Cluster, segments: readonly Segment[]): Promise<void> {
  for (const { address, datadir } of segments.toSorted((a, b) => b.role.localeCompare(a.role))) {
    await cluster.hosts.run(
      address,
      `pg_ctl stop -w -m immediate -D "$1"
       for link in "$1"/pg_tblspc/*; do [ ! -L "$link" ] || rm -r "$(readlink "$link")"; done
       rm -r "$1"`,
      [datadir],
    );
  }
}

export async function untilWaitingForLock({ session }: Cluster, application: string): Promise<void> {
  const sql = 'SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND application_name = $1';
  const found = async () => (await session.query(sql, [application])).length > 0;
  expect(await pollUntil(found, { timeoutMs: 30_000, intervalMs: 50 })).toBe(true);
}

/** A session that calls `before` ahead of each statement. */
export function intercept(session: Session, before: (sql: string) => unknown): Session {
  return {
    ...session,
    query: async (sql, values) => (await before(sql), session.query(sql, values)),
    execute: async (sql, values) => (await before(sql), session.execute(sql, values)),
  };
}

/** For `intercept`: runs `action` ahead of the first statement that matches. */
export function once(pattern: RegExp, action: () => unknown) {
  let done = false;
  return async (sql: string) => {
    if (done || !pattern.test(sql)) return;
    done = true;
    await action();
  };
}
