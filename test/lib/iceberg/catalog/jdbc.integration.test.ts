// A JDBC catalog's URL, and the errors of its database.
import { chmod, chown } from 'node:fs/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { Refusal } from '../../../../lib/base/errors.js';
import { parseJdbcUrl, withJdbc } from '../../../../lib/iceberg/catalog/jdbc-connection.js';
import { listMetadata } from '../../../../lib/iceberg/catalog/metadata-folder.js';
import { openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { CommitUnknown, NoSuchTable } from '../../../../lib/iceberg/format/errors.js';
import { withSession } from '../../../../lib/postgres/session.js';
import { issueCertificates } from '../../../support/certificates.js';
import { freshName } from '../../../support/iceberg/catalog-suite.js';
import { freePort, removeFolder, startPostgres, temporaryFolder } from '../../../support/iceberg/services.js';
import { appendOf, definitionOf } from '../../../support/iceberg/tables.js';
import { eventually } from '../../../support/rig.js';

let folder, postgres;
beforeAll(async () => ([folder, postgres] = await Promise.all([temporaryFolder(), startPostgres()])));
afterAll(() => Promise.all([removeFolder(folder), postgres?.stop()]));

const sql = (text) => withSession(postgres.connect(), (session) => session.query(text));
const at = (catalog) => openCatalog({ catalog, warehouse: folder });
const valueAt = (url, text) =>
  withJdbc(
    parseJdbcUrl('test', url, {}, () => undefined),
    async (query) => Object.values((await query(text)).rows[0])[0],
  );

test("currentSchema is where the catalog's tables are", async () => {
  await sql('CREATE SCHEMA "Lake"');
  const [inSchema, name] = [await at(`jdbc:${postgres.url()}?currentSchema="Lake"`), freshName()];
  await inSchema.createTable(name, definitionOf('id int'));
  expect(await sql('SELECT table_name FROM "Lake".iceberg_tables')).toEqual([{ table_name: name.name }]);
  await expect((await at(postgres.url())).loadTable(name)).rejects.toThrow(NoSuchTable);
  const nowhere = await at(`${postgres.url()}?currentSchema=absent`);
  await expect(nowhere.createTable(freshName(), definitionOf('id int'))).rejects.toThrow(Refusal);
});

test('of several hosts, one that is down and a standby are passed over', async () => {
  const [down, standby] = [await freePort(), await freePort()];
  const run = (program, ...args) =>
    execa(`${postgres.bin}/${program}`, ['-D', `${postgres.folder}/standby`, ...args], { ...postgres.owner, cwd: '/' });
  await run('pg_basebackup', '-R', '-c', 'fast', '--no-sync', '-d', postgres.url());
  await run('pg_ctl', 'start', '-w', '-l', `${postgres.folder}/standby.log`, '-o', `-p ${standby} -h 127.0.0.1 -k ''`);
  const urlOf = (...ports) => `jdbc:postgresql://${ports.map((port) => `127.0.0.1:${port}`)}/postgres?user=tester`;
  try {
    const catalog = await at(`${urlOf(down, standby, postgres.port)}&targetServerType=primary`);
    const name = freshName();
    await catalog.createTable(name, definitionOf('id int'));
    await expect((await at(urlOf(down, standby))).loadTable(name)).rejects.toThrow(/ECONNREFUSED.*is a standby/);
  } finally {
    await run('pg_ctl', 'stop', '-m', 'immediate');
  }
});

test.each([
  ['postgresql://a:x/db', 'malformed'],
  ['postgresql://a,,b/db', 'malformed'],
  ['postgresql://a/db?sslmode=always', 'sslmode "always"'],
  ['postgresql://a/db?gssEncMode=require', 'does not support gssEncMode'],
])('%s is refused', (url, message) => expect(at(url)).rejects.toThrow(message));

test('a commit that the database turns down is refused at once, and leaves no file', async () => {
  const name = freshName();
  const table = await (await at(postgres.url())).createTable(name, definitionOf('id int'));
  await sql('CREATE ROLE reader LOGIN; GRANT SELECT ON iceberg_tables TO reader');
  const change = await appendOf(table, []);
  const failure = async (url) => (await at(url)).commit(name, ...change).catch((error) => error);
  const denied = await failure(postgres.url().replace('tester', 'reader'));
  expect([denied instanceof Refusal, denied.message]).toEqual([true, expect.stringContaining('permission denied')]);
  const readOnly = await failure(`${postgres.url()}?options=-cdefault_transaction_read_only%3Don`);
  expect([readOnly instanceof CommitUnknown, readOnly.message]).toEqual([false, expect.stringContaining('read-only')]);
  expect(await listMetadata(table.storage, `${table.metadata.location}/metadata`)).toHaveLength(1);
});

describe('sslmode', () => {
  const isEncrypted = (query) =>
    valueAt(`${postgres.url()}?${query}`, 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()');

  test('where the server has no TLS, prefer does without and require is refused', async () => {
    expect(await isEncrypted('sslmode=prefer')).toBe(false);
    await expect(isEncrypted('sslmode=require')).rejects.toThrow(Refusal);
  });

  test('checks as much of a certificate as libpq does', async () => {
    await issueCertificates(postgres.folder, 'elsewhere.test');
    const key = `${postgres.folder}/server.key`;
    await chmod(key, 0o600);
    if (postgres.owner) await chown(key, postgres.owner.uid, postgres.owner.gid);
    for (const setting of [`ssl_cert_file = '../server.pem'`, `ssl_key_file = '../server.key'`, 'ssl = on'])
      await sql(`ALTER SYSTEM SET ${setting}`);
    await sql('SELECT pg_reload_conf()');
    await eventually('TLS is on', () => isEncrypted('sslmode=require'), 10_000);

    const root = `sslrootcert=${postgres.folder}/ca.pem`;
    const cases = {
      '': true,
      'sslmode=disable': false,
      'sslmode=allow': false,
      [`sslmode=verify-ca&${root}`]: true,
      [`sslmode=verify-full&${root}`]: 'refused',
      [`sslmode=require&sslrootcert=${postgres.folder}/client.pem`]: 'refused',
      'sslmode=verify-ca': 'refused',
      'ssl=true': 'refused',
    };
    const outcomes = {};
    for (const query of Object.keys(cases))
      outcomes[query] = await isEncrypted(query).catch((error) => (error instanceof Refusal ? 'refused' : error));
    expect(outcomes).toEqual(cases);
  });
});
