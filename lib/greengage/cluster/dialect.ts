import { Refusal } from '../../base/errors.js';

/** How server families differ, outside table redistribution. */
export interface Dialect {
  readonly family: 'greengage6' | 'greengage7' | 'cloudberry';
  /** Connection options for talking to one segment alone. */
  readonly utilityMode: string;
  /** Server options, besides the port, for starting a segment. */
  readonly startOptions: string;
  /** How long FTS waits before it marks a silent mirror down. */
  readonly gracePeriodSetting: string;
  /** The PostgreSQL 9.4 vocabulary: xlog, location, recovery.conf, and slots that start out reserving nothing. */
  readonly xlogEra: boolean;
}

const gracePeriodSetting = 'gp_fts_mark_mirror_down_grace_period';

/** Picks the dialect from the text of `version()`. */
export function dialectOf(version: string): Dialect {
  const modern = {
    utilityMode: '-c gp_role=utility',
    startOptions: '-c gp_role=execute',
    gracePeriodSetting,
    xlogEra: false,
  };
  if (/Cloudberry/.test(version)) return { family: 'cloudberry', ...modern };
  const major = /Green(?:plum|gage) Database (\d+)/.exec(version)?.[1];
  if (major === '7') return { family: 'greengage7', ...modern };
  if (major === '6') {
    return {
      family: 'greengage6',
      utilityMode: '-c gp_session_role=utility',
      startOptions: '',
      gracePeriodSetting,
      xlogEra: true,
    };
  }
  throw new Refusal(
    `The server is "${version.split(' on ')[0]}", not Greengage or Greenplum 6 or 7, or Cloudberry. ` +
      'Point PGHOST and PGPORT at the coordinator.',
  );
}
