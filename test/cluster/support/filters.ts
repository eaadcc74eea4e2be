// Random conditions on a table of COLUMNS, with constants on and beside the edges of its partitions.
export const COLUMNS = 'id int, ts timestamptz, wall timestamp, day date, k bigint, amount numeric(8,2), region text';
const REGIONS = ['', 'EU', 'eu', 'Éire', 'a b', "o'k", 'us', 'Zed', '2024-01'];

/** The rows lie an hour apart or on the edge of a month, from January 2024 on, and a few have nulls. */
export const rowsOf = (firstMonth, lastMonth) => `
  SELECT month * 100 + i, moment AT TIME ZONE 'UTC', moment, moment::date, CASE WHEN moment IS NOT NULL THEN month * 10 END,
         CASE WHEN moment IS NOT NULL THEN month * 10 + i / 4.0 END,
         (ARRAY[${REGIONS.map((region) => `'${region.replace("'", "''")}'`)}])[abs(month + i) % ${REGIONS.length + 1}]
    FROM (SELECT month, i, timestamp '2024-01-01' + month * interval '1 month' +
                 CASE WHEN i < 12 THEN i * interval '1 hour' WHEN i < 24 THEN (11 - i) * interval '1 hour'
                      WHEN i = 24 THEN interval '-1 microsecond' WHEN i < 39 THEN (i - 24) * interval '2 days' END AS moment
            FROM generate_series(${firstMonth}, ${lastMonth}) month, generate_series(0, 39) i) moments`;

export const FUNCTIONS = `
  CREATE FUNCTION lake.is_odd(bigint) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 % 2 = 1; END';
  CREATE FUNCTION lake.either(boolean, boolean) RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT $1 OR $2'`;

/** Most of its tests are of `favourite`. */
export function randomFilter(random, favourite) {
  const pick = (items) => items[random(items.length)];
  const date = () => new Date(Date.UTC(2024, random(20) - 4, pick([1, 1, 1, 0, 2, 15]))).toISOString().slice(0, 10);
  const moment = () => `${date()} ${pick(['00:00', '00:00', '03:00', '21:00', '23:59:59.999999'])}`;
  const time = () =>
    pick([
      () => `'${date()}'`,
      () => `date '${date()}'`,
      () => `timestamp '${moment()}'`,
      () => `timestamptz '${moment()}${pick(['', 'Z', '+05:30', '-08'])}'`,
      () => `date '${date()}' + interval '${random(40)} hours'`,
      () => pick([`timestamptz 'infinity'`, `date '-infinity'`, 'now()', 'NULL::date']),
    ])();
  const number = () => {
    const whole = (random(20) - 4) * 10 + pick([0, 0, 0, 1, -1]);
    return pick([
      `${whole}`,
      `${whole}`,
      `${whole}.5`,
      `(${whole})::int2`,
      `(${whole}.25)::float8`,
      `(${whole})::int8`,
      '5000000000',
      'NULL::int',
    ]);
  };
  const text = () =>
    `'${pick([...REGIONS, 'e', 'zz']).replace("'", "''")}'${pick(['', '', '::text', '::varchar', ' COLLATE "C"'])}`;
  const ofTime = [
    '$::date',
    '$::timestamp',
    '$::timestamptz',
    `date_trunc('month', $)`,
    `$ + interval '1 day'`,
    `coalesce($, '2024-03-01')`,
  ];
  const ofNumber = [
    '$::int',
    '$::numeric',
    '$::numeric(6,0)',
    '$::float8',
    '$ + 10',
    '-$',
    'abs($)',
    'coalesce($, 20)',
  ];
  const KINDS = {
    ts: [time, ofTime],
    wall: [time, ofTime],
    day: [time, ofTime],
    k: [number, ofNumber],
    amount: [number, ofNumber],
    region: [text, ['lower($)', '$::varchar', '$::char(2)', '$::varchar(2)', `coalesce($, 'us')`]],
  };

  function test() {
    const column = random(4) > 0 ? favourite : pick(Object.keys(KINDS));
    const [constant, wrappers] = KINDS[column];
    const term = random(5) > 1 ? column : `(${pick(wrappers).replace('$', column)})`;
    const operator = () => pick(['=', '<>', '<', '<=', '>', '>=']);
    const not = pick(['', '', 'NOT ']);
    return pick([
      () => `${term} ${operator()} ${constant()}`,
      () => `${term} ${operator()} ${constant()}`,
      () => `${constant()} ${operator()} ${term}`,
      () => `${term} ${not}BETWEEN (${constant()}) AND (${constant()})`,
      () => `${term} ${not}IN (${constant()}, ${constant()}, ${constant()})`,
      () => `${term} IS ${not}NULL`,
      () => `${term} IS ${not}DISTINCT FROM ${constant()}`,
      () =>
        pick(['lake.is_odd(id)', `region ${not}LIKE 'e%'`, `extract(month FROM ts) = ${1 + random(12)}`, 'k < amount']),
    ])();
  }

  const condition = (depth) =>
    pick([
      test,
      ...(depth === 0
        ? []
        : [
            () => `(${condition(depth - 1)} AND ${condition(depth - 1)})`,
            () => `(${condition(depth - 1)} OR ${condition(depth - 1)})`,
            () => `NOT (${condition(depth - 1)})`,
            () => pick([`(${condition(depth - 1)}) IS NOT TRUE`, `lake.either(${test()}, ${test()})`]),
          ]),
    ])();
  return condition(random(3));
}
