// A database with attached tables, through pg_dump and gpbackup.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect } from '@jest/globals';
import { execa } from 'execa';
import { eventually } from '../../support/rig.js';
import { testIf } from '../../support/server.js';
import { openSqlLake } from '../support/analysts.js';
import { COLUMNS, rowsOf } from '../support/filters.js';
import { rangesIn } from '../support/reads.js';

const hasGpbackup = (await execa('gpbackup', ['--version'], { reject: false })).exitCode === 0;
let lake, folder;

const TOOLS = {
  pg_dump: {
    save: (database) => execa('pg_dump', ['-Fc', '-f', join(folder, 'dump'), database]),
    restore: (database) => execa('pg_restore', ['--exit-on-error', '-d', database, join(folder, 'dump')]),
  },
  gpbackup: {
    save: async (database) =>
      /Backup Timestamp = (\d+)/.exec((await execa('gpbackup', ['--dbname', database])).stdout)[1],
    restore: (database, timestamp) => execa('gprestore', ['--timestamp', timestamp, '--redirect-db', database]),
  },
};

beforeAll(async () => {
  lake = await openSqlLake();
  folder = await mkdtemp(join(tmpdir(), 'ggflow-dump-'));
  await lake.psql(
    `CREATE ROLE ann; CREATE TABLE lake.months (${COLUMNS}) DISTRIBUTED BY (id); INSERT INTO lake.months ${rowsOf(0, 5)}`,
  );
});
afterAll(async () => {
  await lake.gateway.kill();
  await lake.ggflow('stop');
  for (const name of Object.keys(TOOLS).flatMap((tool) => [tool, `${tool}_copy`]))
    await lake.sql(`DROP DATABASE IF EXISTS ${name}`);
  await lake.sql('DROP ROLE ann');
  await rm(folder, { recursive: true });
  await lake.close();
});

describe.each(Object.keys(TOOLS))('%s', (database) => {
  const { save, restore } = TOOLS[database];
  const here = testIf(database !== 'gpbackup' || hasGpbackup, 'gpbackup is not installed');
  const copy = `${database}_copy`;
  const count = 'SET ROLE ann; SELECT n FROM total;';
  const insert = `SET ROLE ann; INSERT INTO events ${rowsOf(1, 1)};`;
  const explain = async (where, name) =>
    (await lake.psql(`SET TimeZone = 'UTC'; EXPLAIN SELECT * FROM events WHERE ${where}`, { database: name })).join(
      '\n',
    );
  let saved;

  here('restores them under the same name as they were, and the sweep brings the statistics back', async () => {
    await lake.sql(`CREATE DATABASE ${database}`);
    await lake.create(database, 'lake.months', { partitionBy: 'month(ts)' });
    await lake.insert(database, { from: 'lake.months' });
    await lake.succeed(
      'iceberg',
      'attach',
      `ns.${database}`,
      '--as',
      'events',
      '--database',
      database,
      '--gateway',
      lake.gateway.address,
    );
    const script = `CREATE VIEW total AS SELECT count(*) AS n FROM events; GRANT SELECT, INSERT ON events, total TO ann; ${insert} ${count}`;
    expect(await lake.psql(script, { database })).toEqual(['280']);
    saved = await save(database);

    await eventually('the database is dropped', () => lake.sql(`DROP DATABASE ${database}`));
    await lake.sql(`CREATE DATABASE ${database} TEMPLATE template0`);
    const schedule = lake.client.schedule.getHandle(`iceberg-outbox/${database}`);
    await schedule.pause();
    await restore(database, saved);
    await schedule.unpause();
    expect(await lake.psql(`${count} ${insert} ${count}`, { database })).toEqual(['280', '320']);
    expect(rangesIn(await explain(`ts = '2024-02-02'`, database))).toBe(1);
    await schedule.trigger();
    await eventually('the estimate is back', async () => /^[^\n]*rows=3\d\d /.test(await explain('true', database)));
  });

  here('a copy under another name refuses to read or write until it is refreshed', async () => {
    await lake.sql(`CREATE DATABASE ${copy} TEMPLATE template0`);
    await restore(copy, saved);
    expect(await lake.errorOf(count, { database: copy })).toMatch(/another name.*--refresh/);
    expect(await lake.errorOf(insert, { database: copy })).toMatch(/ERROR/);
    await lake.succeed('iceberg', 'attach', '--refresh', '--database', copy);
    expect(await lake.psql(`${count} ${insert} ${count}`, { database: copy })).toEqual(['320', '360']);
    expect(await lake.psql(count, { database })).toEqual(['360']);
    await lake.expectSettled(database);
  });
});
