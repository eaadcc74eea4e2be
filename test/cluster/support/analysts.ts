// A lake with a gateway, as someone at psql meets it.
import { expect } from '@jest/globals';
import { execa } from 'execa';
import { expectCatalogClean } from '../../support/checks.js';
import { expectSettled, startGateway } from '../../support/gateway/gateway.js';
import { openLake } from '../../support/lake/lake.js';

export const EVENTS = 'event_id int, event_ts timestamptz, event_details text, subsystem_id int';
export const eventRows = (from, to) =>
  `SELECT i, timestamptz '2025-09-01 00:00Z' + i * interval '7 seconds', 'event ' || i, i % 4 + 1 FROM generate_series(${from}, ${to}) i`;

export async function openSqlLake(env = {}, { release } = {}) {
  const lake = await openLake(undefined, { env, release });
  await lake.sql(`CREATE TABLE lake.shape (${EVENTS}) DISTRIBUTED BY (event_id)`);
  /** Runs a script in one session. Unless `goesOn`, the first error ends it. */
  const tryPsql = (script, { user, database = 'postgres', goesOn = false } = {}) =>
    execa('psql', ['-XAtq', '-v', `ON_ERROR_STOP=${Number(!goesOn)}`, '-d', database, ...(user ? ['-U', user] : [])], {
      input: script,
      reject: false,
    });
  const sql = {
    ...lake,
    gateway: await startGateway(lake),
    tryPsql,
    /** The lines that the script prints, without the empty ones. */
    async psql(script, options) {
      const { exitCode, stdout, stderr } = await tryPsql(script, options);
      expect(exitCode === 0 ? '' : stderr).toBe('');
      return stdout.split('\n').filter(Boolean);
    },
    errorOf: async (script, options) => (await tryPsql(script, options)).stderr,
    /** Why the gateway refuses the statement's rows. */
    async causeOf(statement) {
      const { stdout, stderr } = await tryPsql(`${statement}; SELECT ggflow.last_error()`, { goesOn: true });
      // Greengage shows the gateway's reason. Greenplum 6.24 shows only a hint.
      expect(stdout).not.toBe('');
      expect(stderr).toContain(
        stderr.includes('HTTP/1.1') ? stdout.slice(0, 40) : 'SELECT ggflow.last_error() gives the cause',
      );
      return stdout;
    },
    sweep: () => lake.client.schedule.getHandle('iceberg-outbox/postgres').trigger(),
    attach: (name, view = name, ...flags) =>
      lake.succeed(
        'iceberg',
        'attach',
        `ns.${name}`,
        '--as',
        `lake.${view}`,
        '--gateway',
        sql.gateway.address,
        ...flags,
      ),
    /** An attached table of events. */
    async events(name, options = { partitionBy: 'subsystem_id' }, ...flags) {
      await lake.create(name, 'lake.shape', options);
      await sql.attach(name, name, ...flags);
    },
    totals: (name) => lake.ask('totals', name, 'event_id'),
    async restartGateway(flags) {
      await sql.gateway.kill();
      sql.gateway = await startGateway(lake, { port: sql.gateway.port, flags });
    },
    expectSettled: (name) => expectSettled(lake, name),
    async close() {
      await sql.gateway.kill();
      await lake.ggflow('stop');
      await expectCatalogClean(lake).finally(() => lake.sql('DROP SCHEMA ggflow CASCADE').finally(lake.close));
    },
  };
  return sql;
}
