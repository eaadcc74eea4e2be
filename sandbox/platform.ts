import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { shellQuote } from '../lib/base/shell.js';
import type { Platform } from '../lib/greengage/cluster/cluster.js';
import { VERSION_7, type Dialect } from '../lib/greengage/cluster/dialect.js';
import { HostUnreachable, runScript, serverEnvironment, type Hosts } from '../lib/greengage/cluster/hosts.js';
import { SUPERUSER, gphomeOf, hostRoot, type Sandbox } from './sandbox.js';
import { sandboxStaging } from './staging.js';
import { sandboxTables } from './tables.js';

export const GRACE_PERIOD = 'gp.fts_mark_mirror_down_grace_period';

const dialect: Dialect = {
  ...VERSION_7,
  utilityMode: '',
  startOptions: '',
  gracePeriodSetting: GRACE_PERIOD,
  logFolder: 'pg_log',
  wal: {
    ...VERSION_7.wal,
    contentsInBackup: `
      SELECT content FROM gp_segment_configuration, sandbox.dblink('seg' || content,
               $$ SELECT count(*) FROM pg_stat_replication WHERE application_name = 'pg_basebackup' AND state = 'backup' $$
             ) AS found (backups int)
       WHERE content >= 0 AND role = 'p' AND backups > 0 ORDER BY 1`,
  },
};

export function sandboxHosts(sandbox: Sandbox): Hosts {
  const resolve = (address: string): string => {
    if (!Object.hasOwn(sandbox.addresses, address)) {
      throw new HostUnreachable(`Cannot reach ${address}: the sandbox has no such host`);
    }
    return sandbox.addresses[address]!;
  };
  return {
    resolve,
    run: async (address, ...rest) => {
      const root = hostRoot(sandbox, address);
      const name = Object.keys(sandbox.addresses).find((other) => sandbox.addresses[other] === resolve(address))!;
      const preamble = `export HOST_NAME=${shellQuote(name)} HOST_ADDRESS=${resolve(address)} ROOT=${shellQuote(root)}\n${serverEnvironment(gphomeOf(sandbox))}`;
      if (existsSync(join(root, 'down'))) throw new HostUnreachable(`Cannot reach ${address}: the host is down`);
      const options = {
        ...sandbox.owner,
        cwd: '/',
        env: { PGUSER: SUPERUSER, HOME: root, LC_ALL: 'C', LD_LIBRARY_PATH: undefined },
      };
      // In a session of its own a script outlives its caller, as it does over ssh.
      return runScript({ command: ['setsid', '-w', 'bash', '-s'], preamble, options }, address, ...rest);
    },
  };
}

export const sandboxPlatform = (sandbox: Sandbox): Platform => ({
  gphome: gphomeOf(sandbox),
  hosts: sandboxHosts(sandbox),
  dialect: () => dialect,
  redistribution: () => sandboxTables,
  staging: () => sandboxStaging,
});
