// The proleptic Gregorian calendar in UTC, over a wider range than `Date` holds: it repeats every 400 years.

const DAYS_PER_ERA = 146_097;
const MS_PER_DAY = 86_400_000;

export function floorDiv(dividend: bigint, divisor: bigint): bigint {
  const quotient = dividend / divisor;
  return dividend % divisor < 0n ? quotient - 1n : quotient;
}

export function civilOf(days: number): { year: number; month: number; day: number } {
  const era = Math.floor(days / DAYS_PER_ERA);
  const date = new Date((days - era * DAYS_PER_ERA) * MS_PER_DAY);
  return { year: date.getUTCFullYear() + 400 * era, month: date.getUTCMonth() + 1, day: date.getUTCDate() };
}

/** Days since 1970-01-01, or undefined if there is no such date. */
export function daysOf(year: number, month: number, day: number): number | undefined {
  const era = Math.floor((year - 2000) / 400);
  const days = Date.UTC(year - 400 * era, month - 1, day) / MS_PER_DAY + era * DAYS_PER_ERA;
  const civil = civilOf(days);
  return civil.month === month && civil.day === day ? days : undefined;
}

export const pad = (value: number | bigint, width = 2): string => String(value).padStart(width, '0');

/** ISO 8601: year 0000 is 1 BC, and a year past 9999 has a sign. */
export function formatYear(year: number): string {
  if (year < 0) return `-${pad(-year, 4)}`;
  return year > 9999 ? `+${year}` : pad(year, 4);
}

export function formatDate(days: number): string {
  const { year, month, day } = civilOf(days);
  return `${formatYear(year)}-${pad(month)}-${pad(day)}`;
}

export function formatTime(ticks: bigint, perSecond: bigint): string {
  const seconds = Number(ticks / perSecond);
  const fraction = pad(ticks % perSecond, String(perSecond).length - 1);
  return `${pad(Math.floor(seconds / 3600))}:${pad(Math.floor(seconds / 60) % 60)}:${pad(seconds % 60)}.${fraction}`;
}

export function formatTimestamp(ticks: bigint, perSecond: bigint): string {
  const perDay = perSecond * 86_400n;
  const days = floorDiv(ticks, perDay);
  return `${formatDate(Number(days))}T${formatTime(ticks - days * perDay, perSecond)}`;
}

export const NANOS_PER_SECOND = 1_000_000_000n;
export const NANOS_PER_DAY = 86_400n * NANOS_PER_SECOND;

/** Nanoseconds since midnight. */
export function parseTime(text: string): bigint | undefined {
  const match = /^(\d\d?):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,9}))?)?$/.exec(text);
  if (!match) return undefined;
  const [, hours, minutes, seconds = '0', fraction = ''] = match;
  const whole = BigInt(Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds));
  const nanos = whole * NANOS_PER_SECOND + BigInt(fraction.padEnd(9, '0'));
  return nanos <= NANOS_PER_DAY ? nanos : undefined;
}

export interface Moment {
  /** Nanoseconds since 1970 on the wall clock as written. */
  readonly local: bigint;
  /** Nanoseconds east of UTC, if the text gave a zone. */
  readonly offset?: bigint;
}

const MOMENT =
  /^([+-]?\d{4,9})-(\d\d?)-(\d\d?)(?:[T ]([\d:.]+) ?(?:(Z|UTC)|([+-])(\d\d?)(?::?([0-5]\d)(?::([0-5]\d))?)?)?)?( BC)?$/i;

/** A date or a timestamp, as ISO 8601 or PostgreSQL writes it. */
export function parseMoment(text: string): Moment | undefined {
  const match = MOMENT.exec(text);
  if (!match) return undefined;
  const [, year, month, day, time = '00:00', utc, sign, hours, minutes = '0', seconds = '0', bc] = match;
  const days = daysOf(bc ? 1 - Number(year) : Number(year), Number(month), Number(day));
  const nanos = parseTime(time);
  if (days === undefined || nanos === undefined || Number(hours) > 18) return undefined;
  const local = BigInt(days) * NANOS_PER_DAY + nanos;
  if (!sign) return utc ? { local, offset: 0n } : { local };
  const east = BigInt(Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds)) * NANOS_PER_SECOND;
  return { local, offset: sign === '-' ? -east : east };
}
