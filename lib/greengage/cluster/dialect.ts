// With partition-dialect.ts, all that differs between versions of the server. No other file asks which version it is talking to.
import { Refusal } from '../../base/errors.js';
import type { Settings } from '../../postgres/own-settings.js';
import { PARTITIONS_6, PARTITIONS_7, type PartitionDialect } from './partition-dialect.js';

export interface WalDialect {
  readonly folder: string;
  /** SQL for the bytes that the standby in a pg_stat_replication row has yet to replay. */
  readonly replayLag: string;
  /** SQL for the bytes of WAL that a server has ever written. */
  readonly position: string;
  /** Where a standby's connection is set. */
  readonly recoveryFile: string;
  /** Whether a new slot can keep WAL before a client has used it. */
  readonly slotReservesAtOnce: boolean;
  /** The flags with which pg_basebackup takes no slot. */
  readonly withoutSlot: readonly string[];
  /** A query for the contents that a base backup is copying. */
  readonly contentsInBackup: string;
}

/** Conditions on the pg_class row `c`, unless they say otherwise. */
export interface RelationDialect {
  readonly isExternal: string;
  readonly isPartitionRoot: string;
  readonly isPartition: string;
  /** A query for how the table $1 is divided: `level`, `column`, `kind` (r for range, l for list), and each `bound` as text. */
  readonly partitionBounds: string;
  readonly hasOids: string;
  /** Whether its rows, or its partitions', lie on the segments. */
  readonly isStored: string;
  /** Whether a session on a segment sees the rows that the coordinator would, and each write leaves a trace there. */
  readonly isReadableInPlace: string;
  /** On a pg_attribute row. */
  readonly isGeneratedColumn: string;
  /** The clause that lets an INSERT fill an identity column. */
  readonly overridingIdentity: string;
  /** The words after ALTER that name an external table. */
  readonly externalTable: string;
}

export interface Dialect {
  /** For people to read. */
  readonly family: 'greengage6' | 'greengage7' | 'cloudberry';
  /** Connection options for talking to one segment alone. */
  readonly utilityMode: string;
  /** What our sessions and the utilities' need, besides the settings that every version has. */
  readonly ownSettings: Settings;
  /** Server options, besides the port, for starting a segment. */
  readonly startOptions: string;
  /** How long FTS waits before it marks a silent mirror down. */
  readonly gracePeriodSetting: string;
  /** The folder of a data directory that holds the logs. A base backup skips it. */
  readonly logFolder: string;
  /** Python that passes the options of each connection that a utility opens through the function `amended`. */
  readonly amendUtilityOptions: string;
  readonly wal: WalDialect;
  readonly relations: RelationDialect;
  readonly partitions: PartitionDialect;

  /** Whether an INSERT runs a volatile function over each segment's copy of a replicated table, and keeps them all. */
  readonly multipliesReplicatedRows: boolean;
  /** Whether a new segment can start from a base backup of a coordinator that was committing. Cloudberry's has not been tried. */
  readonly replaysCoordinatorCommits: boolean;
  /** Whether the moves that edit the catalog, the online method and the shrink in place, have been run on it. */
  readonly areCatalogEditsTested: boolean;
  readonly areStagedMovesTested: boolean;
}

const gracePeriodSetting = 'gp_fts_mark_mirror_down_grace_period';

// A backup's second connection streams WAL, and can outlive it.
const contentsInBackup = `SELECT DISTINCT gp_segment_id AS content FROM gp_stat_replication
                           WHERE application_name = 'pg_basebackup' AND state = 'backup' ORDER BY 1`;

const amendKeywordOptions = (driver: string): string => `
import ${driver} as driver
connect = driver.connect
driver.connect = lambda *args, **named: connect(*args, **dict(named, options=amended(named.get('options'))))`;

const VERSION_6: Omit<Dialect, 'multipliesReplicatedRows'> = {
  family: 'greengage6',
  utilityMode: '-c gp_session_role=utility',
  ownSettings: { sql_inheritance: 'on' },
  startOptions: '',
  gracePeriodSetting,
  logFolder: 'pg_log',
  amendUtilityOptions: `
from pygresql import pgdb as driver
connect = driver._connect_
driver._connect_ = lambda name, host, port, options, *rest: connect(name, host, port, amended(options), *rest)`,
  wal: {
    folder: 'pg_xlog',
    replayLag: 'pg_xlog_location_diff(pg_current_xlog_location(), replay_location)',
    position: `pg_xlog_location_diff(pg_current_xlog_location(), '0/0')`,
    recoveryFile: 'recovery.conf',
    slotReservesAtOnce: false,
    withoutSlot: [],
    contentsInBackup,
  },
  relations: {
    isExternal: `c.relstorage IN ('x', 'f')`,
    isPartitionRoot: 'EXISTS (SELECT 1 FROM pg_partition WHERE parrelid = c.oid)',
    isPartition: 'EXISTS (SELECT 1 FROM pg_partition_rule WHERE parchildrelid = c.oid)',
    partitionBounds: `
      SELECT parlevel AS level, attname AS column, parkind AS kind,
             concat(pg_get_expr(parrangestart, parchildrelid), ' ', pg_get_expr(parrangeend, parchildrelid)) AS bound
        FROM pg_partition p JOIN pg_partition_rule ON paroid = p.oid
        JOIN pg_attribute ON attrelid = parrelid AND attnum = paratts[0] WHERE parrelid = $1 AND NOT paristemplate`,
    hasOids: 'c.relhasoids',
    isStored: `c.relkind IN ('r', 'm') AND c.relstorage <> 'x'`,
    isReadableInPlace: `c.relkind = 'r' AND c.relstorage <> 'x'`,
    isGeneratedColumn: 'false',
    overridingIdentity: '',
    externalTable: 'EXTERNAL TABLE',
  },
  partitions: PARTITIONS_6,

  replaysCoordinatorCommits: true,
  areCatalogEditsTested: true,
  areStagedMovesTested: true,
};

export const VERSION_7: Dialect = {
  family: 'greengage7',
  utilityMode: '-c gp_role=utility',
  ownSettings: { idle_in_transaction_session_timeout: '0' },
  startOptions: '-c gp_role=execute',
  gracePeriodSetting,
  logFolder: 'log',
  amendUtilityOptions: amendKeywordOptions('psycopg2'),
  wal: {
    folder: 'pg_wal',
    replayLag: 'pg_wal_lsn_diff(pg_current_wal_lsn(), replay_lsn)',
    position: `pg_wal_lsn_diff(pg_current_wal_lsn(), '0/0')`,
    recoveryFile: 'postgresql.auto.conf',
    slotReservesAtOnce: true,
    withoutSlot: ['--no-slot'],
    contentsInBackup,
  },
  relations: {
    isExternal: `c.relkind = 'f'`,
    isPartitionRoot: `c.relkind = 'p' AND NOT c.relispartition`,
    isPartition: 'c.relispartition',
    partitionBounds: `
      SELECT t.level, attname AS column, partstrat AS kind, pg_get_expr(relpartbound, c.oid) AS bound
        FROM pg_partition_tree($1::oid) t JOIN pg_class c ON c.oid = t.relid
        JOIN pg_partitioned_table ON partrelid = parentrelid
        JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0] WHERE t.level > 0`,
    hasOids: 'false',
    isStored: `c.relkind IN ('r', 'm', 'p')`,
    // A row security policy may read other tables, of which a segment has only its own part.
    isReadableInPlace: `NOT c.relrowsecurity AND (c.relkind = 'p' OR c.relkind = 'r' AND c.relam IN (
      SELECT oid FROM pg_catalog.pg_am WHERE amname IN ('heap', 'ao_row', 'ao_column')))`,
    isGeneratedColumn: `attgenerated <> ''`,
    overridingIdentity: 'OVERRIDING SYSTEM VALUE',
    externalTable: 'TABLE ONLY',
  },
  partitions: PARTITIONS_7,

  multipliesReplicatedRows: false,
  replaysCoordinatorCommits: false,
  areCatalogEditsTested: true,
  areStagedMovesTested: true,
};

const CLOUDBERRY: Dialect = {
  ...VERSION_7,
  family: 'cloudberry',
  ownSettings: { ...VERSION_7.ownSettings, idle_session_timeout: '0' },
  amendUtilityOptions: amendKeywordOptions('pgdb'),
  relations: { ...VERSION_7.relations, isReadableInPlace: 'false' },
  replaysCoordinatorCommits: true,
  areCatalogEditsTested: false,
  areStagedMovesTested: false,
};

/** Picks the dialect from the text of `version()`. */
export function dialectOf(version: string): Dialect {
  if (/Cloudberry/.test(version)) return CLOUDBERRY;
  const major = /Green(?:plum|gage) Database (\d+)/.exec(version)?.[1];
  if (major === '7') return VERSION_7;
  if (major === '6') return { ...VERSION_6, multipliesReplicatedRows: !version.includes('Greengage') };
  throw new Refusal(
    `The server is "${version.split(' on ')[0]}", not Greengage or Greenplum 6 or 7, or Cloudberry. ` +
      'Point PGHOST and PGPORT at the coordinator.',
  );
}
