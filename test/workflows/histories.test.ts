// A failure here means that an upgraded worker could not finish a run that an older one began. Use `patched()`.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gunzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import { execa } from 'execa';
import * as workflows from '../../workflows/index.js';
import { HISTORIES } from '../support/histories.js';

const folder = fileURLToPath(HISTORIES);
const files = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith('.json.gz'));

test('every recorded history replays on this build', async () => {
  const replay = fileURLToPath(new URL('../support/replay.mjs', import.meta.url));
  const { stdout } = await execa(process.execPath, [replay, folder, ...files]);
  expect(files.length).toBeGreaterThan(0);
  expect(JSON.parse(stdout.split('\n').at(-1))).toEqual(Object.fromEntries(files.map((name) => [name, 'replayed'])));
});

test('every workflow has a recorded history', () => {
  const types = files.map((name) => {
    const { events } = JSON.parse(gunzipSync(readFileSync(join(folder, name))));
    return events[0].workflowExecutionStartedEventAttributes.workflowType.name;
  });
  expect(new Set(types)).toEqual(new Set(Object.keys(workflows)));
});
