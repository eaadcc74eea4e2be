// Connects to a JDBC catalog's database, reading its URL as libpq and Java's driver do.
import { existsSync } from 'node:fs';
import { homedir, userInfo } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { whileWaiting } from '../../base/progress.js';
import type { Properties } from '../format/metadata.js';
import { reportUnknownKeys, type Warn } from './keys.js';

/** The driver reads these itself. */
const PASSED_ON = [
  ...['user', 'host', 'port', 'options', 'application_name', 'client_encoding'],
  ...['sslrootcert', 'sslcert', 'sslkey', 'sslnegotiation'],
];
const READ_HERE = ['catalog', 'currentSchema', 'ssl', 'sslmode', 'uselibpqcompat'];
/** Of several hosts, we always take the primary. */
const ASKS_FOR_PRIMARY = /^(target_session_attrs=(read-write|primary)|targetServerType=(primary|master))$/;

/** The modes that libpq tries for each `sslmode`, in turn. */
const TLS_TRIES = new Map([
  ['disable', ['disable']],
  ['allow', ['disable', 'require']],
  ['prefer', ['require', 'disable']],
  ['require', ['require']],
  ['no-verify', ['require']],
  ['verify-ca', ['verify-ca']],
  ['verify-full', ['verify-full']],
]);

export interface JdbcTarget {
  readonly label: string;
  /** For each host, the URLs to try. They hold the password. */
  readonly hosts: readonly (readonly string[])[];
  readonly schema?: string;
  readonly catalogName?: string;
}

function rootCertificate(given: URLSearchParams): string | undefined {
  const usual = join(homedir(), '.postgresql', 'root.crt');
  const file = given.get('sslrootcert') || process.env.PGSSLROOTCERT || (existsSync(usual) ? usual : undefined);
  return file === 'system' ? undefined : file;
}

function tlsTries(label: string, given: URLSearchParams): string[] {
  const javaFlag = given.has('ssl') && (/^(false|0)$/i.test(given.get('ssl')!) ? 'disable' : 'verify-full');
  const mode = given.get('sslmode') || javaFlag || process.env.PGSSLMODE || 'prefer';
  const tries = TLS_TRIES.get(mode);
  if (!tries)
    throw new Refusal(`The catalog ${label} has sslmode "${mode}". Use one of: ${[...TLS_TRIES.keys()].join(', ')}.`);
  // Anyone can get a certificate from a public authority, so there the name must be checked too.
  return mode === 'verify-ca' && !rootCertificate(given) ? ['verify-full'] : tries;
}

export function parseJdbcUrl(label: string, uri: string, properties: Properties, warn: Warn): JdbcTarget {
  const [, login = '', hostList = '', path = '', query = ''] =
    /^(?:jdbc:)?[\w+]+:(?:\/\/([^/?]*@)?([^/?]*))?([^?]*)\??(.*)$/s.exec(uri) ?? [];
  const given = new URLSearchParams(query);
  const unknown = [...given].filter(
    ([key, value]) => ![...PASSED_ON, ...READ_HERE].includes(key) && !ASKS_FOR_PRIMARY.test(`${key}=${value}`),
  );
  reportUnknownKeys(
    unknown.map(([key]) => key),
    `the URL of the catalog ${label}`,
    warn,
  );

  const parameters = new URLSearchParams([...given].filter(([key]) => PASSED_ON.includes(key)));
  parameters.set('uselibpqcompat', 'true');
  if (login) parameters.set('user', given.get('user') ?? decodeURIComponent(login.slice(0, -1)));
  else if (!given.has('user')) parameters.set('user', properties.user ?? process.env.PGUSER ?? userInfo().username);
  if (properties.password) parameters.set('password', properties.password);
  const root = rootCertificate(given);
  if (root) parameters.set('sslrootcert', root);
  else parameters.delete('sslrootcert');

  const modes = tlsTries(label, given);
  const hosts = hostList.split(',').map((host) => {
    const base = `postgresql://${host}${path}`;
    if (!URL.canParse(base) || (!host && hostList))
      throw new Refusal(
        `The URL of the catalog ${label} is malformed. Write postgresql://HOST:PORT,HOST:PORT/DATABASE.`,
      );
    return modes.map((mode) => `${new URL(base).href}?${parameters.toString()}&sslmode=${mode}`);
  });
  return {
    label,
    hosts,
    schema: given.get('currentSchema') ?? undefined,
    catalogName: given.get('catalog') ?? properties['catalog-name'],
  };
}

const NO_TLS = /does not support SSL/;
const UNREACHABLE = /^(ECONNREFUSED|ENOTFOUND|EHOSTUNREACH|ENETUNREACH|EAI_AGAIN)$|^timeout expired$/;
const LASTING = /^(28|3D|ENOENT$|ERR_TLS_CERT)|CERT_|SELF_SIGNED|UNABLE_TO_VERIFY/;

async function connectUrl(connectionString: string): Promise<pg.Client> {
  const client = new pg.Client({
    connectionString,
    connectionTimeoutMillis: 20_000,
    query_timeout: 120_000,
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
  });
  // A lost connection also fails the next statement, which is where it is reported.
  client.on('error', () => undefined);
  await client.connect();
  return client;
}

async function isStandby(client: pg.Client): Promise<boolean> {
  const { rowCount } = await client.query('SELECT 1 WHERE pg_catalog.pg_is_in_recovery()');
  return rowCount === 1;
}

async function connectHost(urls: readonly string[]): Promise<pg.Client> {
  const failures: unknown[] = [];
  for (const connectionString of urls) {
    try {
      return await connectUrl(connectionString);
    } catch (error) {
      failures.push(error);
      if (UNREACHABLE.test(codeOf(error) ?? messageOf(error))) break;
    }
  }
  throw failures.find((error) => !NO_TLS.test(messageOf(error))) ?? failures[0];
}

/** A standby may lag, and would then show a commit as not made. So of several hosts, only the primary will do. */
async function connectPrimary({ label, hosts }: JdbcTarget): Promise<pg.Client> {
  const failures: unknown[] = [];
  for (const urls of hosts) {
    let client: pg.Client | undefined;
    try {
      client = await connectHost(urls);
      if (hosts.length === 1 || !(await isStandby(client))) return client;
      failures.push(new Error(`${new URL(urls[0]!).host} is a standby`));
    } catch (error) {
      failures.push(error);
    }
    await client?.end();
  }
  const causes = failures.map(messageOf).join('; ');
  const message = `Cannot connect to the catalog ${label}: ${causes}. Check its URL and password.`;
  const isLasting = failures.every((error) => LASTING.test(codeOf(error) ?? '') || NO_TLS.test(messageOf(error)));
  throw isLasting ? new Refusal(message) : new Error(message);
}

/** Runs one statement on the catalog's database. */
export type Query = <Row extends object>(sql: string, values?: unknown[]) => Promise<pg.QueryResult<Row>>;

export async function withJdbc<Result>(target: JdbcTarget, work: (query: Query) => Promise<Result>): Promise<Result> {
  const client = await connectPrimary(target);
  const query: Query = (sql, values) => whileWaiting(`the catalog ${target.label}`, client.query(sql, values));
  try {
    if (target.schema !== undefined)
      await query(`SELECT pg_catalog.set_config('search_path', $1, false)`, [target.schema]);
    return await work(query);
  } finally {
    await client.end();
  }
}
