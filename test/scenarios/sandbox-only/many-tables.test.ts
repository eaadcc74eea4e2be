import { expect, test } from '@jest/globals';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { recordHistory } from '../../support/histories.js';
import { grouped, openRig } from '../../support/rig.js';

const TABLES = 100_000;

test("a shrink of 100,000 tables stays far within Temporal's limits", async () => {
  const rig = await openRig(grouped(1), {
    GENERATED_TABLES: String(TABLES),
    NODE_OPTIONS: `--import=${new URL('./generated-tables.mjs', import.meta.url).href}`,
  });
  try {
    await rig.createTable('orders', 3000);
    const checksum = await rig.checksum('orders');
    expect(await rig.complete('-x', '2', '--skip-rebalance', '--no-progress')).toMatchObject({ outcome: 'done' });
    await recordHistory(rig, 'shrink-continued');
    expect((await rig.status()).tables).toMatchObject({ tablesDone: TABLES + 1, tablesLeft: 0 });
    expect([segmentCount(await rig.topology()), await rig.checksum('orders')]).toEqual([2, checksum]);

    const runs = JSON.parse((await rig.temporal('workflow', 'list')).stdout);
    expect(runs.map(({ status }) => status)).toContain('WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW');
    for (const { execution } of runs) {
      const { stdout } = await rig.temporal('workflow', 'describe', '-w', 'rebalance', '-r', execution.runId);
      const { historyLength, historySizeBytes } = JSON.parse(stdout).workflowExecutionInfo;
      // The server ends a workflow at 51,200 events or 50 MB.
      expect(Number(historyLength)).toBeLessThan(2000);
      expect(Number(historySizeBytes)).toBeLessThan(1e6);
    }
  } finally {
    await rig.close();
  }
});
