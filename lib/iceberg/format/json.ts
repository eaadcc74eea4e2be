import { LosslessNumber, isInteger, isSafeNumber, parse, stringify } from 'lossless-json';

function exactNumber(text: string): number | bigint | LosslessNumber {
  if (isInteger(text)) return Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text);
  return isSafeNumber(text) ? Number(text) : new LosslessNumber(text);
}

/** Like `JSON.parse`, but an integer past 2^53 is a bigint, and no digit is lost on the way back. */
export const parseJson = (text: string): unknown => parse(text, null, exactNumber);

/** Writes a bigint as a bare number. */
export const stringifyJson = (value: unknown, indent?: number): string => stringify(value, null, indent)!;
