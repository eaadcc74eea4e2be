// The reading half of an attached table: an external table of all its rows, one for each range, and a view over them.
// The user's view stands on that one, so a change of ranges leaves it alone.
//
// ORCA copes badly with a union. It copies a filter's subqueries into every range, and runs each copy. It may give each range
// a Motion, which is a process on every segment, and it takes minutes and gigabytes to plan TPC-H's Q21 over 88 ranges. So
// a view of ranges says LATERAL, which means nothing here but makes ORCA leave the statement to the Postgres planner.
//
// That planner finds no column's statistics through a union, as it would through a partitioned table. But on version 6 an
// external table cannot be a default partition, so covering every value would take three levels, with an ordinary table for
// each range that every resize would have to move.
//
// If a person asks for few ranges, the view stays with ORCA. It then begins with an anchor: a table that has no rows, and
// that no filter prunes.
//
// - ORCA spreads a union as its first table is spread. If that one were pruned, it would gather each range by itself.
// - To ORCA, redistributing each range costs the same as redistributing their union. The anchor's statistics say that its
//   rows are all alike, so redistributing it alone looks skewed, which breaks the tie.
// - ORCA compares a timestamptz with a date in the session's time zone, and would keep that plan when the zone changes.
//   The anchor's condition calls now(), and a plan that has done so is not kept.
import { makePrivate } from '../../ledger/gateway-tables.js';
import { escapeIdentifier, escapeLiteral, queryValue, type Session } from '../../postgres/session.js';
import { checkedName } from '../../transfer/load/destination.js';
import { sqlTypeOf } from '../../transfer/types/registry.js';
import type { Field } from '../../iceberg/format/types.js';
import { conditionSql, rangesOf, type Split } from '../pruning/ranges.js';
import { recordMeasured, type Measurement } from '../statistics/measurement.js';
import { plannersOvercount, usesOrca } from '../statistics/overcount.js';
import { storeEstimates } from '../statistics/store.js';

export interface Reading {
  readonly id: string;
  readonly fields: readonly Field[];
  /** Of the whole table, one for each gateway. */
  readonly urls: readonly string[];
}

export const wholeTable = (id: string): string => `ggflow.read_${id}`;
export const rowsView = (id: string): string => `ggflow.rows_${id}`;
const rangeTable = (id: string, key: string): string => `${wholeTable(id)}_${key}`;

/** In place of a range's key. */
export const ANCHOR = '0'.repeat(16);
const ANCHOR_ROWS = 2;

export const needsPlanner = (split?: Split): boolean => split !== undefined && !split.keepsOrca;

function keysOf(split?: Split): string[] {
  if (!split) return [];
  return [...(needsPlanner(split) ? [] : [ANCHOR]), ...rangesOf(split).map(({ key }) => key)];
}

export const locationSql = (urls: readonly string[]): string =>
  `LOCATION (${urls.map(escapeLiteral).join(', ')}) FORMAT 'text' ENCODING 'UTF8'`;

export const readUrls = (session: Session, id: string): Promise<string[]> =>
  queryValue(session, 'SELECT urilocation FROM pg_exttable WHERE reloid = $1::text::regclass', [wholeTable(id)]);

async function existingTables(session: Session, id: string): Promise<string[]> {
  const rows = await session.query<{ name: string }>(
    `SELECT 'ggflow.' || relname AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE nspname = 'ggflow' AND relname::text LIKE $1`,
    [`read\\_${id}%`],
  );
  return rows.map(({ name }) => name);
}

/** Creates those that are missing. Nothing reads them until `defineRows`. */
export async function createReadTables(session: Session, { id, fields, urls }: Reading, split?: Split): Promise<void> {
  const existing = await existingTables(session, id);
  const ofRanges = keysOf(split).map((key) => ({ name: rangeTable(id, key), path: `/${key}` }));
  const missing = [{ name: wholeTable(id), path: '' }, ...ofRanges].filter(({ name }) => !existing.includes(name));
  const columns = fields.map(({ name, type }) => `${checkedName(name)} ${sqlTypeOf(type)}`).join(', ');
  for (const { name, path } of missing)
    await session.execute(`CREATE EXTERNAL TABLE ${name} (${columns}) ${locationSql(urls.map((url) => url + path))}`);
  await makePrivate(
    session,
    missing.map(({ name }) => name),
  );
}

async function dropTablesBut(session: Session, id: string, kept: readonly string[]): Promise<void> {
  const unused = (await existingTables(session, id)).filter((name) => !kept.includes(name));
  if (unused.length > 0) await session.execute(`DROP EXTERNAL TABLE ${unused.join(', ')}`);
}

/** Of the optimizer that will plan the view's queries. Its statistics make up for that. */
const overcountFor = async (session: Session, split?: Split): Promise<number> =>
  !needsPlanner(split) && (await usesOrca(session)) ? 1 : plannersOvercount(session);

function rowsSql({ id, fields }: Reading, split: Split | undefined, isOvercounted: boolean): string {
  // A join would see the stated count, and a scan the multiplied one. Behind a subquery, as each range is, both see the latter.
  if (!split) return `SELECT * FROM ${wholeTable(id)} ${isOvercounted ? 'OFFSET 0' : ''}`;
  const column = escapeIdentifier(fields.find((field) => field.id === split.fieldId)!.name);
  const union = rangesOf(split)
    .map((range) => `SELECT * FROM ${rangeTable(id, range.key)} WHERE ${conditionSql(range, column)}`)
    .join(' UNION ALL ');
  if (needsPlanner(split)) return `SELECT * FROM LATERAL (${union}) ranges`;
  return `SELECT * FROM ${rangeTable(id, ANCHOR)} WHERE now() IS NOT NULL UNION ALL ${union}`;
}

export async function defineRows(session: Session, reading: Reading, split?: Split): Promise<void> {
  const { id } = reading;
  const select = rowsSql(reading, split, !split && (await overcountFor(session)) > 1);
  await session.execute(`CREATE OR REPLACE VIEW ${rowsView(id)} AS ${select}`);
  await makePrivate(session, [rowsView(id)]);
  await dropTablesBut(session, id, [wholeTable(id), ...keysOf(split).map((key) => rangeTable(id, key))]);
}

export async function dropReading(session: Session, id: string): Promise<void> {
  await session.execute(`DROP VIEW IF EXISTS ${rowsView(id)}`);
  await dropTablesBut(session, id, []);
}

/** Call last in a transaction that has taken its turn. */
export async function storeMeasurement(
  session: Session,
  id: string,
  { split, estimates, state }: Measurement,
): Promise<void> {
  await recordMeasured(session, wholeTable(id), state);
  const alike = estimates.whole.columns.map((column) => ({ ...column, nullFraction: 0, distinct: 1, bounds: [] }));
  const relations = [
    ...(keysOf(split).includes(ANCHOR)
      ? [{ rows: ANCHOR_ROWS, columns: alike, relation: rangeTable(id, ANCHOR) }]
      : []),
    { ...estimates.whole, relation: wholeTable(id) },
    ...Array.from(estimates.ranges, ([key, estimate]) => ({ ...estimate, relation: rangeTable(id, key) })),
  ];
  await storeEstimates(session, relations, await overcountFor(session, split));
}
