// A site with no Kerberos. `make test-interop` has the one with it.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { removeFolder, temporaryFolder } from '../../support/iceberg/services.js';

const PROGRAM = `
  const { openCatalog } = await import('${new URL('../../../dist/lib/iceberg/catalog/open.js', import.meta.url)}');
  const catalog = await openCatalog({ catalog: process.argv[1] });
  await catalog.listNamespaces().then(() => console.log('listed'), (error) => console.log(String(error)));`;
let folder;

beforeAll(async () => {
  folder = await temporaryFolder();
  // It comes before the machine's own, and cannot be loaded.
  await writeFile(join(folder, 'libgssapi_krb5.so.2'), '');
  const secured = { uri: 'thrift://127.0.0.1:1', 'hive.kerberos-authentication': 'true' };
  await writeFile(join(folder, 'config.yaml'), JSON.stringify({ catalog: { plain: { uri: folder }, secured } }));
});
afterAll(() => removeFolder(folder));

async function listing(catalog) {
  const env = { LD_LIBRARY_PATH: folder, GGFLOW_CONFIG: join(folder, 'config.yaml') };
  return (await execa(process.execPath, ['--input-type=module', '-e', PROGRAM, catalog], { env })).stdout;
}

test("without Kerberos's library, only a catalog that asks for it is refused, with what to install", async () => {
  expect(await listing('plain')).toBe('listed');
  expect(await listing('secured')).toMatch(/^Refusal: Kerberos cannot be used on this machine: .*libgssapi-krb5-2/);
});
