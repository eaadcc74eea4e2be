// A load beside PyIceberg feeding COPY. The arguments are the numbers of rows.
import { parseTableName } from '../lib/iceberg/catalog/catalog.js';
import { withCatalog } from '../lib/iceberg/catalog/open.js';
import { judge, race, rowCounts, type Measurement } from './meter.js';
import { createTarget, runGgflow, runPython } from './runners.js';
import { EVENT_COLUMNS, createEvents, ggflow, onTestbed, type Testbed } from './testbed.js';

const SOURCE = 'bench.events';
const INTO = 'bench.loaded';
const JUDGED_FROM = 1e7;

async function measure(bed: Testbed, rows: number): Promise<boolean> {
  await createEvents(bed, SOURCE, rows);
  const table = await createTarget(SOURCE);
  await ggflow('iceberg', 'insert', table, '--from', SOURCE);
  await bed.session.execute(`DROP TABLE ${SOURCE}`);
  const { metadataLocation } = await withCatalog({ catalog: process.env.GGFLOW_CATALOG }, (catalog) =>
    catalog.loadTable(parseTableName(table)),
  );
  const intoEmpty = (run: () => Promise<Measurement>) => async () => {
    await bed.session.execute(`CREATE TABLE ${INTO} (${EVENT_COLUMNS}) ${bed.spreadBy('event_id')}`);
    await bed.session.execute('CHECKPOINT');
    return run().finally(() => bed.session.execute(`DROP TABLE ${INTO}`));
  };
  const { ggflow: ours, PyIceberg } = await race('Load', rows, {
    ggflow: intoEmpty(() => runGgflow(rows, 'load', table, '--into', INTO)),
    PyIceberg: intoEmpty(() => runPython(bed, rows, 'load', metadataLocation, INTO)),
  });
  return (
    judge("Rows per second, over PyIceberg's", PyIceberg.jobSeconds / ours.jobSeconds, 'least', 1) || rows < JUDGED_FROM
  );
}

await onTestbed('load', async (bed) => {
  const verdicts = [];
  for (const rows of rowCounts()) verdicts.push(await measure(bed, rows));
  return verdicts.every(Boolean);
});
