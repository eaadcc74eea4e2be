// What doctor and status say of the SQL side.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { eventRows, openSqlLake } from '../support/analysts.js';

let lake;

beforeAll(async () => {
  lake = await openSqlLake();
  await lake.events('events');
});
afterAll(() => lake.close());

test('status counts a committed insert that is not yet published, and lists the sweep', async () => {
  const hold = await lake.hold('before.publishInsert');
  await lake.psql(`INSERT INTO lake.events ${eventRows(1, 100)}`);
  await hold.reached();
  const { publications, schedules } = await lake.status();
  expect(publications).toMatchObject([{ database: 'postgres', pending: 1, failed: 0 }]);
  expect(schedules.map(({ name }) => name)).toContain('iceberg-outbox/postgres');
  await hold.release();
  await lake.expectSettled('events');
  expect((await lake.status()).publications).toEqual([]);
});

test('doctor checks the catalog, its storage and the gateway', async () => {
  async function faults() {
    const findings = JSON.parse((await lake.ggflow('doctor', '--json')).stdout);
    return findings
      .filter(({ check }) => /catalog|storage|gateway/.test(check))
      .map((finding) => finding.faults.join());
  }
  expect(await faults()).toEqual(['', '', '']);
  await lake.gateway.kill();
  expect(await faults()).toEqual([expect.stringContaining(`Nothing answers at ${lake.gateway.address}`), '', '']);
});
