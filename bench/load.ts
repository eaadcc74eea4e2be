// A load beside PyIceberg feeding COPY, and beside COPY from a file. The arguments are the numbers of rows.
import { join } from 'node:path';
import { parseTableName } from '../lib/iceberg/catalog/catalog.js';
import { withCatalog } from '../lib/iceberg/catalog/open.js';
import { escapeLiteral } from '../lib/postgres/session.js';
import { judge, race, rowCounts, type Measurement } from './meter.js';
import { createTarget, runFloor, runGgflow, runPython } from './runners.js';
import { createSource, sources, type Source } from './sources.js';
import { ggflow, onTestbed, type Testbed } from './testbed.js';

const INTO = 'bench.loaded';
const TARGETS = { lineitem: 1.5, events: 1 };

async function measure(bed: Testbed, source: Source, rows: number): Promise<boolean> {
  const original = await createSource(bed, source, rows);
  const table = await createTarget(original);
  await ggflow('iceberg', 'insert', table, '--from', original);
  const file = escapeLiteral(join(bed.folder, 'rows.txt'));
  await runFloor(`\\copy (TABLE ${original}) TO ${file}`);
  await bed.session.execute(`DROP TABLE ${original}`);
  const { metadataLocation } = await withCatalog({ catalog: process.env.GGFLOW_CATALOG }, (catalog) =>
    catalog.loadTable(parseTableName(table)),
  );
  const intoEmpty = (run: () => Promise<Measurement>) => async () => {
    await bed.session.execute(`CREATE TABLE ${INTO} (${source.columns}) ${bed.spreadBy(source.key)}`);
    await bed.session.execute('CHECKPOINT');
    return run().finally(() => bed.session.execute(`DROP TABLE IF EXISTS ${INTO}, bench.warm_up`));
  };
  const warmUp = () => Promise.resolve(['load', table, '--into', 'bench.warm_up', '--where', `${source.key} < 100`]);
  const { ggflow: ours, PyIceberg } = await race(`Load of ${source.name}`, rows, {
    ggflow: intoEmpty(() => runGgflow(rows, ['load', table, '--into', INTO], warmUp)),
    PyIceberg: intoEmpty(() => runPython(bed, rows, 'load', metadataLocation, INTO)),
    'COPY from a file': intoEmpty(() => runFloor(`\\copy ${INTO} FROM ${file}`)),
  });
  return judge("Rows per second, over PyIceberg's", PyIceberg.jobSeconds / ours.seconds, 'least', TARGETS[source.name]);
}

await onTestbed('load', async (bed) => {
  const verdicts = [];
  for (const source of sources()) for (const rows of rowCounts([1e7])) verdicts.push(await measure(bed, source, rows));
  return verdicts.every(Boolean);
});
