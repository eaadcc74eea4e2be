import { Refusal } from '../base/errors.js';
import type { Platform } from './cluster/cluster.js';
import { dialectOf } from './cluster/dialect.js';
import { sshHosts } from './cluster/hosts.js';
import { serverRedistribution } from './resize/server.js';
import { serverStaging } from './staging/server.js';

/** A real cluster, as far as SQL reaches: enough for a worker on a machine without the server's programs. */
export const sqlPlatform = (gphome = ''): Platform => ({
  gphome,
  hosts: sshHosts(gphome),
  dialect: dialectOf,
  redistribution: serverRedistribution,
  staging: serverStaging,
});

/** A real cluster, reached by ssh, with the server installed at GPHOME on every host. */
export function serverPlatform(): Platform {
  const gphome = process.env.GPHOME;
  if (!gphome) {
    throw new Refusal(
      "GPHOME is not set, so the server's programs cannot be found. " +
        'Source greengage_path.sh or greenplum_path.sh, then run the command again.',
    );
  }
  return sqlPlatform(gphome);
}
