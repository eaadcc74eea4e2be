import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { appendOf, definitionOf } from '../../support/iceberg/tables.js';
import { openLake } from '../../support/lake/lake.js';

let lake;
beforeAll(async () => (lake = await openLake()));
afterAll(() => lake.close());

test('a namespace of more tables than one history holds is maintained whole, and counted once', async () => {
  const count = 130;
  for (const at of range(count)) {
    const name = { namespace: ['many', `level${at % 2}`], name: `t${at}` };
    let table = await lake.catalog.createTable(name, definitionOf('id int'));
    for (let commits = 0; commits < 2; commits++)
      table = await lake.catalog.commit(name, ...(await appendOf(table, [])));
  }
  const result = JSON.parse(await lake.succeed('iceberg', 'maintain', 'many', '--older-than', '0s', '--json'));
  expect(result).toMatchObject({ tablesDone: count, expiredSnapshots: count });
  expect(result.tables).toHaveLength(count);
  const statuses = [];
  for await (const { type, status } of lake.client.workflow.list())
    if (type === 'icebergMaintain') statuses.push(status.name);
  expect(statuses).toContain('CONTINUED_AS_NEW');
});
