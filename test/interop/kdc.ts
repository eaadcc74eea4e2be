// An MIT KDC on loopback, with a realm of its own. Nothing of the machine's Kerberos is read or changed.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import koffi from 'koffi';
// It sets koffi up, which must come before any library is loaded.
import '../../lib/base/gssapi.js';
import { freePort } from '../support/iceberg/services.js';
import { eventually } from '../support/rig.js';

export const REALM = 'LAKE.TEST';
const HOME = fileURLToPath(new URL('../../.tools/krb5', import.meta.url));
const CONFIG = (folder, port) => `
[libdefaults]
  default_realm = ${REALM}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
[kdcdefaults]
  kdc_listen = 127.0.0.1:${port}
  kdc_tcp_listen = 127.0.0.1:${port}
[realms]
  ${REALM} = {
    kdc = 127.0.0.1:${port}
    database_name = ${folder}/principals
    key_stash_file = ${folder}/stash
    max_renewable_life = 1d
  }
[logging]
  kdc = FILE:${folder}/kdc.log
`;

/** jest's `process.env` is a copy, which C does not see. */
function exportToAll(environment) {
  const setenv = koffi.load('libc.so.6').func('int setenv(const char *, const char *, int)');
  for (const [name, value] of Object.entries(environment)) setenv(name, value, 1);
  Object.assign(process.env, environment);
}

export async function startKdc(folder) {
  const config = join(folder, 'krb5.conf');
  await writeFile(config, CONFIG(folder, await freePort()));
  const environment = {
    KRB5_CONFIG: config,
    // The KDC reads both files.
    KRB5_KDC_PROFILE: '/dev/null',
    KRB5CCNAME: `FILE:${folder}/default-cache`,
    KRB5_CLIENT_KTNAME: `FILE:${folder}/no-keytab`,
    PATH: `${process.env.PATH}:${HOME}/bin`,
  };
  exportToAll(environment);
  const run = (program, ...args) => execa(join(HOME, program), args, { env: environment, cwd: folder });
  const log = () => readFile(join(folder, 'kdc.log'), 'utf8');
  const keytabOf = (name) => join(folder, `${name}.keytab`);
  await run('sbin/kdb5_util', 'create', '-s', '-P', 'master');
  const server = run('sbin/krb5kdc', '-n');
  await Promise.race([eventually('the KDC listens', async () => (await log()).includes('commencing')), server]);
  return {
    environment,
    keytabOf,
    /** Its key goes into the keytab of that name. */
    async addPrincipal(name, { lifeSeconds = 36_000, keytab = name } = {}) {
      await run('sbin/kadmin.local', 'addprinc', '+requires_preauth', '-randkey', '-maxlife', `${lifeSeconds}s`, name);
      await run('sbin/kadmin.local', 'ktadd', '-k', keytabOf(keytab), name);
    },
    kinit: (name, ...flags) => run('bin/kinit', '-k', '-t', keytabOf(name), ...flags, name),
    /** How many times the principal has signed in with its key, or with `TGS_REQ` has renewed that ticket. */
    async ticketsOf(name, request = 'AS_REQ') {
      return (await log()).match(new RegExp(`${request}.*ISSUE.* ${name}@${REALM} for krbtgt/`, 'g'))?.length ?? 0;
    },
    stop: () => (server.kill('SIGKILL'), server.catch(() => undefined)),
  };
}
