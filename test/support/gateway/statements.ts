// Sessions on plain PostgreSQL that insert and delete through a gateway in this process. Nothing is published until the
// test says so, and the test plays the segments.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { attachmentPath } from '../../../lib/gateway/attached/attachment.js';
import { deleteTable } from '../../../lib/gateway/attached/deleting.js';
import { defineSqlFunctions } from '../../../lib/gateway/attached/functions.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { ensureGatewayTables } from '../../../lib/ledger/gateway-tables.js';
import { queryValue, withSession } from '../../../lib/postgres/session.js';
import { describeSelect } from '../../../lib/postgres/types.js';
import { tableIdentity } from '../../../lib/transfer/once/commit-once.js';
import { publishInsert, settleInsert } from '../../../lib/transfer/publication/publish.js';
import { sweepOutbox } from '../../../lib/transfer/publication/sweep.js';
import { removeFolder, startPostgres, temporaryFolder } from '../iceberg/services.js';
import { buildTable } from '../iceberg/tables.js';
import { straysOf } from '../lake/lake.js';
import { built } from '../rig.js';
import { call, gpHeaders } from './segments.js';

/** It keeps a session only on `postgres`, so that a test can rename, copy or drop a database at once. */
async function listenInProcess(postgres, folder) {
  // Only the built code finds the package's version.
  const { gpfdistFront } = await import(built('lib/gateway/gpfdist/front.js'));
  const { listen } = await import(built('lib/gateway/http/server.js'));
  const { servedCatalogs } = await import(built('lib/gateway/shared/catalogs.js'));
  const { Refusal } = await import(built('lib/base/errors.js'));
  const kept = await postgres.connect();
  const connect = (database) => postgres.connect(database).catch(({ message }) => Promise.reject(new Refusal(message)));
  const alone = (database, work) => withSession(connect(database), work);
  const shared = (database, work) => (database === 'postgres' && server.listening ? work(kept) : alone(database, work));
  const gateway = {
    connections: { shared, alone },
    catalogs: await servedCatalogs([folder]),
    withinCapacity: (work) => work(),
    publish: () => undefined,
    keepSwept: () => undefined,
  };
  const fronts = new Map([['ggflow', gpfdistFront(gateway)]]);
  const server = await listen({ host: '127.0.0.1', port: 0, admits: async () => true, fronts, log: () => undefined });
  return { server, kept, choice: gateway.catalogs[0].choice };
}

export async function openStatements() {
  const [folder, postgres, duck] = await Promise.all([temporaryFolder(), startPostgres(), openDuck()]);
  const catalog = await openCatalog({ catalog: folder });
  const { server, kept, choice } = await listenInProcess(postgres, folder);
  const ledger = await postgres.connect();
  const address = { host: '127.0.0.1', port: server.address().port };
  let commands = 0;

  /** Throws the gateway's reason. */
  async function post(path, body) {
    const statement = { PROTO: 0, XID: '1-1', CID: ++commands, 'SEGMENT-ID': 0, 'SEGMENT-COUNT': 1 };
    for (const [SEQ, text, DONE] of [
      [1, ''],
      [2, body],
      [2, '', 1],
    ]) {
      const headers = [...gpHeaders({ ...statement, SEQ, DONE }), 'Content-Length', String(Buffer.byteLength(text))];
      const { status, reason } = await call(address, { method: 'POST', path, headers, body: text });
      if (status !== 200) throw new Error(reason);
    }
  }

  const inDatabase = (database, work) =>
    withSession(postgres.connect(database), (session) =>
      work({ session, ledger, signal: new AbortController().signal }),
    );

  const rig = {
    postgres,
    catalog,
    duck,
    choice,
    ledger,
    sql: (text, database) => withSession(postgres.connect(database), (session) => session.query(text)),

    /** A table of `id int, part int, note string`. */
    async createTable(options) {
      const t = await buildTable(duck, catalog, 'id int, part int, note string', options);
      const reload = async () => void (t.table = await catalog.loadTable(t.name));
      const rows = async (request) => (await reload(), (await t.scan(request)).map(Object.values).map(String).sort());
      return Object.assign(t, { reload, rows, strays: async () => (await reload(), straysOf(t.table)) });
    },

    /** Records what `attach` would. An ordinary table stands in for the external one that takes deletes. */
    attach: (t, { database = 'postgres', name = t.name.name, takesDeletes = true, ...changes } = {}) =>
      withSession(postgres.connect(database), async (session) => {
        const [id, secret] = [randomBytes(8).toString('hex'), randomBytes(32).toString('hex')];
        await ensureGatewayTables(session);
        await defineSqlFunctions(session);
        await session.execute(`CREATE VIEW ${name} AS SELECT 1 AS id, 1 AS part, text '' AS note`);
        const described = await describeSelect(session, `SELECT * FROM ${name}`);
        const columns = described.map(({ name, type }) => ({ field: t.field(name), type }));
        const identity = tableIdentity(t.table.metadata);
        const definition = { ...choice, table: t.label, identity, columns, isWritable: true, ...changes };
        await session.execute(`INSERT INTO ggflow.attachment VALUES ($1, 1, '${name}', $2, $3)`, [
          id,
          JSON.stringify(definition),
          secret,
        ]);
        if (takesDeletes) await session.execute(`CREATE TABLE ${deleteTable(id)} (tag text, request text)`);
        return { database, name, id, secret, path: attachmentPath(database, id) };
      }),

    /** An open transaction. Its statements return their ids. */
    async begin(view, database = view.database) {
      const session = await postgres.connect(database);
      await session.execute('BEGIN');
      return {
        session,
        async insert(rows, { id, secret, path } = view) {
          const tag = await queryValue(session, 'SELECT ggflow.mark($1, $2)', [id, secret]);
          await post(path, rows.map((row) => `${[tag, 0, ...row].map((cell) => cell ?? '\\N').join('\t')}\n`).join(''));
          return tag.slice(0, 32);
        },
        async delete(filter, { id, name, path } = view) {
          await session.execute('SELECT ggflow.delete($1, $2)', [name, filter]);
          const [{ tag, request }] = await session.query(`DELETE FROM ${deleteTable(id)} RETURNING *`);
          await post(path, `${tag}\t${request}\n`);
          return tag.slice(0, 32);
        },
        end: (how = 'COMMIT') => session.execute(how).finally(session.close),
      };
    },

    /** Commits these statements: a filter is a delete, and a list of rows an insert. Returns their ids. */
    async commit(view, ...statements) {
      const transaction = await rig.begin(view);
      const ids = [];
      try {
        for (const each of statements)
          ids.push(await transaction[typeof each === 'string' ? 'delete' : 'insert'](each));
      } catch (error) {
        await transaction.end('ROLLBACK');
        throw error;
      }
      await transaction.end();
      return ids;
    },

    /** As the workflow would. Returns the state. */
    publish: (id, database = 'postgres') =>
      inDatabase(database, async (sessions) => {
        const { state } = await publishInsert(sessions, id);
        await settleInsert(sessions, id);
        return state;
      }),
    inDatabase,

    /** Does what a sweep finds to do, and returns the ids. */
    async sweep(database = 'postgres') {
      const due = await inDatabase(database, (sessions) => sweepOutbox(sessions, 500));
      for (const id of due) await rig.publish(id, database);
      return due;
    },

    /** After a sweep, the table has these rows and no stray file. */
    async expectRows(t, rows, database) {
      await rig.sweep(database);
      expect([await t.rows(), await t.strays()]).toEqual([rows.map(String).sort(), []]);
    },

    async close() {
      // The gateway looks for ended transactions ten times a second.
      await sleep(300);
      server.close();
      await Promise.all([kept.close(), ledger.close(), duck.close(), catalog.close()]);
      await Promise.all([postgres.stop(), removeFolder(folder)]);
    },
  };
  return rig;
}
