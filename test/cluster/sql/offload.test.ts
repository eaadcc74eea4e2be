import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { withSession } from '../../../lib/postgres/session.js';
import { recordLatestHistory } from '../../support/histories.js';
import { eventually } from '../../support/rig.js';
import { openSqlLake } from '../support/analysts.js';
import { COLUMNS, checksumSql, tiersOf } from '../support/tiers.js';

const AS_READER = 'SET SESSION AUTHORIZATION tier_reader;';
let lake, tiers, isVersion6;

beforeAll(async () => {
  lake = await openSqlLake();
  tiers = tiersOf(lake);
  isVersion6 = lake.dialect.family === 'greengage6';
  await lake.sql('CREATE ROLE tier_owner; CREATE ROLE tier_reader LOGIN; GRANT USAGE ON SCHEMA lake TO tier_reader');
});
afterAll(async () => {
  await lake
    .sql('DROP OWNED BY tier_owner, tier_reader CASCADE; DROP ROLE tier_owner, tier_reader')
    .finally(lake.close);
});

const errorOf = async (args) => (await lake.iceberg(...args, '--retries', '0')).stderr;

const describeLeaf = (leaf) =>
  lake.sql(
    `SELECT row_to_json(c) ->> 'relstorage' AS storage, relam, relowner::int, obj_description(c.oid),
            ARRAY(SELECT unnest(reloptions) ORDER BY 1) AS options, ARRAY(SELECT unnest(relacl)::text ORDER BY 1) AS grants,
            ARRAY(SELECT concat(attname, a.attacl, e.attoptions) FROM pg_attribute a LEFT JOIN pg_attribute_encoding e USING (attrelid, attnum)
                   WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns,
            ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid ORDER BY 1) AS indexes,
            ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1) AS constraints
       FROM pg_class c WHERE oid = $1::text::regclass`,
    [leaf],
  );

test('old leaves go and come back as they were, and queries do not change', async () => {
  await tiers.create('sales', {
    columns: `junk int, id int, day date, note text ENCODING (compresstype = rle_type), amount numeric(12, 2)`,
    storage: 'WITH (appendonly = true, orientation = column, compresstype = zlib, compresslevel = 3)',
  });
  const leaf = 'lake.sales_1_prt_1';
  await lake.sql(`ALTER TABLE lake.sales DROP junk; ALTER TABLE lake.sales OWNER TO tier_owner; CREATE INDEX ON lake.sales (id);
    CREATE INDEX large_sales ON ${leaf} (lower(note)) WHERE amount > 100; COMMENT ON TABLE ${leaf} IS 'January''s';
    GRANT SELECT ON lake.sales TO tier_reader; GRANT UPDATE (note) ON ${leaf} TO tier_reader WITH GRANT OPTION;
    CREATE TABLE lake.native AS TABLE lake.sales DISTRIBUTED BY (id)`);
  const [checksum, shape] = [await tiers.checksum('lake.sales'), await describeLeaf(leaf)];

  const preview = await lake.succeed('iceberg', ...tiers.offloadArgs('sales', '--before', '2024-03-15', '--dry-run'));
  expect(preview).toMatch(/Would offload 2 leaves.*\n.*refuse[^]*COPY TABLE TO/);
  await expect(lake.table('sales')).rejects.toThrow('no table');
  expect(await tiers.offload('sales', '--before', '2024-03-15')).toMatchObject({
    outcome: 'offloaded',
    leaves: [
      { leaf, rows: 3100 },
      { leaf: 'lake.sales_1_prt_2', rows: 2900 },
    ],
  });
  expect(await tiers.externalLeaves('sales')).toEqual(['sales_1_prt_1', 'sales_1_prt_2']);
  expect(await tiers.archivedRows('sales')).toBe(6000);
  await recordLatestHistory(lake, 'iceberg-offload', 'icebergOffload');
  const { metadataLocation } = await lake.table('sales');
  expect(await tiers.offload('sales', '--before', '2024-03-15')).toMatchObject({ outcome: 'unchanged', leaves: [] });
  expect((await lake.table('sales')).metadataLocation).toBe(metadataLocation);
  await tiers.expectTidy('sales', 2);

  await lake.sql(`CREATE FUNCTION lake.twice(name text) RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE total bigint := 0; n bigint;
    BEGIN FOR i IN 1 .. 3 LOOP EXECUTE 'SELECT count(*) FROM ' || name INTO n; total := total + n; END LOOP; RETURN total; END $$`);
  const queries = (table) => `${checksumSql(table)};
    SELECT * FROM ${table} WHERE id IN (7, 121) ORDER BY id; SELECT amount FROM ${table} WHERE id = 5;
    SELECT count(*) FROM ${table} a JOIN lake.native b USING (id); SELECT count(*) FROM ${table} a JOIN ${table} b USING (id, day);
    SELECT count(*) FROM (SELECT id FROM ${table} GROUP BY id) g; SELECT lake.twice('${table}');
    SELECT sum((SELECT count(*) FROM ${table} t WHERE t.id < n.id)) FROM lake.native n WHERE id < 9;
    PREPARE p (date) AS SELECT count(*) FROM ${table} WHERE day >= $1; ${`EXECUTE p ('2024-01-20');`.repeat(7)}`;
  const expected = await lake.psql(queries('lake.native'));
  const orca = await lake.tryPsql('SET optimizer = on');
  for (const optimizer of orca.exitCode === 0 ? ['on', 'off'] : ['off'])
    for (const segments of [64, 2])
      expect(
        await lake.psql(
          `SET optimizer = ${optimizer}; SET gp_external_max_segs = ${segments}; ${queries('lake.sales')}`,
        ),
      ).toEqual(expected);
  expect(await lake.psql(AS_READER + checksumSql('lake.sales'))).toEqual([checksum]);

  await lake.gateway.kill();
  expect(await lake.psql(`SELECT count(*) FROM lake.sales WHERE day >= '2024-03-01'`)).toEqual(['6100']);
  expect(await lake.errorOf('SELECT count(*) FROM lake.sales')).toMatch(/ERROR/);
  expect(await tiers.recall('sales', '2024-02-29')).toMatchObject({
    leaves: [{ leaf: 'lake.sales_1_prt_2', rows: 2900 }],
  });
  expect(await tiers.archivedRows('sales')).toBe(3100);
  await recordLatestHistory(lake, 'iceberg-recall', 'icebergRecall');
  expect(await tiers.recall('sales', '2020-01-01')).toMatchObject({ outcome: 'recalled', rows: 3100, warnings: [] });
  await lake.restartGateway();
  expect([await tiers.checksum('lake.sales'), await describeLeaf(leaf)]).toEqual([checksum, shape]);
  expect(
    String(await lake.psql(`SET optimizer = off; EXPLAIN SELECT * FROM lake.sales WHERE day >= '2024-03-01'`)),
  ).not.toContain('prt_1');
  expect(await tiers.recall('sales', '2020-01-01')).toMatchObject({ outcome: 'unchanged' });
  await tiers.expectTidy('sales', 0);

  expect(await tiers.offload('sales', '--keep', '1 day')).toMatchObject({ rows: 12_100 });
  expect([await tiers.checksum('lake.sales'), await tiers.archivedRows('sales')]).toEqual([checksum, 12_100]);
});

test('a write to a cold leaf fails, and is never dropped unseen', async () => {
  await tiers.create('closed');
  await tiers.offload('closed', '--before', '2024-02-01');
  const checksum = await tiers.checksum('lake.closed');
  for (const statement of [
    `INSERT INTO lake.closed VALUES (1, '2024-01-05')`,
    `COPY lake.closed (id, day) FROM STDIN;\n1\t2024-01-05\n\\.\n`,
    `COPY lake.closed_1_prt_1 (id, day) FROM STDIN;\n1\t2024-01-05\n\\.\n`,
    `UPDATE lake.closed SET note = 'x' WHERE id = 1`,
    `UPDATE lake.closed SET day = '2024-01-05' WHERE day = '2024-03-05'`,
    'DELETE FROM lake.closed WHERE id = 1',
    'COPY lake.closed TO STDOUT',
    'TRUNCATE lake.closed',
    'ALTER TABLE lake.closed SET DISTRIBUTED BY (note)',
  ])
    expect([statement, await lake.errorOf(statement)]).toEqual([statement, expect.stringContaining('ERROR')]);
  expect(await tiers.checksum('lake.closed')).toBe(checksum);
  await lake.psql(`INSERT INTO lake.closed VALUES (0, '2024-03-05'); DELETE FROM lake.closed WHERE day = '2024-03-05'`);
  expect(await lake.value('SELECT count(*)::int FROM lake.closed')).toBe(12_000);
});

test.each([
  ['after.commitExport', 'heap', ''],
  ['before.exchangeLeaf', 'heap', ''],
  ['before.exchangeLeaf', 'appended', 'WITH (appendonly = true)'],
])('a write at %s to a %s leaf is kept', async (step, kind, storage) => {
  const name = `slip_${kind}_${step.split('.')[0]}`;
  await tiers.create(name, { storage });
  const hold = await lake.hold(step);
  const offloading = tiers.offload(name, '--before', '2024-02-01');
  await hold.reached();
  await lake.sql(`UPDATE lake.${name} SET note = 'late' WHERE id = 1`);
  const checksum = await tiers.checksum(`lake.${name}`);
  await hold.release();
  expect(await offloading).toMatchObject({ rows: 3100 });
  expect([await tiers.checksum(`lake.${name}`), await tiers.archivedRows(name)]).toEqual([checksum, 3100]);
  await tiers.expectTidy(name, 1);
});

test('an exchange waits for an open write and for an older snapshot, and says so', async () => {
  await tiers.create('busy');
  const isWaiting = (child, text) => {
    let said = '';
    child.stderr.on('data', (more) => (said += more));
    return eventually(`it says ${text}`, () => said.includes(text));
  };
  await withSession(lake.connect(), async (session) => {
    await session.execute(`BEGIN; INSERT INTO lake.busy VALUES (0, '2024-01-05')`);
    const offloading = lake.iceberg(...tiers.offloadArgs('busy', '--before', '2024-02-01'));
    await isWaiting(offloading, 'Waiting for the transactions that are using lake.busy');
    expect(await errorOf(tiers.recallArgs('busy', '2024-01-01'))).toContain(
      'Another offload or recall of lake.busy is running',
    );
    await session.execute('COMMIT');
    expect((await offloading).stdout).toContain('lake.busy_1_prt_1: 3101 rows');

    await session.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    const recalling = lake.iceberg(...tiers.recallArgs('busy', '2024-01-01'));
    await isWaiting(recalling, 'a snapshot from before the rows were copied');
    expect(await session.query('SELECT count(*)::int FROM lake.busy')).toEqual([{ count: 12_101 }]);
    await session.execute('COMMIT');
    expect((await recalling).exitCode).toBe(0);
  });
  await tiers.expectTidy('busy', 0);
});

test('a run that was terminated is undone or finished by the next', async () => {
  await tiers.create('cut');
  const checksum = await tiers.checksum('lake.cut');
  for (const [step, args] of [
    ['before.commitExport', tiers.offloadArgs('cut', '--before', '2024-02-01')],
    ['after.exchangeLeaf', tiers.offloadArgs('cut', '--before', '2024-02-01')],
    ['before.exchangeBack', tiers.recallArgs('cut', '2024-01-01')],
    ['after.exchangeBack', tiers.recallArgs('cut', '2024-01-01')],
  ]) {
    const hold = await lake.hold(step);
    const handle = lake.client.workflow.getHandle(await lake.succeed('iceberg', ...args, '--detach'));
    await hold.reached();
    await handle.terminate();
    await hold.release();
    const query = `WorkflowId = '${handle.workflowId}' AND ExecutionStatus = 'Running'`;
    await eventually('it is listed as ended', async () => (await lake.client.workflow.count(query)).count === 0);
    expect(await tiers.checksum('lake.cut')).toBe(checksum);
  }
  expect(await tiers.offload('cut', '--before', '2024-02-01')).toMatchObject({ rows: 3100 });
  expect([await tiers.checksum('lake.cut'), await tiers.archivedRows('cut')]).toEqual([checksum, 3100]);
  await tiers.expectTidy('cut', 1);
});

test('nothing that is done to the Iceberg table reaches the cold leaves', async () => {
  await tiers.create('kept');
  await tiers.offload('kept', '--before', '2024-03-01');
  const checksum = await tiers.checksum('lake.kept');
  const maintain = [
    'maintain',
    'ns.kept',
    '--min-input-files',
    '2',
    '--older-than',
    '0s',
    '--orphans-older-than',
    '0s',
    '--sole-writer',
  ];
  expect(JSON.parse(await lake.succeed('iceberg', ...maintain, '--json')).compactedFiles).toBe(0);
  for (const args of [
    ['delete', 'ns.kept', '--where', 'id < 500'],
    ['alter', 'ns.kept', '--drop-column', 'note', '--rename-column', 'amount=price', '--widen-column', 'id long'],
    ['alter', 'ns.kept', '--property', 'history.expire.max-ref-age-ms=0'],
    maintain,
  ])
    await lake.succeed('iceberg', ...args);
  const [tag] = Object.keys((await lake.table('kept')).metadata.refs).filter((name) => name !== 'main');
  for (const args of [
    ['drop', 'ns.kept', '--purge', '--yes'],
    ['rename', 'ns.kept', 'ns.other'],
    ['ref', 'ns.kept', 'drop', tag],
  ])
    expect((await lake.iceberg(...args)).stderr).toContain('would lose those rows');
  expect(await tiers.checksum('lake.kept')).toBe(checksum);

  const { warnings } = await tiers.recall('kept', '2024-01-01');
  expect(warnings).toEqual(Array(2).fill(expect.stringContaining('ggflow iceberg delete ns.kept --where')));
  expect(await tiers.checksum('lake.kept')).toBe(checksum);
  await lake.succeed('iceberg', 'alter', 'ns.kept', '--add-column', 'note string', '--rename-column', 'price=amount');
  expect(await errorOf(tiers.offloadArgs('kept', '--before', '2024-03-01'))).toContain(
    'that no cold leaf accounts for',
  );
});

test('a change of columns is followed, or fails the query until the leaf is recalled', async () => {
  await tiers.create('shifting');
  await tiers.offload('shifting', '--before', '2024-02-01');
  const checksum = await tiers.checksum('lake.shifting');
  await lake.sql('ALTER TABLE lake.shifting RENAME note TO remark');
  expect(await tiers.checksum('lake.shifting')).toBe(checksum);
  if (isVersion6) expect(await lake.errorOf('ALTER TABLE lake.shifting ADD more int')).toContain('external partition');
  else {
    await lake.sql('ALTER TABLE lake.shifting DROP remark');
    expect(await lake.value('SELECT sum(amount)::text FROM lake.shifting')).toBe('732110.50');
    await lake.sql(`ALTER TABLE lake.shifting ADD remark text DEFAULT 'new'`);
    await lake.sql(`ALTER TABLE lake.shifting ALTER remark SET DEFAULT 'newer'`);
    expect(await lake.errorOf('TABLE lake.shifting')).toContain('Recall the leaf');
    expect(await errorOf(tiers.recallArgs('shifting', '2024-01-01'))).toContain('--fill remark=VALUE');
  }
  await tiers.recall('shifting', '2024-01-01', ...(isVersion6 ? [] : ['--fill', 'remark=new']));
  if (isVersion6) expect(await tiers.checksum('lake.shifting')).toBe(checksum);
  else
    expect(await lake.sql('SELECT remark, count(*)::int FROM lake.shifting GROUP BY 1')).toEqual([
      { remark: 'new', count: 12_100 },
    ]);
});

test('leaves below the first level go too, by integers, with values of many types', async () => {
  await lake.sql(`CREATE TABLE lake.deep (id int, region text, n bigint, loose numeric, code char(5), at timestamptz, span interval,
                                          ratio float8, raw bytea, tags text[], doc jsonb, net inet) DISTRIBUTED BY (id)
      PARTITION BY LIST (region) SUBPARTITION BY RANGE (n) SUBPARTITION TEMPLATE (START (-100) END (100) EVERY (100))
      (PARTITION "North's" VALUES ('n'), VALUES ('o''s, too', 's'), DEFAULT PARTITION rest);
    INSERT INTO lake.deep SELECT i, (ARRAY['n', 's', NULL])[i % 3 + 1], i - 100, i / 8.0, 'a b', timestamptz '2024-03-31 01:30Z' + i * interval '1.000001 s',
           (i - 50) * interval '1 mon -1 day 1 s', i / 7.0::float8, '\\x00ff', ARRAY[E'tab\\t', NULL, 'é"'], '{"a": [1.50]}', '10.0.0.0/8'
      FROM generate_series(0, 199) i`);
  const checksum = await tiers.checksum('lake.deep');
  expect(await tiers.offload('deep', '--before', '0')).toMatchObject({ rows: 100, leaves: { length: 3 } });
  expect(await tiers.checksum('lake.deep')).toBe(checksum);
  const settings = `SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Tokyo';`;
  const cold = await lake.psql(settings + checksumSql('lake.deep'));
  expect(await tiers.recall('deep', '-1')).toMatchObject({ rows: 100 });
  expect(await lake.psql(settings + checksumSql('lake.deep'))).toEqual(cold);
});

test('a leaf whose values would not come back exactly stays', async () => {
  await tiers.create('inexact', { columns: 'id int, day date, note text, amount numeric' });
  await lake.create('inexact', 'lake.inexact');
  await lake.sql('UPDATE lake.inexact SET amount = round(amount, 2)');
  expect(await errorOf(tiers.offloadArgs('inexact', '--before', '2024-02-01'))).toContain(
    'with another checksum, so it stays',
  );
  expect([await tiers.externalLeaves('inexact'), await tiers.archivedRows('inexact')]).toEqual([[], 0]);
  await tiers.expectTidy('inexact', 0);
});

test('behind a view the table stays an ordinary one, and takes late rows', async () => {
  await tiers.create('keyed', { columns: `${COLUMNS}, PRIMARY KEY (id, day), CHECK (id > -9)` });
  await lake.sql('GRANT SELECT ON lake.keyed TO tier_reader');
  expect(await errorOf(tiers.offloadArgs('keyed', '--before', '2024-03-01'))).toMatch(/has the unique index.*--view/);
  const behindView = (...flags) =>
    tiers.offload('keyed', '--before', '2024-03-01', '--view', 'lake.all_keyed', ...flags);
  const checksum = await tiers.checksum('lake.keyed');
  expect(await behindView()).toMatchObject({ rows: 6000, view: 'lake.all_keyed', refused: [] });
  expect(await lake.psql(AS_READER + checksumSql('lake.all_keyed'))).toEqual([checksum]);
  expect(await lake.psql('COPY lake.keyed TO STDOUT')).toHaveLength(6100);
  expect(await lake.errorOf('DELETE FROM lake.all_keyed')).toContain('ERROR');
  expect(await errorOf(tiers.offloadArgs('keyed', '--before', '2024-04-01'))).toContain('Add --view lake.all_keyed');

  await lake.sql(`INSERT INTO lake.keyed VALUES (0, '2024-01-05'); ALTER TABLE lake.keyed ADD more int`);
  await lake.succeed('iceberg', 'alter', 'ns.keyed', '--add-column', 'more int');
  expect(await behindView('--fill-null', 'more')).toMatchObject({ rows: 1 });
  await lake.sql(`INSERT INTO lake.keyed VALUES (-1, '2024-01-05', 'late', 1, 1)`);
  const later = await tiers.checksum('lake.all_keyed');
  expect([later.split(' ')[0], await tiers.archivedRows('keyed')]).toEqual(['12102', 6001]);

  await lake.gateway.kill();
  expect(await lake.psql(`SELECT count(*) FROM lake.all_keyed WHERE day >= '2024-03-01'`)).toEqual(['6100']);
  expect(await tiers.recall('keyed', '2024-01-01')).toMatchObject({ rows: 6001 });
  expect([await tiers.checksum('lake.keyed'), await tiers.checksum('lake.all_keyed')]).toEqual([later, later]);
  await lake.restartGateway();
  await tiers.expectTidy('keyed', 0);
});

test('behind a view, cold rows have the named value of a later column, whatever its default has become', async () => {
  await tiers.create('grown');
  const offload = (before, ...flags) =>
    tiers.offloadArgs('grown', '--before', before, '--view', 'lake.all_grown', ...flags);
  const valuesIn = (table, columns) =>
    lake.sql(`SELECT ${columns}, count(*)::int FROM lake.${table} GROUP BY ${columns}`);
  const label = "it's\ta\\b=c";
  await lake.succeed('iceberg', ...offload('2024-02-01'));
  await lake.sql(
    `ALTER TABLE lake.grown ADD label text DEFAULT $$${label}$$; ALTER TABLE lake.grown ALTER label DROP DEFAULT`,
  );
  await lake.succeed('iceberg', 'alter', 'ns.grown', '--add-column', 'label string');
  expect(await errorOf(offload('2024-03-01'))).toMatch(/"label" of lake.grown came after .* --fill label=VALUE/);
  expect(await errorOf(offload('2024-03-01', '--fill', 'other=1'))).toContain('names no column');
  expect(await tiers.archivedRows('grown')).toBe(3100);
  await lake.succeed('iceberg', ...offload('2024-03-01', '--fill', `label=${label}`));
  expect(await valuesIn('all_grown', 'label')).toEqual([{ label, count: 12_100 }]);

  await lake.sql(`ALTER TABLE lake.grown ADD level int DEFAULT 1; ALTER TABLE lake.grown ADD spare int;
    ALTER TABLE lake.grown ALTER level SET DEFAULT 2; ALTER TABLE lake.grown ALTER spare SET DEFAULT 3`);
  const recall = (...flags) => tiers.recallArgs('grown', '2024-01-01', '--fill-null', 'spare', ...flags);
  expect(await errorOf(recall())).toContain('--fill level=VALUE');
  expect(await errorOf(recall('--fill', 'level=one'))).toContain('is not a value of type integer');
  await lake.succeed('iceberg', ...recall('--fill', 'level=1'));
  expect(await valuesIn('grown', 'label, level, spare')).toEqual([{ label, level: 1, spare: null, count: 12_100 }]);
  await tiers.expectTidy('grown', 0);
});

test('behind a view, a column that is dropped and added again does not get its old values back', async () => {
  await tiers.create('redone');
  await tiers.offload('redone', '--before', '2024-02-01', '--view', 'lake.all_redone');
  const total = await lake.value('SELECT sum(amount)::text FROM lake.all_redone');
  await lake.sql(`ALTER TABLE lake.redone DROP note CASCADE; ALTER TABLE lake.redone ADD note text;
                  ALTER TABLE lake.redone RENAME amount TO price`);
  expect(await errorOf(tiers.recallArgs('redone', '2024-01-01'))).toContain('--fill-null note');
  await tiers.recall('redone', '2024-01-01', '--fill-null', 'note');
  expect(await lake.sql('SELECT count(note)::int, sum(price)::text FROM lake.redone')).toEqual([
    { count: 0, sum: total },
  ]);
});

test("a recall in a restored copy of the database leaves the original's rows alone", async () => {
  await tiers.create('dumped');
  await tiers.create('dumped_too');
  await lake.sql('ALTER TABLE lake.dumped_too OWNER TO tier_owner');
  await tiers.offload('dumped', '--before', '2024-02-01', '--view', 'lake.all_dumped');
  await tiers.offload('dumped_too', '--before', '2024-02-01');
  const checksum = await tiers.checksum('lake.all_dumped');
  const { stdout: definitions } = await execa('pg_dump', ['--schema-only', '-n', 'lake', '-n', 'ggflow', 'postgres']);
  const tables = ['lake.dumped', 'lake.dumped_1*', 'ggflow.*'].flatMap((pattern) => ['-t', pattern]);
  const { stdout: rows } = await execa('pg_dump', ['--data-only', ...tables, 'postgres']);
  await lake.sql('CREATE DATABASE tier_copy');
  try {
    const copy = { database: 'tier_copy' };
    await lake.tryPsql(`${definitions}\n${rows}`, { ...copy, goesOn: true });
    if (isVersion6) {
      // Its restore fails on an external leaf of another owner's table, and leaves an ordinary one.
      await lake.psql(`INSERT INTO lake.dumped_too VALUES (0, '2024-01-05')`, copy);
      expect(await errorOf(tiers.recallArgs('dumped_too', '2024-01-01', '--database', 'tier_copy'))).toContain(
        'rows of its own',
      );
      await lake.psql('DELETE FROM lake.dumped_too', copy);
    }
    await tiers.recall('dumped_too', '2024-01-01', '--database', 'tier_copy');
    expect(await lake.psql('SELECT count(*) FROM lake.dumped_too', copy)).toEqual(['3100']);
    const { warnings } = await tiers.recall('dumped', '2024-01-01', '--database', 'tier_copy');
    expect(warnings).toEqual([expect.stringContaining('another database')]);
    expect(await lake.psql(checksumSql('lake.dumped'), copy)).toEqual([checksum]);
  } finally {
    await eventually('the copy is dropped', () => lake.sql('DROP DATABASE tier_copy'));
  }
  expect([await tiers.checksum('lake.all_dumped'), await tiers.archivedRows('dumped')]).toEqual([checksum, 3100]);
});

test('bad input is refused, and changes nothing', async () => {
  await tiers.create('plain');
  await tiers.create('strict', {
    columns: `id int NOT NULL CHECK (id > 0), day date, note text, amount numeric(12, 2)`,
  });
  await tiers.create('ageing', { columns: `${COLUMNS}, CHECK (day < timestamptz '2030-01-01Z')` });
  await lake.sql('CREATE VIEW lake.february AS TABLE lake.plain_1_prt_2');
  for (const [args, message] of [
    [tiers.offloadArgs('shape', '--before', '1'), 'is not partitioned by ranges'],
    [tiers.offloadArgs('none', '--before', '1'), 'does not exist'],
    [tiers.offloadArgs('plain'), 'either --before or --keep'],
    [tiers.offloadArgs('plain', '--before', "x'); DROP TABLE lake.plain; --"), '--before is not a value of type date'],
    [tiers.offloadArgs('plain', '--keep', '13'), 'a length of time'],
    [tiers.offloadArgs('plain', '--keep', '-1 month'), 'a length of time'],
    [tiers.offloadArgs('plain', '--before', '2024-03-01'), 'is used by lake.february'],
    [tiers.offloadArgs('plain', '--before', '2024-03-01', '--view', 'lake.february'), 'exists. Choose another'],
    [tiers.offloadArgs('ageing', '--before', '2024-03-01'), 'has the constraint'],
    [tiers.offloadArgs('strict', '--before', '2024-03-01'), isVersion6 ? 'NOT NULL column id' : 'has the constraint'],
    [[...tiers.offloadArgs('plain', '--before', '2024-02-01').with(5, `${lake.gateway.host}:1`)], 'reach --gateway'],
  ])
    expect(await errorOf(args)).toContain(message);
  expect(await tiers.externalLeaves('plain')).toEqual([]);
  await tiers.expectTidy('plain', 0);
});
