// Times the table step of a whole shrink by one segment, and of the expand back. Needs a disposable cluster.
import { range } from '../lib/base/collections.js';
import { readTopology } from '../lib/greengage/cluster/catalog.js';
import { connectReader } from '../lib/greengage/cluster/cluster.js';
import { queryValue, withSession } from '../lib/postgres/session.js';
import { segmentCount } from '../lib/topology/model/topology.js';
import { ggflow, onTestbed } from './testbed.js';

const TABLES = 1000;
const LEAST_TABLES_A_SECOND = 15;
const SECONDS_OF_STEP = `SELECT seconds FROM ggrebalance.step JOIN ggrebalance.ggflow_lease USING (plan_id) WHERE id = 'tables'`;

if (!process.env.GPHOME) console.log('Small tables: skipped, since it needs a real cluster and GPHOME is not set.');
else {
  await onTestbed('Small tables', async ({ session }) => {
    for (const number of range(TABLES)) {
      await session.execute(
        `CREATE TABLE bench.small_${number} AS SELECT id, md5(id::text) FROM generate_series(1, 100) id DISTRIBUTED BY (id)`,
      );
    }
    const all = segmentCount(await readTopology(session));
    let passed = true;
    for (const segments of [all - 1, all]) {
      await ggflow('rebalance', '-x', String(segments), '--skip-rebalance', '--no-progress');
      const rate =
        TABLES / (await withSession(connectReader(), (ledger) => queryValue<number>(ledger, SECONDS_OF_STEP)));
      console.log(
        `${TABLES} small tables to ${segments} segments: ${rate.toFixed(1)} a second (at least ${LEAST_TABLES_A_SECOND} required)`,
      );
      passed &&= rate >= LEAST_TABLES_A_SECOND;
    }
    return passed;
  });
}
