// Attached tables as analysts query them: what ranges cost and save, and what statistics do for TPC-H.
// The argument picks a part: ranges or tpch. SCALE is TPC-H's scale factor.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { execa } from 'execa';
import { sum } from '../lib/base/collections.js';
import { codeOf } from '../lib/base/errors.js';
import { queryValue, type Session } from '../lib/postgres/session.js';
import { DATABASE } from './disposable.js';
import { judge, meter, race, type Measurement } from './meter.js';
import { EVENTS } from './sources.js';
import { ggflow, inCheckout, localService, onTestbed, type Testbed } from './testbed.js';

const GATEWAY = `${hostname()}:15888`;
const MONTHS = 120;
const ROWS_PER_MONTH = Number(process.env.ROWS_PER_MONTH || 200_000);
const SCALE = process.env.SCALE || '0.1';
const PARTITIONS: Partial<Record<string, string>> = { lineitem: 'year(l_shipdate)', orders: 'year(o_orderdate)' };
const TIMEOUT_SECONDS = 60;
const TIMED_OUT = '57014';

interface Tpch {
  readonly tables: Record<string, [name: string, type: string][]>;
  readonly queries: readonly string[];
}

/** The values of `optimizer` that the server takes. */
const optimizersOf = (session: Session): Promise<string[]> =>
  session.execute('SET optimizer = on').then(
    () => ['on', 'off'],
    () => ['off'],
  );

const optimizerName = (setting: string): string => (setting === 'on' ? 'ORCA' : 'planner');

async function copyToIceberg(source: string, table: string, ...flags: string[]): Promise<void> {
  await ggflow('iceberg', 'create', table, '--like', source, ...flags);
  await ggflow('iceberg', 'insert', table, '--from', source);
}

const attach = (table: string, view: string, ...flags: string[]) =>
  ggflow('iceberg', 'attach', table, '--as', view, '--gateway', GATEWAY, ...flags);

async function ranges({ session }: Testbed, gateway: number): Promise<boolean> {
  const rows = MONTHS * ROWS_PER_MONTH;
  await session.execute(
    `CREATE TABLE bench.events (${EVENTS.columns}) WITH (appendonly = true) DISTRIBUTED BY (event_id);
     INSERT INTO bench.events
     SELECT i, timestamptz '2016-01-01 00:00Z' + i / ${ROWS_PER_MONTH} * interval '1 month' + i % ${ROWS_PER_MONTH} * interval '1 second',
            md5(i::text), i % 4 + 1
       FROM (SELECT generate_series(month * ${ROWS_PER_MONTH}, (month + 1) * ${ROWS_PER_MONTH} - 1) AS i
               FROM generate_series(0, ${MONTHS - 1}) month) numbers`,
  );
  await copyToIceberg('bench.events', 'bench.events', '--partition-by', 'month(event_ts)');
  const smallGroups = ['--property', `write.parquet.row-group-size-bytes=${8 * 2 ** 20}`];
  await copyToIceberg('bench.events', 'bench.sorted', '--sort-by', 'event_ts', ...smallGroups);
  await session.execute('DROP TABLE bench.events; CHECKPOINT');
  await attach('bench.events', 'bench.whole', '--prune-by', 'none');
  console.log(
    `Attaching with ranges took ${(await meter(attach('bench.events', 'bench.ranged'))).seconds.toFixed(1)} s.`,
  );

  await attach('bench.sorted', 'bench.sorted_whole');
  console.log((await attach('bench.sorted', 'bench.sorted_ranged', '--prune-by', 'event_ts')).stdout);
  console.log((await attach('bench.events', 'bench.few', '--max-ranges', '12')).stdout);

  const count = (query: string, wanted: number) => async (): Promise<Measurement> => {
    const { result, ...reading } = await meter(
      queryValue<number>(session, `SELECT count(*)::float8 FROM ${query}`),
      gateway,
    );
    if (result !== wanted) throw new Error(`${query} has ${result} rows in place of ${wanted}.`);
    return { ...reading, jobSeconds: reading.seconds };
  };
  const month = `WHERE event_ts >= '2020-03-01' AND event_ts < '2020-04-01'`;
  const times = await race(`${MONTHS} months`, rows, {
    'all, no ranges': count('bench.whole', rows),
    'all, ranges': count('bench.ranged', rows),
    'all, 12 ranges': count('bench.few', rows),
    'a month, ranges': count(`bench.ranged ${month}`, ROWS_PER_MONTH),
    'sorted: all, no ranges': count('bench.sorted_whole', rows),
    'sorted: all, ranges': count('bench.sorted_ranged', rows),
    'sorted: a month': count(`bench.sorted_ranged ${month}`, ROWS_PER_MONTH),
  });
  const pairs = [
    ['all, ranges', 'all, no ranges'],
    ['all, 12 ranges', 'all, no ranges'],
    ['sorted: all, ranges', 'sorted: all, no ranges'],
  ] as const;
  return pairs
    .map(([one, other]) => judge(`"${one}" over "${other}"`, times[one].seconds / times[other].seconds, 'most', 1.2))
    .every(Boolean);
}

async function loadTpch(session: Session, { tables }: Tpch): Promise<void> {
  await session.execute('CREATE SCHEMA bench_unmeasured; CREATE SCHEMA bench_measured');
  for (const [name, columns] of Object.entries(tables)) {
    const table = `bench.${name}`;
    await session.execute(
      `CREATE TABLE ${table} (${columns.map((each) => each.join(' ')).join()}) DISTRIBUTED BY (${columns[0]![0]})`,
    );
    await execa('sh', [
      '-c',
      `"$1" -s $2 --tables $3 --stdout | sed 's/|$//' | psql -Xc "COPY $4 FROM STDIN DELIMITER '|'"`,
      ...['sh', inCheckout('.tools/tpchgen/bin/tpchgen-cli'), SCALE, name, table],
    ]);
    await session.execute(`ANALYZE ${table}`);
    await copyToIceberg(table, table, ...(PARTITIONS[name] ? ['--partition-by', PARTITIONS[name]] : []));
    await attach(table, `bench_unmeasured.${name}`, '--prune-by', 'none');
  }
  // As the server leaves an external table.
  const external = `(SELECT ('ggflow.read_' || id)::regclass::oid FROM unnest($1::text[]) id)`;
  const ids = await queryValue(
    session,
    `SELECT array_agg(id) FROM ggflow.attachment WHERE relation::text LIKE 'bench_unmeasured.%'`,
  );
  await session.execute('SET allow_system_table_mods = on');
  await session.execute(`DELETE FROM pg_statistic WHERE starelid IN ${external}`, [ids]);
  await session.execute(`UPDATE pg_class SET reltuples = 1000000, relpages = 1000 WHERE oid IN ${external}`, [ids]);
  await ggflow('iceberg', 'attach', 'bench', '--schema', 'bench_measured', '--gateway', GATEWAY, '--json');
}

async function tpch({ session }: Testbed): Promise<boolean> {
  const spec = JSON.parse(await readFile(inCheckout('.tools/tpch/tpch.json'), 'utf8')) as Tpch;
  // The sweep would bring back the statistics that are taken away.
  const { client } = await localService();
  await ggflow('iceberg', 'attach', '--refresh');
  await client.schedule.getHandle(`iceberg-outbox/${DATABASE}`).pause();
  await client.connection.close();
  await loadTpch(session, spec);

  async function run(schema: string, query: string): Promise<{ seconds: number; answer?: string }> {
    await session.execute(`SET search_path = ${schema}; SET statement_timeout = '${TIMEOUT_SECONDS}s'`);
    const started = performance.now();
    const rows = await session.query(query).catch((error: unknown) => {
      if (codeOf(error) !== TIMED_OUT) throw error;
    });
    return { seconds: (performance.now() - started) / 1000, answer: rows ? JSON.stringify(rows) : undefined };
  }

  const schemas = { native: 'bench', 'no statistics': 'bench_unmeasured', statistics: 'bench_measured' };
  for (const optimizer of await optimizersOf(session)) {
    await session.execute(`SET optimizer = ${optimizer}`);
    const table: Record<string, Record<string, number>> = {};
    for (const [at, query] of spec.queries.entries()) {
      const answers = new Set<string>();
      const times: Record<string, number> = {};
      for (const [label, schema] of Object.entries(schemas)) {
        const { seconds, answer } = await run(schema, query);
        times[label] = Number(seconds.toFixed(1));
        if (answer !== undefined) answers.add(answer);
      }
      if (answers.size > 1) throw new Error(`Q${at + 1} has different answers.`);
      table[`Q${at + 1}`] = times;
    }
    const totals = Object.keys(schemas).map((label) => [
      label,
      Math.round(sum(Object.values(table).map((each) => each[label]!))),
    ]);
    console.log(`\nTPC-H at scale ${SCALE}, ${optimizerName(optimizer)}: seconds, each cut off at ${TIMEOUT_SECONDS}`);
    console.table({ ...table, all: Object.fromEntries(totals) as object });
  }
  await session.execute('RESET statement_timeout');
  return true;
}

if (!process.env.GPHOME) console.log('attached: skipped, since it needs a real cluster and GPHOME is not set.');
else
  await onTestbed('attached', async (bed) => {
    await (await localService()).client.connection.close();
    const gateway = ggflow('gateway', '--listen', GATEWAY);
    gateway.catch(() => undefined);
    try {
      await Promise.race([once(gateway.stdout, 'data'), gateway]);
      await bed.session.execute(`SET TimeZone = 'UTC'`);
      const verdicts = [];
      for (const [name, part] of Object.entries({ ranges, tpch }))
        if (name === (process.argv[2] ?? name)) verdicts.push(await part(bed, gateway.pid!));
      return verdicts.every(Boolean);
    } finally {
      gateway.kill('SIGKILL');
      await bed.session.execute('DROP SCHEMA IF EXISTS ggflow, bench_unmeasured, bench_measured CASCADE');
    }
  });
