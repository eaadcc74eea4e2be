import { mkdir, readdir, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from '@jest/globals';
import { execa } from 'execa';
import { removeFolder, temporaryFolder } from '../../support/iceberg/services.js';

test('a process removes its own scratch folder when it exits, and those that dead ones left long ago', async () => {
  const folder = await temporaryFolder();
  const NO_PROCESS = 2 ** 22 + 1;
  const [stale, fresh, live, foreign] = [
    `ggflow-${NO_PROCESS}-aaaaaa`,
    `ggflow-${NO_PROCESS}-bbbbbb`,
    `ggflow-${process.pid}-cccccc`,
    'other',
  ];
  for (const name of [stale, fresh, live, foreign]) await mkdir(join(folder, name));
  for (const name of [stale, live, foreign]) await utimes(join(folder, name), 0, 0);
  const module = fileURLToPath(new URL('../../../dist/lib/iceberg/duckdb/duckdb.js', import.meta.url));
  const script = 'import(process.argv[1]).then(({ openDuck }) => openDuck()).then(() => process.exit())';
  await execa(process.execPath, ['-e', script, module], { env: { TMPDIR: folder } });
  expect((await readdir(folder).finally(() => removeFolder(folder))).sort()).toEqual([fresh, live, foreign].sort());
});
