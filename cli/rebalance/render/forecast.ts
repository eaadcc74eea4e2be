// The parts of a plan that say what it will cost, and whom.
import prettyBytes from 'pretty-bytes';
import { counted, listOf } from '../../../lib/base/phrases.js';
import { formatDuration } from '../../../lib/base/time.js';
import type { Forecast } from '../../../lib/ledger/forecast.js';

const DISKS_SHOWN = 8;
const NAMES_SHOWN = 20;

/** The lines under one step. */
export function renderPhase(phase: Forecast['phases'][number]): string[] {
  const { seconds, basis, bytesRead, bytesWritten, bytesSent, walBytes, peakDisk, usersNotice } = phase;
  const bytes = Object.entries({ read: bytesRead, written: bytesWritten, sent: bytesSent, 'of WAL': walBytes });
  const disks = peakDisk
    .toSorted((a, b) => b.bytes / b.freeBytes - a.bytes / a.freeBytes)
    .map((disk) => `${disk.name} +${prettyBytes(disk.bytes)} of ${prettyBytes(disk.freeBytes)} free`);
  const facts = {
    Time: `${formatDuration(seconds)}, from ${basis}`,
    Bytes: bytesRead > 0 && bytes.map(([what, count]) => `${prettyBytes(count)} ${what}`).join(', '),
    'Peak disk': listOf(disks, DISKS_SHOWN),
    'Users notice': usersNotice,
  };
  return Object.entries(facts).flatMap(([label, text]) => (text ? `   ${`${label}:`.padEnd(14)}${text}` : []));
}

export function renderTables({ tableCount, largestTables, lockedTables }: Forecast): string[] {
  if (tableCount === 0) return [];
  return [
    `${counted(tableCount, 'table')} to redistribute. The largest:`,
    ...largestTables.map(({ name, bytes }) => `${prettyBytes(bytes).padStart(10)}  ${name}`),
    ...(lockedTables.length > 0 ? [`Locked against readers too: ${listOf(lockedTables, NAMES_SHOWN)}`] : []),
  ];
}

export function renderSessions({ sessionsInTheWay }: Forecast): string[] {
  const rest = sessionsInTheWay.length - NAMES_SHOWN;
  return [
    ...sessionsInTheWay.slice(0, NAMES_SHOWN).map(({ description, effect }) => `${description}: ${effect}`),
    ...(rest > 0 ? [`and ${rest} more`] : []),
  ];
}
