export type Level = 'DEBUG' | 'INFO' | 'WARNING' | 'ERROR';

/** Where a step tells the operator what it is doing. */
export type Log = (level: Level, message: string) => void;

/** The end of a program's output: short enough for an error message, and so for Temporal's history. */
export function tailOf(text: string, lines = 12, characters = 2000): string {
  return text
    .trimEnd()
    .split(/\r\n?|\n/)
    .slice(-lines)
    .join('\n')
    .slice(-characters);
}
