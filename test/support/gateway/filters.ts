// Filters on which SQL and the filter language could disagree, and rows that would show it.
export const TRICKY_COLUMNS = `id int, at timestamptz, wall timestamp, day date, clock time, word text, "Word" text,
  single real, wide double precision, price numeric(6, 2), bytes bytea, flag boolean`;

export const TRICKY_ROWS = String.raw`VALUES
  (1, timestamptz '2025-08-31 21:30Z', timestamp '2025-09-01 00:00', date '2025-09-01', time '10:30', 'a', 'b', real '0.1', float8 '0.1', 1.50, bytea '\x5c', true),
  (2, '2025-08-31 23:30Z', '2025-09-01 10:00', '2025-09-02', '10:30:00.000001', 'B', 'a', '0.5', 'NaN', 2, '\x0a', false),
  (3, '2025-09-01 00:00Z', '2025-03-30 02:30', '2025-08-31', '23:00', 'é', 'a', 'NaN', '-0', -1, '', NULL),
  (4, '2025-10-26 00:30Z', NULL, NULL, NULL, 'a\b', NULL, '-0', '1e300', NULL, NULL, true),
  (5, '2025-10-26 01:30Z', '2025-09-01 00:00:00.000001', '2025-09-01', '00:00', 'it''s', 'it''s', 16777216, 0.5, 0, 'a', false),
  (6, '2025-03-30 01:30Z', '2025-08-31 23:59:59.999999', '2025-09-03', '12:00', '', '', NULL, NULL, 9999.99, 'A', true),
  (7, NULL, '2025-09-02', '2025-09-01', '10:30', NULL, 'B', 1, 1, 1, '\x00', NULL)`;

/** In the zone Europe/Berlin, each must delete just the rows that it selects. */
export const AGREEING_FILTERS = [
  "at >= '2025-09-01'",
  "at < date '2025-09-01' OR (at = CAST('2025-09-01 02:00' AS timestamp))",
  "NOT (at >= date('2025-09-01')) AND id IN (1, 2, 6)",
  "at IN ('2025-10-26 02:30', '2025-03-30 02:30'::timestamp with time zone)",
  "at BETWEEN '2025-09-01'::date AND timestamptz '2025-09-01 03:00+03'",
  "wall::date = '2025-09-01' AND wall > '2025-09-01'",
  "day IS DISTINCT FROM date '2025-09-01' AND clock >= '10:30:00.000001'",
  "Word = 'a' OR \"Word\" = 'it''s' -- or 'b'",
  "word LIKE '_' AND word NOT IN ('a', 'x') /* é */",
  String.raw`word LIKE 'a\\%' OR word = "Word"`,
  "single = '0.1' OR single = 0.5 OR single = 0",
  'single > 1 OR wide = 0.1',
  "wide >= 'NaN' OR wide = 0",
  'price > -1 AND price <> 1.5 AND 1 = 1 AND id < 6.5',
  String.raw`bytes > '\x0a' AND flag IS NOT FALSE`,
  'id NOT IN (1, NULL) OR NOT flag',
];

/** In that zone, and with a collation other than C. */
export const REFUSED_FILTERS = [
  ["word < 'b'", /would order word by its bytes/],
  ['NOT word BETWEEN "Word" AND "Word"', /would order word/],
  ["word ILIKE 'É'", /ILIKE follows/],
  ["at::date = '2025-09-01'", /the session's zone is Europe\/Berlin/],
  ["at = timestamp '2025-09-01 00:00+00'", /Write the value as/],
  ["wall = timestamptz '2025-03-30 03:30'", /Write the value as/],
  ["wall = '2025-09-01 00:00:00.0000005'", /Write the value as/],
  ["day = '2025-09-01 10:00'", /Write the value as '2024-03-01'/],
  ['single = 0.1', /in quotes/],
  ['wide = 0.1::real', /without a cast/],
  [String.raw`bytes = '\\'`, /Write the value as/],
  ["'a' < 'B'", /compares two values/],
  ['id = 1 /* /* */ OR id = 2 -- */', /comment within a comment/],
];
