import { Refusal } from './errors.js';

/** Seconds in `h[:m[:s]]`, or undefined if the text is something else. */
export function durationSeconds(text: string): number | undefined {
  const [, hours, minutes = 0, seconds = 0] = /^(\d{1,5})(?::([0-5]?\d)(?::([0-5]?\d))?)?$/.exec(text.trim()) ?? [];
  return Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds) || undefined;
}

const UNIT_SECONDS: Readonly<Record<string, number>> = { s: 1, m: 60, min: 60, h: 3600, d: 86_400 };

/** The same, and also for a number with a unit, such as `90s` or `10m`. */
export function delaySeconds(text: string): number | undefined {
  const [, count, unit] = /^(\d{1,6}) ?(s|m|min|h|d)$/.exec(text.trim()) ?? [];
  return unit ? Number(count) * UNIT_SECONDS[unit]! || undefined : durationSeconds(text);
}

export const formatDuration = (seconds: number): string => {
  const whole = Math.max(0, Math.round(seconds));
  const two = (value: number): string => String(Math.floor(value) % 60).padStart(2, '0');
  return `${Math.floor(whole / 3600)}:${two(whole / 60)}:${two(whole)}`;
};

const MOMENT = /^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d)?$/;

/** Whether a moment means the same on every machine. Workflow code may read only such ones. */
export const hasZone = (text: string): boolean => MOMENT.exec(text.trim())?.[3] !== undefined;

/** Epoch milliseconds of `YYYY-MM-DD hh:mm:ss`, in local time unless it names its zone. */
export function parseEnd(text: string, now: number): number {
  const [, date, time, zone = ''] = MOMENT.exec(text.trim()) ?? [];
  const moment = Date.parse(`${date}T${time}${zone}`);
  // Date.parse takes 30 February for a day in March.
  if (Number.isNaN(moment) || new Date(`${date}T00:00Z`).toISOString().slice(0, 10) !== date) {
    throw new Refusal(`--end is ${JSON.stringify(text)}. Give a time as 'YYYY-MM-DD hh:mm:ss'.`);
  }
  if (moment <= now) throw new Refusal(`--end ${text} is in the past. Give a later time.`);
  return moment;
}
