// A failure here means that an upgraded worker could not finish a run that an older one began. Use `patched()`.
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from '@jest/globals';
import { execa } from 'execa';
import { HISTORIES } from '../support/histories.js';

test('every recorded history replays on this build', async () => {
  const folder = fileURLToPath(HISTORIES);
  const files = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith('.json.gz'));
  const replay = fileURLToPath(new URL('../support/replay.mjs', import.meta.url));
  const { stdout } = await execa(process.execPath, [replay, folder, ...files]);
  expect(files.length).toBeGreaterThan(0);
  expect(JSON.parse(stdout.split('\n').at(-1))).toEqual(Object.fromEntries(files.map((name) => [name, 'replayed'])));
});
