import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { issueCertificates } from '../../support/certificates.js';
import { startGateway } from '../../support/gateway/gateway.js';
import { SERVER } from '../../support/server.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

const [ann, bob] = [{ user: 'ann' }, { user: 'bob' }];
const DENIED = /permission denied/;
let lake, id, url;

async function editRules(script) {
  const { address, datadir } = (await lake.topology()).find(({ content }) => content < 0);
  await lake.hosts.run(address, `cd "$1"; ${script}; pg_ctl reload -s -D .`, [datadir]);
}

beforeAll(async () => {
  lake = await openSqlLake();
  await editRules('echo "local all ann,bob trust" >>pg_hba.conf');
  // Default privileges must not reach what attach makes behind the view.
  await lake.sql(`CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; GRANT ALL ON SCHEMA lake TO ann, bob;
                  ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob`);
  await lake.events('events');
  await lake.sql('REVOKE ALL ON lake.events FROM bob; GRANT SELECT, INSERT ON lake.events TO ann');
  id = await lake.value('SELECT id FROM ggflow.attachment');
  // Any role can read the URL: from a catalog on version 6, and from a function on 7.
  const externals = SERVER.isVersion6 ? 'pg_exttable' : 'pg_exttable()';
  [url] = await lake.psql(`SELECT urilocation[1] FROM ${externals} WHERE urilocation[1] LIKE '%${id}' LIMIT 1`, bob);
});

afterAll(async () => {
  await editRules('sed -i "/ ann,bob /d" pg_hba.conf');
  await lake.sql('DROP OWNED BY ann, bob CASCADE; DROP ROLE ann, bob').finally(lake.close);
});

test('a granted role can insert, wait, read and pick a version', async () => {
  const script = `INSERT INTO lake.events ${eventRows(1, 100)}; SELECT ggflow.wait();
    SELECT ggflow.read_at('lake.events', ref := 'main'); SELECT count(*) FROM lake.events; TABLE ggflow.publications`;
  expect(await lake.psql(script, ann)).toEqual(['t', '100']);
  expect(await lake.psql('SELECT ggflow.wait()', ann)).toEqual([]);
});

test('a role without a grant can do none of that, nor touch what the view rests on', async () => {
  for (const statement of [
    'TABLE lake.events',
    `INSERT INTO lake.events ${eventRows(1, 1)}`,
    'SELECT ggflow.wait()',
    `TABLE ggflow.read_${id}`,
    `INSERT INTO ggflow.write_${id} VALUES ('x')`,
    'TABLE ggflow.attachment',
    'TABLE ggflow.outbox',
    `INSERT INTO ggflow.outbox VALUES (md5('x'), '', 1, 'bob')`,
    `SELECT ggflow.abandon('x')`,
  ])
    expect([statement, await lake.errorOf(statement, bob)]).toEqual([statement, expect.stringMatching(DENIED)]);
  for (const role of [ann, bob])
    expect(await lake.errorOf(`SELECT ggflow.mark('${id}', 'guess')`, role)).toMatch(/Only an INSERT/);
});

test("a view's owner lends access as usual, until some role can copy the external table", async () => {
  await lake.psql('CREATE VIEW lake.lent AS SELECT count(*) FROM lake.events; GRANT SELECT ON lake.lent TO bob', ann);
  expect(await lake.psql('TABLE lake.lent', bob)).toEqual(['100']);

  await lake.sql(`ALTER ROLE bob CREATEEXTTABLE (type = 'readable') CREATEEXTTABLE (type = 'writable')`);
  const location = `LOCATION ('${url}') FORMAT 'text'`;
  await lake.psql(
    `CREATE EXTERNAL TABLE lake.copy (a text, b text, c text, d text) ${location};
     CREATE WRITABLE EXTERNAL TABLE lake.feed (tag text, route int, a int, b text, c text, d int) ${location}`,
    bob,
  );
  expect(await lake.errorOf('TABLE lake.copy', bob)).toMatch(/403 permission denied: bob needs SELECT/);
  expect(await lake.psql('SELECT count(*) FROM lake.events', ann)).toEqual(['100']);

  // A real id, of a running insert, is of no use without its signature.
  const session = await lake.connect();
  await session.execute(`BEGIN; INSERT INTO lake.events ${eventRows(101, 101)}`);
  const running = await lake.value(`SELECT id FROM ggflow.publication WHERE state = 'open'`);
  for (const tag of [running, running + '0'.repeat(20), 'x'])
    expect(await lake.errorOf(`INSERT INTO lake.feed VALUES ('${tag}', 0, -1)`, bob)).toMatch(/response code 403/);
  await session.execute('COMMIT');
  await session.execute('SELECT ggflow.wait()').finally(session.close);
  expect(await lake.totals('events')).toEqual({ rows: 101, distinct: 101 });
});

const HEADERS = [
  'PROTO: 1',
  'SEGMENT-ID: 0',
  'SEGMENT-COUNT: 1',
  'USER: ann',
  'DATABASE: postgres',
  'SESSION-ID: 1',
  'CID: 1',
];
const curl = (target, ...flags) => [
  ...['-s', '-o', '/dev/null', '-w', '%{http_code}', ...HEADERS.flatMap((header) => ['-H', `X-GP-${header}`])],
  ...flags,
  target,
];
const curlOn = async (host, target) =>
  (await lake.hosts.run(host, 'LD_LIBRARY_PATH= curl "$@" || true', curl(target))).trim();

test('the URL gets nobody in from a host that has no segment, unless --allow names it', async () => {
  const target = url.replace('gpfdist', 'http');
  expect(await curlOn('sdw5', target)).toBe('403');
  expect(await curlOn(lake.gateway.host, target)).toBe('403');
  expect(await curlOn('sdw5', `http://${lake.gateway.address}/pxf/read`)).toBe('403');
  const address = (await lake.hosts.run('sdw5', 'hostname -i')).trim();
  await lake.restartGateway(['--allow', `${address}/32`]);
  expect([await curlOn('sdw5', target), await curlOn('sdw4', target)]).toEqual(['200', '403']);
});

test('with client certificates, segments get in by gpfdists and nobody gets in without one', async () => {
  await issueCertificates(lake.folder, lake.gateway.host);
  const file = (name) => join(lake.folder, name);
  const pems = await Promise.all(['ca.pem', 'client.pem', 'client.key'].map((name) => readFile(file(name), 'utf8')));
  const primaries = (await lake.topology()).filter(({ role, content }) => role === 'p' && content >= 0);
  const install = `mkdir -p "$1/gpfdists"; cd "$1/gpfdists"; echo "$2" >root.crt; echo "$3" >client.crt; echo "$4" >client.key`;
  for (const { address, datadir } of primaries) await lake.hosts.run(address, install, [datadir, ...pems]);
  const flags = ['--tls-cert', file('server.pem'), '--tls-key', file('server.key'), '--tls-ca', file('ca.pem')];
  const secure = await startGateway(lake, { flags });
  try {
    await lake.succeed(
      'iceberg',
      'attach',
      'ns.events',
      '--as',
      'lake.events',
      '--replace',
      '--tls',
      '--gateway',
      secure.address,
    );
    const script = `INSERT INTO lake.events ${eventRows(102, 200)}; SELECT count(*) FROM lake.events`;
    expect(await lake.psql(script, ann)).toEqual(['200']);
    const options = { reject: false, env: { LD_LIBRARY_PATH: undefined } };
    const { stdout } = await execa('curl', curl(`https://${secure.address}/`, '--cacert', file('ca.pem')), options);
    expect(stdout).toBe('000');
  } finally {
    for (const { address, datadir } of primaries) await lake.hosts.run(address, 'rm -r "$1/gpfdists"', [datadir]);
  }
});
