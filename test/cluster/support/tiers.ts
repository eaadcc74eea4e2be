// A partitioned table whose old leaves are offloaded, and a reader that must never notice.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { straysOf } from '../../support/lake/lake.js';

export const COLUMNS = 'id int, day date, note text, amount numeric(12, 2)';
const MONTHS = `PARTITION BY RANGE (day) (START (date '2024-01-01') END (date '2024-05-01') EVERY (interval '1 month'))`;
export const checksumSql = (table) =>
  `SELECT count(*) || ' ' || coalesce(sum(hashtext(t::text)), 0) AS checksum FROM ${table} t`;

export function tiersOf(lake) {
  const run = async (...args) => JSON.parse(await lake.succeed('iceberg', ...args, '--json'));
  const offloadArgs = (name, ...flags) => [
    'offload',
    `ns.${name}`,
    '--from',
    `lake.${name}`,
    '--gateway',
    lake.gateway.address,
    ...flags,
  ];
  const recallArgs = (name, since, ...flags) => [
    'recall',
    `ns.${name}`,
    '--into',
    `lake.${name}`,
    '--since',
    since,
    ...flags,
  ];
  return {
    offloadArgs,
    recallArgs,
    /** 100 rows for each day from January to April 2024. */
    create: (name, { columns = COLUMNS, storage = '', partitions = MONTHS } = {}) =>
      lake.sql(`CREATE TABLE lake.${name} (${columns}) ${storage} DISTRIBUTED BY (id) ${partitions};
        INSERT INTO lake.${name} (id, day, note, amount)
        SELECT i, date '2024-01-01' + i % 121, nullif(md5(i::text), md5('7')), i / 100.0 FROM generate_series(1, 12100) i`),
    offload: (...args) => run(...offloadArgs(...args)),
    recall: (...args) => run(...recallArgs(...args)),
    checksum: (table) => lake.value(checksumSql(table)),
    externalLeaves: async (name) =>
      (
        await lake.sql(`SELECT relname FROM pg_class c JOIN pg_inherits ON inhrelid = c.oid
                        WHERE ${lake.dialect.relations.isExternal} AND relname ~ '^${name}_1' ORDER BY 1`)
      ).map(({ relname }) => relname),
    archivedRows: async (name) => (await lake.ask('rows', name)).length,
    async expectTidy(name, coldLeaves) {
      const table = await lake.table(name);
      expect(Object.keys(table.metadata.refs).filter((ref) => ref !== 'main')).toHaveLength(coldLeaves);
      expect(
        await lake.sql('SELECT state FROM ggflow.offload WHERE root = $1::text::regclass', [`lake.${name}`]),
      ).toEqual(Array(coldLeaves).fill({ state: 'cold' }));
      expect(await lake.sql(`SELECT nspname FROM pg_namespace WHERE nspname ~ '^ggflow_recall'`)).toEqual([]);
      expect(
        await lake.sql(
          `SELECT relname FROM pg_class WHERE relname ~ '^cold_[0-9a-f]{16}$' AND oid NOT IN (SELECT external::oid FROM ggflow.offload)`,
        ),
      ).toEqual([]);
      expect([await straysOf(table), await lake.stagingTables()]).toEqual([[], []]);
    },

    /** Reads the table without pause while `work` runs, in turn with a fresh snapshot and with one that is a second old. */
    async withReader(table, work) {
      const seen = [];
      let isDone = false;
      const reading = withSession(lake.connect(), async (session) => {
        for (let turn = 0; !isDone; turn++) {
          if (turn % 4 === 3) await session.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(1)');
          seen.push((await session.query(checksumSql(table)))[0].checksum);
          if (turn % 4 === 3) await session.execute('COMMIT');
          await sleep(200);
        }
      });
      reading.catch(() => undefined);
      await work().finally(() => (isDone = true));
      await reading;
      expect(seen.length).toBeGreaterThan(3);
      return [...new Set(seen)];
    },
  };
}
