// Whole inserts and merges through Apache Iceberg's own REST server, read back by its Java library.
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { portOf, startRelay } from '../support/iceberg/relay.js';
import { removeFolder, startPostgres, temporaryFolder } from '../support/iceberg/services.js';
import { definitionOf } from '../support/iceberg/tables.js';
import { nameOf, openLake, unmirrored } from '../support/lake/lake.js';
import { java } from './java.js';

const COLUMNS = 'id long, at timestamptz, price decimal(20,2), token uuid, tags list<string>';
let folder, postgres, server, relay, lake;

beforeAll(async () => {
  [folder, postgres] = await Promise.all([temporaryFolder(), startPostgres()]);
  server = java('RestServer', `jdbc:postgresql://127.0.0.1:${postgres.port}/postgres?user=tester`, folder);
  relay = await startRelay(portOf(String(await Promise.race([once(server.stdout, 'data'), server])).trim()));
  const rest = { uri: `http://127.0.0.1:${relay.port}`, warehouse: `file://${folder}`, credential: 'tester:secret' };
  process.env.GGFLOW_CONFIG = join(folder, 'config.yaml');
  await writeFile(process.env.GGFLOW_CONFIG, JSON.stringify({ catalog: { rest } }));
  lake = await openLake(unmirrored(2), { env: { GGFLOW_CATALOG: 'rest', GGFLOW_CONFIG: process.env.GGFLOW_CONFIG } });
});

afterAll(async () => {
  await lake.close();
  server.kill('SIGKILL');
  await Promise.all([server.catch(() => undefined), relay.stop(), postgres.stop(), removeFolder(folder)]);
});

test('Java reads inserts and every kind of merge, and a lost reply doubles nothing', async () => {
  const cases = [
    { name: 'rewritten', formatVersion: 1 },
    { name: 'positions' },
    { name: 'equalities', equalityDeletes: true },
    { name: 'fixed', extra: [', digest fixed[4]', ', int4send(id) AS digest'] },
  ];
  const locations = [];
  for (const { name, formatVersion, equalityDeletes, extra = ['', ''] } of cases) {
    const { schema, ...definition } = definitionOf(COLUMNS + extra[0], {
      formatVersion,
      partitionBy: 'day(at), bucket(2, token)',
    });
    const fields = schema.fields.with(0, { ...schema.fields[0], required: true });
    await lake.catalog.createTable(nameOf(name), {
      ...definition,
      schema: { ...schema, fields, 'identifier-field-ids': [fields[0].id] },
    });
    const query = (first, last, day) =>
      `SELECT id, timestamptz '${day} 12:00Z' AS at, -1.28 AS price, md5(id::text)::uuid AS token, '{a,NULL}'::text[] AS tags${extra[1]}
         FROM generate_series(${first}, ${last}) id`;
    relay.loseReplyTo = /add-snapshot/;
    await lake.insert(name, { query: query(1, 6, '1969-12-31') });
    await lake.merge(name, { query: query(4, 8, '2026-01-20'), deleteWhen: 'id = 5', equalityDeletes });
    expect(await lake.snapshots(name)).toHaveLength(2);
    await lake.expectTidy(name);
    locations.push((await lake.table(name)).metadataLocation);
  }
  const { stdout } = await java('Tables', 'read', ...locations);
  expect(stdout.split('\n').map((line) => JSON.parse(line))).toEqual(cases.map(() => [1, 2, 3, 4, 6, 7, 8]));
});
