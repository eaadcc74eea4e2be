// What every store must do. `place` gives its properties, and a location under which to work.
import { randomBytes, randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { BrokenFile, MissingFile } from '../../../lib/iceberg/format/errors.js';
import { openStorage } from '../../../lib/iceberg/storage/open.js';
import { removeFolder, temporaryFolder } from './services.js';

export function storageConformance(place) {
  const open = () => ({ storage: openStorage(place().properties), root: `${place().root}/${randomUUID()}` });
  const listed = async (storage, prefix) => {
    const files = [];
    for await (const { location, size } of storage.list(prefix)) files.push([location, size]);
    return files.sort();
  };

  test('reads a file whole or in part, and names one that is missing or short', async () => {
    const { storage, root } = open();
    await storage.write(`${root}/a`, Buffer.from('old'));
    await storage.write(`${root}/a`, Buffer.from('0123456789'));
    expect(String(await storage.read(`${root}/a`))).toBe('0123456789');
    expect(String(await storage.read(`${root}/a`, { offset: 7, length: 3 }))).toBe('789');
    expect([await storage.size(`${root}/a`), await storage.size(`${root}/b`)]).toEqual([10, undefined]);
    await expect(storage.read(`${root}/b`)).rejects.toThrow(new MissingFile(`${root}/b`));
    for (const offset of [8, 20])
      await expect(storage.read(`${root}/a`, { offset, length: 3 })).rejects.toThrow(BrokenFile);
  });

  test('never decodes a name', async () => {
    const { storage, root } = open();
    const names = ['da%23a=x+y/f', 'da#a=x y/f', 'é?[1]*', 'a;b&c=%2F%'].map((name) => `${root}/${name}`);
    for (const name of names) await storage.write(name, Buffer.from(name));
    for (const name of names) expect(String(await storage.read(name))).toBe(name);
    expect((await listed(storage, `${root}/`)).map(([name]) => name)).toEqual(names.toSorted());
  });

  test('lists by prefix, and removes', async () => {
    const { storage, root } = open();
    for (const name of ['v1', 'v2/deep', 'w']) await storage.write(`${root}/${name}`, Buffer.from('ab'));
    expect(await listed(storage, `${root}/v`)).toEqual([
      [`${root}/v1`, 2],
      [`${root}/v2/deep`, 2],
    ]);
    await storage.remove([`${root}/v1`, `${root}/v2/deep`, `${root}/never`]);
    expect(await listed(storage, `${root}/`)).toEqual([[`${root}/w`, 2]]);
    expect(await listed(storage, `${root}/none/`)).toEqual([]);
  });

  test('lists the folders of a folder, and no files or deeper folders', async () => {
    const { storage, root } = open();
    const names = ['a', 'b=x y', 'é%2F', ...range(7).map((at) => `m${at}`)];
    for (const name of ['file', ...names.map((each) => `${each}/deep/file`)])
      await storage.write(`${root}/${name}`, Buffer.from('ab'));
    expect((await storage.listFolders(`${root}/`)).toSorted()).toEqual(names.toSorted());
    expect(await storage.listFolders(`${root}/b=x y/`)).toEqual(['deep']);
    expect(await storage.listFolders(`${root}/none/`)).toEqual([]);
  });

  test('lists a folder of several pages from the middle', async () => {
    const { storage, root } = open();
    const names = ['a', 'u', 'v', 'w'].flatMap((letter) => ['', ...range(7)].map((end) => `${root}/${letter}${end}`));
    await Promise.all(names.map((name) => storage.write(name, Buffer.alloc(0))));
    expect((await listed(storage, `${root}/v`)).map(([name]) => name)).toEqual(names.slice(16, 24));
    expect(await listed(storage, `${root}/v3`)).toEqual([[`${root}/v3`, 0]]);
    expect(await listed(storage, `${root}/`)).toHaveLength(names.length);
  });

  test('has one winner when many create a file', async () => {
    const { storage, root } = open();
    for (const round of range(5)) {
      const won = await Promise.all(
        range(8).map((writer) => storage.createIfAbsent(`${root}/${round}`, Buffer.of(writer))),
      );
      expect(won.filter(Boolean)).toHaveLength(1);
      expect([...(await storage.read(`${root}/${round}`))]).toEqual([won.indexOf(true)]);
    }
  });

  test('uploads a file of several parts', async () => {
    const { storage, root } = open();
    const folder = await temporaryFolder();
    const [local, bytes] = [join(folder, 'large'), randomBytes(17 * 2 ** 20)];
    await writeFile(local, bytes);
    await storage.upload(`${root}/large`, local).finally(() => removeFolder(folder));
    expect((await storage.read(`${root}/large`)).equals(bytes)).toBe(true);
  });
}
