import { Refusal } from '../../base/errors.js';

/** Decodes a file saved as UTF-8 or UTF-16, with or without a byte order mark. */
export function decodeText(bytes: Uint8Array): string {
  const [first, second] = bytes;
  // Without a mark, UTF-16 shows in the zero half of its first character.
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return new TextDecoder('utf-16le').decode(bytes);
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) return new TextDecoder('utf-16be').decode(bytes);
  return new TextDecoder().decode(bytes);
}

/** A spreadsheet's error values, such as #N/A and #REF!, are broken cells and not comments. */
const COMMENT = /(^\s*"?|\s)#(?!N\/A|[A-Z][A-Z/0]+[!?]).*/;

export interface Line {
  /** Counted from 1. */
  readonly number: number;
  readonly text: string;
}

/** The lines that say something, without comments and outer spaces. */
export const linesOf = (text: string): Line[] =>
  text
    .replace(/[\u200b\ufeff]/g, '')
    .split(/\r\n|\r|\n/)
    .map((line, index) => ({ number: index + 1, text: line.replace(COMMENT, '').trim() }))
    .filter((line) => line.text !== '');

export const refusalAt = (source: string, line: Line, message: string): Refusal =>
  new Refusal(`${source}, line ${line.number}: ${message}`);
