import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { Refusal, messageOf } from './errors.js';

const MAX_BYTES = 16 * 2 ** 20;

/** The text of a file that an operator named. It may be a pipe. It is UTF-8, unless a byte order mark says UTF-16. */
export async function readInputFile(file: string): Promise<string> {
  const bytes = await buffer(createReadStream(file, { end: MAX_BYTES })).catch((error: unknown) => {
    throw new Refusal(`Cannot read ${file}: ${messageOf(error)}. Check the path.`);
  });
  if (bytes.length > MAX_BYTES)
    throw new Refusal(`${file} is over 16 MiB, more than any cluster needs. Check the path.`);
  const text = legacyHookDecode(bytes);
  if (text.includes('\0')) throw new Refusal(`${file} has NUL characters, and is not text. Save it as UTF-8.`);
  return text;
}
