// The table on which the benchmarks of a resize are timed.
import { parseArgs } from 'node:util';
import { Refusal } from '../lib/base/errors.js';
import { queryValue, type Session } from '../lib/postgres/session.js';

export const STORAGE = { heap: 'appendonly = false', column: 'appendonly = true, orientation = column' };

export function readOptions(): { rows: number; pairs: number } {
  const { values } = parseArgs({
    options: { rows: { type: 'string', default: '2000000' }, pairs: { type: 'string', default: '5' } },
  });
  const rows = Number(values.rows);
  const pairs = Number(values.pairs);
  if ([rows, pairs].every((value) => Number.isInteger(value) && value > 0)) return { rows, pairs };
  throw new Refusal('--rows and --pairs take whole numbers above zero.');
}

export const createSource = (session: Session, rows: number): Promise<unknown> =>
  session.execute(
    `SET gp_autostats_mode = none; DROP SCHEMA IF EXISTS bench CASCADE; CREATE SCHEMA bench;
     CREATE UNLOGGED TABLE bench.source AS
     SELECT id, md5(id::text) AS note, id / 100.0 AS amount, date '2020-01-01' + id % 1000 AS day
       FROM generate_series(1, ${rows}) id DISTRIBUTED BY (id)`,
  );

export type Work = (oid: number) => Promise<unknown>;

/** Makes `bench.subject` afresh, and returns its OID. `whileEmpty` may change its size. */
export async function createSubject(session: Session, storage: string, whileEmpty?: Work): Promise<number> {
  await session.execute(
    `DROP TABLE IF EXISTS bench.subject; CREATE TABLE bench.subject (LIKE bench.source) WITH (${storage}) DISTRIBUTED BY (id)`,
  );
  const oid = await queryValue<number>(session, `SELECT 'bench.subject'::regclass::oid`);
  await whileEmpty?.(oid);
  await session.execute('INSERT INTO bench.subject SELECT * FROM bench.source');
  return oid;
}

/** Seconds that `work` takes on the table, whose contents it must leave as they were. */
export async function time(session: Session, oid: number, work: Work): Promise<number> {
  // Reading it also sets the hint bits, which neither side should pay for.
  const checksum = () =>
    queryValue<string>(session, `SELECT count(*) || ' ' || sum(hashtext(note) # id) FROM bench.subject`);
  const before = await checksum();
  await session.execute('CHECKPOINT');
  const start = performance.now();
  await work(oid);
  const seconds = (performance.now() - start) / 1000;
  if ((await checksum()) !== before) throw new Error('The contents of bench.subject changed.');
  return seconds;
}

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[sorted.length >> 1]! + sorted[(sorted.length - 1) >> 1]!) / 2;
}

/** Times two sides in alternating order, and returns the median of the first one's seconds over the second one's. */
export async function medianRatio(title: string, pairs: number, sides: Record<string, () => Promise<number>>) {
  const names = Object.keys(sides);
  const ratios = [];
  for (let pair = 1; pair <= pairs; pair++) {
    const seconds = new Map<string, number>();
    for (const name of pair % 2 ? names : names.toReversed()) seconds.set(name, await sides[name]!());
    const ratio = seconds.get(names[0]!)! / seconds.get(names[1]!)!;
    ratios.push(ratio);
    const times = names.map((name) => `${name} ${seconds.get(name)!.toFixed(2)} s`).join(', ');
    console.log(`${title} ${pair}: ${times}, ratio ${ratio.toFixed(1)}`);
  }
  return median(ratios);
}
