import { once } from 'node:events';
import { stringifyJson } from '../../lib/iceberg/format/json.js';

/** Waits for a slow reader, so that nothing piles up in memory. */
export async function emit(output: string | Buffer): Promise<void> {
  if (!process.stdout.write(output)) await once(process.stdout, 'drain');
}

export const emitJson = (value: unknown): Promise<void> => emit(`${stringifyJson(value, 2)}\n`);

/** A longer cell is shown whole, but does not widen its column. */
const WIDEST = 60;

/** A table's data must not be able to steer the terminal. */
const printable = (cell: string): string =>
  cell.replace(/\p{Cc}/gu, (control) => {
    const escaped = JSON.stringify(control).slice(1, -1);
    return escaped === control ? `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}` : escaped;
  });

export const emitLines = (lines: readonly string[]): Promise<void> =>
  emit(lines.map((line) => `${printable(line)}\n`).join(''));

/** Prints rows a batch at a time under one header. Columns only ever widen. */
export function gridPrinter(header: readonly string[], isNumeric: (column: number) => boolean = () => false) {
  let widths: number[] | undefined;
  const line = (cells: readonly string[]): string =>
    `${cells.map((cell, at) => (isNumeric(at) ? cell.padStart(widths![at]!) : cell.padEnd(at < cells.length - 1 ? widths![at]! : 0))).join(' | ')}\n`;
  return (batch: readonly (readonly string[])[]): Promise<void> => {
    const isFirst = !widths;
    const names = header.map(printable);
    const rows = batch.map((row) => row.map(printable));
    widths = names.map((name, at) =>
      rows.reduce((most, row) => Math.max(most, Math.min(WIDEST, row[at]!.length)), widths?.[at] ?? name.length),
    );
    const top = isFirst ? `${line(names)}${widths.map((width) => '-'.repeat(width)).join('-+-')}\n` : '';
    return emit(top + rows.map(line).join(''));
  };
}

export const warn = (message: string): void => console.error(`WARNING: ${message}`);
