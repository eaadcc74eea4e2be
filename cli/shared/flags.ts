// What the definitions of commands share. They are loaded for every command, so they import next to nothing.
import { InvalidArgumentError } from 'commander';

/** An action whose code is loaded only if its command is the one that runs. */
export function onDemand<Args extends unknown[]>(load: () => Promise<(...args: Args) => Promise<void>>) {
  return async (...args: Args): Promise<void> => {
    const action = await load();
    await action(...args);
  };
}

/** For a flag that may be repeated. */
export const collect = (text: string, earlier: readonly string[] = []): string[] => [...earlier, text];

export const example = (...lines: string[]): string => `\nExample:\n${lines.map((line) => `  ${line}`).join('\n')}`;

export function parseNumber(text: string): number {
  if (!/^\d+(\.\d+)?$/.test(text.trim())) throw new InvalidArgumentError('Give a number.');
  return Number(text);
}

export const wholeNumber =
  (least: number, most: number) =>
  (text: string): number => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };

/** For a flag that may be repeated, or hold a list. */
export const commaSeparated = (text: string, before: readonly string[] = []): string[] => [
  ...before,
  ...text.split(',').map((item) => item.trim()),
];

/** PXF's own port, which a foreign server assumes. */
export const DEFAULT_GATEWAY = '127.0.0.1:5888';

export const DEFAULT_SCHEDULE = 'rebalance-windows';
