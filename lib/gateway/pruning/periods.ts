// Years, months, days and hours, numbered as Iceberg's partition transforms number them.
import { daysOf } from '../../iceberg/format/calendar.js';
import { transformer } from '../../iceberg/format/transforms.js';
import { ticksPerSecond, type PrimitiveType } from '../../iceberg/format/types.js';
import { stepValue } from '../../iceberg/format/value-text.js';

/** Coarsest first. */
export const TIME_UNITS = ['year', 'month', 'day', 'hour'] as const;
export type TimeUnit = (typeof TIME_UNITS)[number];

export const isTimeUnit = (name: string): name is TimeUnit => TIME_UNITS.includes(name as TimeUnit);

export const isTime = (type: PrimitiveType): boolean => type === 'date' || ticksPerSecond(type) !== undefined;

export const periodOf = (type: PrimitiveType, unit: TimeUnit, steps: bigint): number =>
  transformer(unit, type)(stepValue(type, steps)) as number;

/** A period's first value, in the type's own steps. */
export function periodStart(type: PrimitiveType, unit: TimeUnit, period: number): bigint {
  const perHour = (ticksPerSecond(type) ?? 0n) * 3600n;
  if (unit === 'hour') return BigInt(period) * perHour;
  const months = unit === 'year' ? 12 * period : period;
  const years = Math.floor(months / 12);
  const days = unit === 'day' ? period : daysOf(1970 + years, months - 12 * years + 1, 1)!;
  return BigInt(days) * (type === 'date' ? 1n : 24n * perHour);
}
