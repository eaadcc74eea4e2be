// A lake whose worker is struck at the moments that a test sets. tripwire.mjs does the striking.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { removeFolder, temporaryFolder } from '../support/iceberg/services.js';
import { openLake } from '../support/lake/lake.js';
import { testIf } from '../support/server.js';

export const IS_THOROUGH = process.env.ICEBERG_CHAOS === 'all';
export const thorough = testIf(IS_THOROUGH, 'a long test, which needs ICEBERG_CHAOS=all');

/** `steps` has, for each activity, how many milliseconds into it a kill finds it at work. */
export const killsOf = (steps, moment) =>
  Object.entries(steps).map(([activity, delayMs]) => ({ activity, moment, delayMs, signal: 'SIGKILL' }));

export async function openWiredLake() {
  const folder = await temporaryFolder();
  const file = join(folder, 'wires.json');
  const setWires = (wires) => writeFile(file, JSON.stringify(wires));
  const wires = async () => JSON.parse(await readFile(file, 'utf8'));
  await setWires([]);
  const env = { CHAOS_TRIPWIRES: file, NODE_OPTIONS: `--import ${new URL('./tripwire.mjs', import.meta.url)}` };
  const lake = await openLake(undefined, { env });
  return {
    ...lake,
    setWires,
    tripped: async () => (await wires()).filter((wire) => wire.tripped).length,
    untripped: async () => (await wires()).filter((wire) => !wire.tripped),
    close: () => lake.close().finally(() => removeFolder(folder)),
  };
}
