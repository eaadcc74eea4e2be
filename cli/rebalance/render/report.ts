// The closing record of a run, in Markdown.
import prettyBytes from 'pretty-bytes';
import { counted } from '../../../lib/base/phrases.js';
import { formatDuration } from '../../../lib/base/time.js';
import type { Report } from '../../../lib/ledger/report.js';
import type { TableRecord } from '../../../lib/ledger/run-record.js';

/** Names and causes must not be read as markup, or end their line. */
const plain = (text: string): string => text.replace(/\p{Cc}/gu, ' ').replace(/[\\`*_[\]<>|#&~@]/g, '\\$&');

const timeOf = (moment: Date): string => `${moment.toISOString().slice(0, 19).replace('T', ' ')} UTC`;
const bytesOf = (bytes?: number): string => (bytes ? prettyBytes(bytes) : '');
const durationOf = (seconds?: number): string => (seconds === undefined ? '' : formatDuration(seconds));
const numberOf = (count: number): string => count.toLocaleString('en-US');

const list = (lines: readonly string[]): string => lines.map((line) => `- ${plain(line)}`).join('\n');

function table(head: readonly string[], rows: readonly (readonly string[])[]): string {
  const lines = [head, head.map(() => '---'), ...rows.map((row) => row.map(plain))];
  return rows.length > 0 ? lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n') : '';
}

const section = (title: string, body: string, otherwise = 'None.'): string => `## ${title}\n\n${body || otherwise}`;

function outline({ state, undoes, startedAt, endedAt, seconds, target, before, after }: Report): string {
  return list([
    `State: ${state}`,
    undoes
      ? `Rolls back: ${undoes}`
      : `Request: ${Object.keys(target).length > 0 ? JSON.stringify(target) : 'even out the hosts'}`,
    `Started: ${timeOf(startedAt)}`,
    ...(endedAt ? [`Ended: ${timeOf(endedAt)}, after ${formatDuration(seconds!)}`] : []),
    `Before: ${counted(before.segments, 'segment')} on ${before.hosts.join(', ')}`,
    `${endedAt ? 'After' : 'So far'}: ${counted(after.segments, 'segment')} on ${after.hosts.join(', ')}`,
  ]);
}

const phaseTable = ({ phases }: Report): string =>
  table(
    [
      'Step',
      'Done',
      'Began',
      'Time planned',
      'Time taken',
      'Bytes planned',
      'Bytes copied',
      'WAL planned',
      'WAL written',
    ],
    phases.map(({ step, description, isDone, startedAt, planned, seconds, bytesCopied, walBytes }) => [
      `${step}. ${description}`,
      isDone ? 'yes' : 'no',
      startedAt ? timeOf(startedAt) : '',
      ...[planned?.seconds, seconds].map(durationOf),
      ...[planned?.bytesWritten, bytesCopied, planned?.walBytes, walBytes].map(bytesOf),
    ]),
  );

function verification({ done, verified, rowsVerified, mismatches }: TableRecord): string {
  if (verified === 0 && mismatches.length === 0) return '';
  return list([
    `${numberOf(verified)} of ${counted(done, 'table')} had the same row count and checksum before and after each move: ${numberOf(rowsVerified)} rows were compared.`,
    ...(verified < done ? ['The others had no rows to move, or moved while --verify was off.'] : []),
    ...mismatches.map(
      ({ table: name, times }) => `${name} failed verification ${counted(times, 'time')}. Each such move was undone.`,
    ),
  ]);
}

function tableSections(tables: TableRecord): string[] {
  const { done, left, bytes, rowsMoved, longestLocks } = tables;
  const moved = rowsMoved > 0 ? ` ${numberOf(rowsMoved)} rows changed segments by the online method.` : '';
  return [
    section(
      'Tables',
      `${numberOf(done)} of ${counted(done + left, 'table')} were redistributed, with ${prettyBytes(bytes)}.${moved}`,
    ),
    section(
      'Longest locks',
      table(
        ['Table', 'Seconds'],
        longestLocks.map((lock) => [lock.table, lock.seconds.toFixed(2)]),
      ),
    ),
    section('Verification', verification(tables), 'No table was verified. That takes --verify.'),
  ];
}

export function renderReport(report: Report): string {
  const { planId, tables, unmirrored, endedSessions, decisions, leftToDo } = report;
  return [
    `# Rebalance ${plain(planId)}`,
    outline(report),
    section('Planned and done', phaseTable(report)),
    ...(tables ? tableSections(tables) : []),
    section(
      'Time without a mirror',
      table(
        ['Content', 'Seconds'],
        unmirrored.map(({ content, seconds }) => [String(content), seconds.toFixed(1)]),
      ),
    ),
    section('Sessions that were ended', list(endedSessions.map(({ at, what }) => `${timeOf(at)}: ${what}`))),
    section('Who decided what', list(decisions.map(({ at, what, who }) => `${timeOf(at)}: ${what}, by ${who}.`))),
    section('Left to do', list(leftToDo), 'Nothing.'),
  ].join('\n\n');
}
