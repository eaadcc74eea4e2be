import { Refusal } from '../errors.js';
import type { Platform } from './cluster.js';
import { dialectOf } from './dialect.js';
import { sshHosts } from './hosts.js';
import { serverRedistribution } from './tables/server.js';

/** A real cluster, reached by ssh, with the server installed at GPHOME on every host. */
export function serverPlatform(): Platform {
  const gphome = process.env.GPHOME;
  if (!gphome) {
    throw new Refusal(
      "GPHOME is not set, so the server's programs cannot be found. " +
        'Source greengage_path.sh or greenplum_path.sh, then run the command again.',
    );
  }
  return { gphome, hosts: sshHosts(gphome), dialect: dialectOf, redistribution: serverRedistribution };
}
