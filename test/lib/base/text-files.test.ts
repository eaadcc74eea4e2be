import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { readInputFile } from '../../../lib/base/text-files.js';

const folder = await mkdtemp(join(tmpdir(), 'ggflow-text-'));
afterAll(() => rm(folder, { recursive: true }));

async function textOf(bytes) {
  await writeFile(join(folder, 'file'), bytes);
  return readInputFile(join(folder, 'file'));
}

test.each([
  ['UTF-8', Buffer.from('sdwé')],
  ['UTF-8 with a mark', Buffer.from('\ufeffsdwé')],
  ['UTF-16LE', Buffer.from('\ufeffsdwé', 'utf16le')],
  ['UTF-16BE', Buffer.from('\ufeffsdwé', 'utf16le').swap16()],
])('%s is decoded', async (_name, bytes) => {
  expect(await textOf(bytes)).toBe('sdwé');
});

test.each([
  ['little', Buffer.from('sdw1\r\nsdw2\r\n', 'utf16le')],
  ['big', Buffer.from('sdw1\r\nsdw2\r\n', 'utf16le').swap16()],
])('%s-endian UTF-16 without a mark is refused, and not misread', async (_name, bytes) => {
  await expect(textOf(bytes)).rejects.toThrow('Save it as UTF-8');
});
