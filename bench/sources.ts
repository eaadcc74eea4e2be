// The tables that are inserted and loaded.
import { execa } from 'execa';
import { inCheckout, type Testbed } from './testbed.js';

export interface Source {
  /** In the schema `bench`. peer.py knows its columns by this. */
  readonly name: 'events' | 'lineitem';
  readonly columns: string;
  readonly key: string;
  /** On a real cluster. */
  readonly storage: string;
  fill(bed: Testbed, table: string, rows: number): Promise<unknown>;
}

/** The article's table, with 32 characters of details that hardly compress, and four subsystems. */
export const EVENTS: Source = {
  name: 'events',
  columns: 'event_id int, event_ts timestamptz, event_details text, subsystem_id int',
  key: 'event_id',
  storage: '',
  fill: ({ session }, table, rows) =>
    session.execute(
      `INSERT INTO ${table} SELECT i, timestamptz '2025-09-01 00:00Z' + i * interval '1 second', md5(i::text), i % 4 + 1
         FROM (SELECT generate_series(1, ${rows}) AS i) numbers`,
    ),
};

/** At a scale factor of 1, less a margin. */
const LINEITEM_ROWS = 5_900_000;

const LINEITEM: Source = {
  name: 'lineitem',
  columns: `l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int, l_quantity numeric(15,2),
    l_extendedprice numeric(15,2), l_discount numeric(15,2), l_tax numeric(15,2), l_returnflag char(1), l_linestatus char(1),
    l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct varchar(25), l_shipmode varchar(10), l_comment varchar(44)`,
  key: 'l_orderkey',
  storage: 'WITH (appendonly = true, orientation = column, compresstype = zstd, compresslevel = 1)',
  fill: (_bed, table, rows) =>
    execa('sh', [
      '-c',
      `"$1" -s $2 --tables lineitem --stdout | head -n $3 | sed 's/|$//' | psql -Xc "COPY $4 FROM STDIN DELIMITER '|'"`,
      ...['sh', inCheckout('.tools/tpchgen/bin/tpchgen-cli'), String(rows / LINEITEM_ROWS), String(rows), table],
    ]),
};

/** Those that `TABLES` names, or else all. */
export const sources = (): Source[] =>
  [LINEITEM, EVENTS].filter(({ name }) => (process.env.TABLES || name).includes(name));

export async function createSource(bed: Testbed, source: Source, rows: number, table = `bench.${source.name}`) {
  const storage = process.env.GPHOME ? source.storage : '';
  await bed.session.execute(`CREATE TABLE ${table} (${source.columns}) ${storage} ${bed.spreadBy(source.key)}`);
  await source.fill(bed, table, rows);
  // The first reading of new rows also writes to them, which nobody should be timed for.
  await bed.session.execute(`SELECT count(*) FROM ${table}`);
  await bed.session.execute(`ANALYZE ${table}; CHECKPOINT`);
  return table;
}
