// Old releases of Hadoop, among them one that decodes a WebHDFS path twice.
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { openStorage } from '../../lib/iceberg/storage/open.js';
import { removeFolder, temporaryFolder } from '../support/iceberg/services.js';
import { storageConformance } from '../support/iceberg/storage-suite.js';
import { startJava } from './java.js';

/** Each is what another would become if it were decoded twice. */
const NAMES = ['a+b', 'a b', 'a%2Bb', 'a%41', 'aA', '100%'];

describe.each((process.env.OLD_HDFS ?? '2.7.7 3.1.2').split(' '))('Hadoop %s', (release) => {
  let folder, hdfs;
  const properties = () => ({ 'hdfs.url': hdfs.nameNode });
  beforeAll(async () => {
    folder = await temporaryFolder();
    hdfs = await startJava(`hdfs-${release}`, 'old-hdfs/OldHdfs', folder, ...NAMES);
  });
  afterAll(async () => {
    await hdfs?.stop();
    await removeFolder(folder);
  });

  storageConformance(() => ({ root: 'hdfs://old/stored', properties: properties() }));

  test("each file that Hadoop's own client wrote is read under its own name", async () => {
    const storage = openStorage(properties());
    for (const name of NAMES) expect(String(await storage.read(`hdfs://old/native/${name}`))).toBe(name);
  });
});
