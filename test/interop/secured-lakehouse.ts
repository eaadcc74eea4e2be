// HDFS over HTTPS, HttpFS and Hive 4's Metastore, all of which admit only those whom the KDC vouches for.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { issueCertificates } from '../support/certificates.js';
import { removeFolder, startPostgres, temporaryFolder } from '../support/iceberg/services.js';
import { post, startJava } from './java.js';
import { REALM, startKdc } from './kdc.js';

/** So short that delegation tokens expire all through the suites. */
export const TOKEN_SECONDS = 12;
export const SERVICE = `hive/localhost@${REALM}`;

function writeSite(folder, name, settings) {
  const entry = ([key, value]) => `<property><name>${key}</name><value>${value}</value></property>`;
  return writeFile(
    join(folder, name),
    `<configuration>${Object.entries(settings).map(entry).join('')}</configuration>`,
  );
}

/** The servers share a JVM, and so one principal, which is HDFS's superuser. */
async function configure(folder, keytab) {
  await issueCertificates(folder, 'localhost,IP:127.0.0.1');
  const bundling = 'pkcs12 -export -in server.pem -inkey server.key -out server.p12 -passout pass:keystore';
  await execa('openssl', bundling.split(' '), { cwd: folder });
  await writeSite(folder, 'ssl-server.xml', {
    'ssl.server.keystore.location': join(folder, 'server.p12'),
    'ssl.server.keystore.type': 'pkcs12',
    'ssl.server.keystore.password': 'keystore',
  });
  await writeSite(folder, 'core-site.xml', {
    'hadoop.security.authentication': 'kerberos',
    'hadoop.http.authentication.type': 'kerberos',
    'hadoop.http.authentication.kerberos.principal': `HTTP/localhost@${REALM}`,
    'hadoop.http.authentication.kerberos.keytab': keytab,
    'hadoop.proxyuser.hive.hosts': '127.0.0.1',
    'hadoop.proxyuser.hive.users': '*',
    'dfs.namenode.kerberos.principal': SERVICE,
    'dfs.datanode.kerberos.principal': SERVICE,
    'dfs.web.authentication.kerberos.principal': `HTTP/localhost@${REALM}`,
    'dfs.namenode.keytab.file': keytab,
    'dfs.datanode.keytab.file': keytab,
    'dfs.data.transfer.protection': 'authentication',
  });
  await writeSite(folder, 'hdfs-site.xml', {
    'dfs.block.access.token.enable': true,
    'dfs.http.policy': 'HTTPS_ONLY',
    'dfs.namenode.https-address': '127.0.0.1:0',
    'dfs.datanode.https.address': '127.0.0.1:0',
    'dfs.namenode.delegation.token.renew-interval': TOKEN_SECONDS * 1000,
  });
}

export async function startSecuredLakehouse() {
  const folder = await temporaryFolder();
  const started = [];
  const keep = (server) => (started.push(server), server);
  const stop = () => Promise.all(started.map((server) => server.stop())).then(() => removeFolder(folder));
  try {
    const kdc = keep(await startKdc(folder));
    for (const name of ['hive', 'HTTP']) await kdc.addPrincipal(`${name}/localhost`, { keytab: 'servers' });
    await configure(folder, kdc.keytabOf('servers'));
    const { control, nameNodes } = keep(await startJava('hadoop', 'hadoop/Hadoop', folder));
    const postgres = keep(await startPostgres());
    const byName = (url) => url.replace('127.0.0.1', 'localhost');
    const metastores = await post(`${control}/secured-hive`, `jdbc:postgresql://127.0.0.1:${postgres.port}/postgres`);
    return {
      folder,
      kdc,
      ca: join(folder, 'ca.pem'),
      nameNodes: nameNodes.map(byName),
      httpFs: byName(await post(`${control}/httpfs`)),
      /** By what each offers: `auth`, `auth-int`, `auth-conf`, all three, `tls` with `auth`, and `tls-only`. */
      metastores: JSON.parse(metastores.replaceAll('127.0.0.1', 'localhost')),
      failover: () => post(`${control}/failover`),
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
