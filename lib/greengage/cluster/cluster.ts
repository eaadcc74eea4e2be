import type pg from 'pg';
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import type { Log } from '../../base/log.js';
import { openLightSession, openOwnSession, setStatements } from '../../postgres/own-settings.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import { deadHostsIn, namesOf } from '../../topology/model/dead-hosts.js';
import type { Plan } from '../../topology/model/plan.js';
import type { Dialect } from './dialect.js';
import { withoutDeadHosts, type Hosts } from './hosts.js';
import type { Redistribution } from './redistribution.js';
import type { ClusterSessions } from './sessions.js';
import type { Staging } from './staging.js';

/** Everything that depends on what kind of cluster this is. */
export interface Platform {
  readonly gphome: string;
  readonly hosts: Hosts;
  dialect(version: string): Dialect;
  redistribution(dialect: Dialect): Redistribution;
  staging(dialect: Dialect): Staging;
}

export interface ClusterOptions {
  readonly log: Log;
  /** A folder on the coordinator for utilities' input, logs and lock. */
  readonly workDir: string;
  readonly signal?: AbortSignal;
  /** Follows "ggflow" in each session's application_name. */
  readonly tag?: string;
  /** A utility does not start once an attempt with a higher number has begun. Default: the time now. */
  readonly fence?: number;
}

/** One piece of work's connection to the cluster. Closing it closes every session it opened. */
export interface Cluster extends ClusterSessions, Required<ClusterOptions> {
  /** The coordinator's system identifier, which a standby shares. */
  readonly identity: string;
  readonly coordinatorDir: string;
  readonly platform: Platform;
  readonly gphome: string;
  readonly dialect: Dialect;
  readonly hosts: Hosts;
  readonly tables: Redistribution;
  readonly staging: Staging;
  close(): Promise<void>;
}

async function readIdentity(session: Session): Promise<string> {
  if ((await queryValue(session, 'SHOW is_superuser')) !== 'on') {
    throw new Refusal("This database role is not a superuser. Run as the cluster's owner, or set PGUSER.");
  }
  const bytes = await queryValue<Buffer>(session, `SELECT pg_read_binary_file('global/pg_control', 0, 8)`);
  return bytes.readBigUInt64LE().toString();
}

export const coordinatorEndpoint = (): string => `${process.env.PGHOST ?? 'localhost'}:${process.env.PGPORT ?? 5432}`;

async function connectCoordinator(opening: Promise<Session>): Promise<Session> {
  try {
    return await opening;
  } catch (error) {
    const advice = 'Check that the cluster is running, and PGHOST and PGPORT.';
    throw new Error(`Cannot connect to the coordinator at ${coordinatorEndpoint()}: ${messageOf(error)}. ${advice}`);
  }
}

/** gpinitstandby on 6 admits the standby to no segment, and only direct sessions notice once it has taken over. */
function explainNotAdmitted(error: Error): never {
  if (codeOf(error) === '28000')
    error.message += ". Admit this machine in every segment's pg_hba.conf, then run gpstop -u";
  throw error;
}

/** A light session, for reading. */
export const connectReader = (database = 'postgres'): Promise<Session> =>
  connectCoordinator(openLightSession({ database, application_name: 'ggflow reader', statement_timeout: 10_000 }));

export const clusterIdentity = (): Promise<string> => withSession(connectReader(), readIdentity);

/** With `sparesSegments`, the first session is a light one, for work that runs once for each segment. */
export async function openCluster(
  platform: Platform,
  options: ClusterOptions,
  sparesSegments = false,
): Promise<Cluster> {
  const { signal = new AbortController().signal, tag = '', fence = Date.now() } = options;
  const application_name = `ggflow ${tag}`.trim();
  const open = new Set<Session>();
  const close = async (): Promise<void> => {
    await Promise.all([...open].map((session) => session.close()));
  };
  const adopt = (session: Session): Session => {
    open.add(session);
    return {
      ...session,
      close() {
        open.delete(session);
        return session.close();
      },
    };
  };
  try {
    const openFirst = sparesSegments ? openLightSession : openOwnSession;
    const session = adopt(await connectCoordinator(openFirst({ database: 'postgres', application_name })));
    const dialect = platform.dialect(await queryValue(session, 'SELECT version()'));
    if (!sparesSegments) await session.execute(setStatements(dialect.ownSettings));
    const connect = async (config: pg.ClientConfig): Promise<Session> => {
      // An attempt that was cut off must not come back through a new connection.
      await session.execute('SELECT 1');
      return adopt(await openOwnSession({ application_name, ...config }, dialect.ownSettings));
    };
    return {
      ...options,
      signal,
      tag,
      fence,
      session,
      dialect,
      identity: await readIdentity(session),
      coordinatorDir: await queryValue(session, 'SHOW data_directory'),
      platform,
      gphome: platform.gphome,
      hosts: platform.hosts,
      tables: platform.redistribution(dialect),
      staging: platform.staging(dialect),
      connect: (database = 'postgres', user) => connect({ database, ...(user && { user }) }),
      connectInUtilityMode: (database) => connect({ database, options: dialect.utilityMode }),
      connectSegment: ({ address, port }, database = 'postgres', user) =>
        connect({
          ...(user && { user }),
          host: platform.hosts.resolve(address),
          port,
          database,
          options: dialect.utilityMode,
        }).catch(explainNotAdmitted),
      guard: async () => {
        signal.throwIfAborted();
        await session.execute('SELECT 1');
      },
      close,
    };
  } catch (error) {
    await close();
    throw error;
  }
}

export const withDeadHosts = (cluster: Cluster, names: readonly string[]): Cluster => ({
  ...cluster,
  hosts: withoutDeadHosts(cluster.hosts, names),
});

export const withPlansDeadHosts = (cluster: Cluster, plan: Plan): Cluster =>
  withDeadHosts(cluster, namesOf(plan.before, deadHostsIn(plan)));
