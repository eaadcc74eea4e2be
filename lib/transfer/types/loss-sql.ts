// The values that a column would round or cut short in silence. The server itself refuses all other misfits.
import { decimalOf, isFloating, isPrimitive, kindOf, type Type } from '../../iceberg/format/types.js';
import type { SqlType } from '../../postgres/types.js';

const MICROSECONDS = 6;
/** A length or a numeric's modifier has this added. */
const HEADER = 4;

/** An interval's fields, coarsest first: each one's bit in the modifier, and its spellings. */
const INTERVAL_FIELDS = [
  { bit: 2, words: 'y|yrs?|years?' },
  { bit: 1, words: 'mons?|months?' },
  { bit: 3, words: 'd|days?|w|weeks?' },
  { bit: 10, words: 'h|hrs?|hours?' },
  { bit: 11, words: 'm|mins?|minutes?' },
  { bit: 12, words: 's|secs?|seconds?' },
];
const DAY = 2;
const SECOND = 5;

/**
 * A pattern of the intervals that a modifier keeps whole: those with nothing but zeros below its finest field.
 * Undefined if it limits nothing.
 */
function wholeIntervals(modifier: number): string | undefined {
  const finest = INTERVAL_FIELDS.findLastIndex(({ bit }) => (modifier >> 16) & (1 << bit));
  const places = finest === SECOND ? Math.min(MICROSECONDS, modifier & 0xffff) : 0;
  if (places === MICROSECONDS) return undefined;
  const amounts = INTERVAL_FIELDS.map(
    (_, at) => `[+-]?${at <= finest ? '\\d+' : '0+'}${at === SECOND ? `(\\.\\d{0,${places}}0*)?` : ''}`,
  );
  const [years, months, days, hours, minutes, seconds] = amounts;
  const parts = [
    ...INTERVAL_FIELDS.map(({ words }, at) => `${amounts[at]} *(${words})`),
    `${hours}:${minutes}(:${seconds})?`,
    `${years}-${months}`,
    // Before a time, a bare number counts days. Elsewhere it counts the finest field.
    ...(finest >= DAY ? [days] : []),
    '@|ago',
  ].join('|');
  const iso = `P(${years}Y)?(${months}M)?(${days}W)?(${days}D)?(T(${hours}H)?(${minutes}M)?(${seconds}S)?)?`;
  return `(?i)^ *(((${parts})( +|$))+|${iso}|${amounts[finest]}) *$`;
}

const DAY_TEXT = '\\d{4,}-\\d\\d-\\d\\d';
const CLOCK_TEXT = '\\d\\d:\\d\\d(:[0-5]\\d(\\.\\d+)?)?';

/** The server would also take "today" or "1/2/03", and drop a time or a zone that the column has no place for. */
const PLAIN_TIMES: Partial<Record<string, string>> = {
  date: DAY_TEXT,
  time: CLOCK_TEXT,
  timestamp: `${DAY_TEXT}[ T]${CLOCK_TEXT}`,
  timestamptz: `${DAY_TEXT}[ T]${CLOCK_TEXT}(Z|[+-][\\d:]+)`,
};

function roundingSql(type: Type, target: SqlType, value: string, text: string): string | undefined {
  const { builtin, modifier, countsBytes } = target;
  const matches = (pattern: string): string => `regexp_matches(${text}, '${pattern}')`;
  const hasDigitsPast = (places: number): string => matches(`\\.\\d{${places}}\\d*[1-9]`);
  // Bytes are quicker to count, and few values have too many.
  const isLonger = (sql: string): string | undefined =>
    modifier < 0
      ? undefined
      : `strlen(${text}) > ${modifier - HEADER} AND ${countsBytes ? 'strlen' : 'length'}(${sql}) > ${modifier - HEADER}`;
  switch (builtin) {
    case 'numeric': {
      if (modifier < 0) return undefined;
      const scale = (((modifier - HEADER) & 0x7ff) ^ 1024) - 1024;
      if (isPrimitive(type) && kindOf(type) === 'decimal' && decimalOf(type).scale <= scale) return undefined;
      const isRounded = scale < 0 ? `NOT ${matches(`^-?(0|\\d*0{${-scale}})(\\.0*)?$`)}` : hasDigitsPast(scale);
      return type === 'string' || isFloating(type) ? `${isRounded} OR ${matches('\\d\\.?[eE]')}` : isRounded;
    }
    case 'time':
    case 'timetz':
    case 'timestamp':
    case 'timestamptz':
      if (modifier >= 0) return hasDigitsPast(modifier);
      return type === 'string' || (isPrimitive(type) && type.endsWith('_ns')) ? hasDigitsPast(MICROSECONDS) : undefined;
    case 'interval': {
      const whole = modifier < 0 ? undefined : wholeIntervals(modifier);
      return whole ? `NOT ${matches(whole)}` : hasDigitsPast(MICROSECONDS);
    }
    case 'float4':
      return type === 'double' ? `TRY_CAST(${value} AS FLOAT)::DOUBLE IS DISTINCT FROM ${value}` : undefined;
    case 'money':
      // With another currency's sign, the server's locale may well keep three places.
      return matches('^[-+($ ]*[\\d,]*\\.\\d{2}\\d*[1-9]');
    case 'oid':
      return matches('^-');
    case 'varchar':
      return isLonger(text);
    case 'bpchar':
      // Trailing spaces mean nothing in this type.
      return isLonger(`rtrim(${text}, ' ')`);
    case 'name':
      return `strlen(${text}) > 63`;
    case 'char':
      return `strlen(${text}) > 1`;
    default:
      return undefined;
  }
}

/** A condition, in DuckDB's SQL, on a value or its text under which the target would not keep it as it is. */
export function lossSql(type: Type, target: SqlType, value: string, text: string): string | undefined {
  const plain = type === 'string' && PLAIN_TIMES[target.builtin];
  const conditions = [
    plain && `NOT regexp_matches(${text}, '^(-?infinity|${plain}( BC)?)$')`,
    roundingSql(type, target, value, text),
  ];
  return conditions.filter(Boolean).join(' OR ') || undefined;
}
