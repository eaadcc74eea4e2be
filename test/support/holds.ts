import { existsSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { eventually, openRig } from './rig.js';

/** The environment of a worker that obeys the holds in `folder`. */
export const holdsEnv = (folder) => ({
  TEST_HOLDS: folder,
  NODE_OPTIONS: `--import ${new URL('./hold-hook.mjs', import.meta.url)}`,
});

/** Stops the worker at a step such as `before.commitExport`, until it is released. */
export async function holdAt(folder, step) {
  const file = join(folder, step);
  await rm(`${file}.reached`, { force: true });
  await writeFile(file, '');
  return {
    reached: () => eventually(`a worker is at ${step}`, () => existsSync(`${file}.reached`)),
    release: () => rm(file),
    /** Does `work`, which passes this step freely, and only then releases the worker that waits there. */
    async overtake(work) {
      await writeFile(`${file}.open`, '');
      await work().finally(() => rm(file).then(() => rm(`${file}.open`)));
    },
  };
}

/** A rig with `hold`, for tests that must act at an exact moment of a run. */
export async function openRigWithHolds(layout) {
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-holds-'));
  const rig = await openRig(layout, holdsEnv(folder));
  return {
    ...rig,
    hold: (step) => holdAt(folder, step),
    close: () => rig.close().finally(() => rm(folder, { recursive: true })),
  };
}
