// Which metadata file is read when only a folder says.
import { randomUUID } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { BrokenFile } from '../../../../lib/iceberg/format/errors.js';
import { serializeMetadata } from '../../../../lib/iceberg/format/metadata-json.js';
import { applyUpdates, newTableMetadata } from '../../../../lib/iceberg/format/updates.js';
import { openTablePath } from '../../../../lib/iceberg/scan/table-path.js';
import { openStorage } from '../../../../lib/iceberg/storage/open.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

const storage = openStorage();
let warehouse;
beforeAll(async () => (warehouse = await temporaryFolder()));
afterAll(() => removeFolder(warehouse));

function newFolder() {
  const name = { namespace: ['ns'], name: randomUUID() };
  const root = `${warehouse}/ns.db/${name.name}`;
  const pathOf = (stem) => `${root}/metadata/${stem}.metadata.json`;
  let clock = 0;
  return {
    name,
    pathOf,
    catalog: hadoopCatalog('test', warehouse, {}),
    hint: (text) => writeFile(`${root}/metadata/version-hint.text`, text),
    /** Writes versions in turn, of a new table or on top of what an earlier call returned. */
    async write(stems, base) {
      for (const stem of stems) {
        const next = base ? applyUpdates(base.metadata, [], base.path) : newTableMetadata(definitionOf('id int'), root);
        base = { path: pathOf(stem), metadata: { ...next, 'last-updated-ms': ++clock } };
        await storage.write(base.path, serializeMetadata(base.metadata));
      }
      return base;
    },
    async read(from = storage) {
      const warnings = [];
      const table = await openTablePath(from, root, { warn: (warning) => warnings.push(warning) });
      return { stem: basename(table.metadataLocation, '.metadata.json'), warnings };
    },
  };
}

describe('in Hadoop layout', () => {
  test('a missing newest version is an error to readers, committers and creators', async () => {
    const folder = newFolder();
    await folder.write(['v1', 'v2']);
    await folder.hint('3\n');
    const missing = /v3\.metadata\.json is missing, though version-hint/;
    await expect(folder.read()).rejects.toThrow(missing);
    await expect(folder.catalog.loadTable(folder.name)).rejects.toThrow(BrokenFile);
    await expect(folder.catalog.commit(folder.name, [], [])).rejects.toThrow(missing);
    await Promise.all(['v1', 'v2'].map((stem) => rm(folder.pathOf(stem))));
    await expect(folder.catalog.createTable(folder.name, definitionOf('id int'))).rejects.toThrow(missing);
  });

  test.each(['1', '2', '', 'nonsense'])('the hint "%s" hides no commit, with old versions deleted', async (hint) => {
    const folder = newFolder();
    await folder.write(['v1', 'v2', 'v3']);
    await rm(folder.pathOf('v1'));
    await folder.hint(hint);
    expect(await folder.read()).toEqual({ stem: 'v3', warnings: [] });
  });

  test('the higher versions of a table that was written over are not taken for the new one', async () => {
    const folder = newFolder();
    await folder.write(['v1', 'v2', 'v3']);
    await folder.write(['v1', 'v2']);
    await folder.hint('2');
    await expect(folder.read()).rejects.toThrow('more than one table');
    await expect(folder.catalog.loadTable(folder.name)).rejects.toThrow('more than one table');
  });

  test('a table that another catalog has taken over is not read or committed to as it was', async () => {
    const folder = newFolder();
    await folder.write(['v1', 'v2', '00000-a']);
    await folder.hint('2');
    expect(await folder.read()).toEqual({ stem: '00000-a', warnings: [expect.stringContaining('newer than v2')] });
    await expect(folder.catalog.commit(folder.name, [], [])).rejects.toThrow('another catalog has taken');
  });

  test.each(['0f964c1c', '00123456', 'af964c1c'])(
    'a commit that Java has yet to rename, or never will, is passed over (%s)',
    async (start) => {
      const draft = `${start}-09d9-45b8-a954-e6ba4d235817`;
      const folder = newFolder();
      await folder.write(['v1', 'v2', draft]);
      await folder.hint('2');
      expect(await folder.read()).toEqual({ stem: 'v2', warnings: [] });
      await writeFile(folder.pathOf(draft), '{"format-');
      expect((await folder.catalog.commit(folder.name, [], [])).metadataLocation).toBe(folder.pathOf('v3'));

      const unborn = newFolder();
      await unborn.write([draft]);
      const created = await unborn.catalog.createTable(unborn.name, definitionOf('id int'));
      expect(created.metadataLocation).toBe(unborn.pathOf('v1'));
    },
  );

  test("a table that came from another catalog is not held back by that catalog's files", async () => {
    const folder = newFolder();
    await folder.write(['00000-a', '00001-b', '00002-c', 'v1']);
    await folder.hint('1');
    expect((await folder.catalog.commit(folder.name, [], [])).metadataLocation).toBe(folder.pathOf('v2'));
    expect(await folder.read()).toEqual({ stem: 'v2', warnings: [] });
    await rm(folder.pathOf('v2'));
    await expect(folder.read()).rejects.toThrow('v2.metadata.json is missing');
  });
});

describe("in a catalog service's folder", () => {
  test('a stale hint is passed over, with a warning', async () => {
    const folder = newFolder();
    await folder.write(['00000-a', '00001-b', '00002-c']);
    await folder.hint('00001-b');
    expect(await folder.read()).toEqual({ stem: '00002-c', warnings: [expect.stringContaining('hint is stale')] });
  });

  test.each(['00002-c', '00002-c.metadata.json', '2', '00001-lost'])('the hint %s finds a gap', async (hint) => {
    const folder = newFolder();
    await folder.write(['00000-a', '00001-b']);
    await folder.hint(hint);
    await expect(folder.read()).rejects.toThrow('is missing, though version-hint');
  });

  test('only a hint tells the winner of a race from the loser', async () => {
    const folder = newFolder();
    const base = await folder.write(['00000-a']);
    await folder.write(['00001-won'], base);
    await folder.write(['00001-lost'], base);
    await expect(folder.read()).rejects.toThrow('Only its catalog knows which');
    await folder.hint('00001-won');
    expect(await folder.read()).toEqual({ stem: '00001-won', warnings: [] });
  });

  test.each([
    ['fewer versions', ['00000-new', '00001-new']],
    ['more versions', ['00000-new', '00001-new', '00002-new', '00003-new', '00004-new']],
  ])('a table made again, with %s, is told from the old one', async (_name, stems) => {
    const folder = newFolder();
    await folder.write(['00002-old', '00003-old']);
    await folder.write(stems);
    const refusal = new RegExp(`more than one table.* ${stems.at(-1)}.metadata.json or 00003-old`);
    await expect(folder.read()).rejects.toThrow(refusal);
    await folder.hint('00003-old');
    await expect(folder.read()).rejects.toThrow(refusal);
    await folder.hint(stems.at(-1));
    expect(await folder.read()).toEqual({ stem: stems.at(-1), warnings: [] });
  });

  test('a table that was set back to an earlier file is not read at its highest number', async () => {
    const folder = newFolder();
    const base = await folder.write(['00000-a']);
    await folder.write(['00001-b', '00002-c'], base);
    await folder.write(['00001-again'], base);
    await expect(folder.read()).rejects.toThrow('00002-c.metadata.json or 00001-again');
  });

  test('of a long history, with a half-written file in it, few files are read', async () => {
    const folder = newFolder();
    await folder.write(range(150).map((at) => `${String(at).padStart(5, '0')}-a`));
    await writeFile(folder.pathOf('00007-half'), '{"format-');
    const reads = [];
    const counting = { ...storage, read: (location) => (reads.push(location), storage.read(location)) };
    expect((await folder.read(counting)).stem).toBe('00149-a');
    expect(reads.length).toBeLessThan(6);
  });
});
