import { Refusal } from '../../base/errors.js';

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

export const refusalAt = (source: string, line: Pick<Line, 'number'>, message: string): Refusal =>
  new Refusal(`${source}, line ${line.number}: ${message}`);
