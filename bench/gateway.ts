// SQL through the gateway, beside the server's own gpfdist on a text file, which converts nothing.
import { once } from 'node:events';
import { mkdir, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { execa, type ResultPromise } from 'execa';
import { queryValue } from '../lib/postgres/session.js';
import { judge, meter, race, rowCounts, type Measurement } from './meter.js';
import { EVENTS, createSource } from './sources.js';
import { ggflow, localService, onTestbed, type Testbed } from './testbed.js';

const GATEWAY = `${hostname()}:15888`;
const GPFDIST = `${hostname()}:15889`;

/** Each reading has a new server, so that its peak is its own. */
async function served(server: ResultPromise, work: () => Promise<unknown>): Promise<Measurement> {
  server.catch(() => undefined);
  try {
    await Promise.race([once(server.stdout!, 'data'), server]);
    const reading = await meter(work(), server.pid);
    return { ...reading, jobSeconds: reading.seconds };
  } finally {
    server.kill('SIGKILL');
    await server.catch(() => undefined);
  }
}

async function measure(bed: Testbed, rows: number) {
  const { session } = bed;
  const files = join(bed.folder, `text-${rows}`);
  const source = `bench.events_${rows}`;
  const text = `bench.text_${rows}`;
  const location = `(${EVENTS.columns}) LOCATION ('gpfdist://${GPFDIST}/events') FORMAT 'text'`;
  await createSource(bed, EVENTS, rows, source);
  await session.execute(`CREATE EXTERNAL TABLE ${text} ${location};
                         CREATE WRITABLE EXTERNAL TABLE ${text}_out ${location} DISTRIBUTED BY (subsystem_id)`);
  const gateway = () => ggflow('gateway', '--listen', GATEWAY) as ResultPromise;
  const gpfdist = () =>
    execa('gpfdist', ['-d', files, '-b', hostname(), '-p', GPFDIST.split(':')[1]!]) as ResultPromise;
  let round = 0;
  let view = '';

  async function count(table: string): Promise<void> {
    const found = await queryValue<number>(session, `SELECT count(*)::float8 FROM ${table}`);
    if (found !== rows) throw new Error(`${table} has ${found} rows in place of ${rows}.`);
  }

  const inserts = await race('INSERT', rows, {
    async gateway() {
      view = `bench.ice_${rows}_${++round}`;
      await ggflow('iceberg', 'create', view, '--like', source, '--partition-by', 'subsystem_id');
      await ggflow('iceberg', 'attach', view, '--as', view, '--gateway', GATEWAY);
      const insert = () => session.execute(`INSERT INTO ${view} TABLE ${source}`);
      return served(gateway(), () => insert().then(() => session.execute('SELECT ggflow.wait()')));
    },
    async gpfdist() {
      await rm(files, { recursive: true, force: true });
      await mkdir(files);
      return served(gpfdist(), () => session.execute(`INSERT INTO ${text}_out TABLE ${source}`));
    },
  });
  const selects = await race('SELECT count(*)', rows, {
    gateway: () => served(gateway(), () => count(view)),
    gpfdist: () => served(gpfdist(), () => count(text)),
  });
  return { INSERT: inserts, SELECT: selects };
}

if (!process.env.GPHOME) console.log('gateway: skipped, since it needs a real cluster and GPHOME is not set.');
else {
  await onTestbed('gateway', async (bed) => {
    await localService();
    const results = [];
    for (const rows of rowCounts()) results.push(await measure(bed, rows));
    await bed.session.execute('DROP SCHEMA ggflow CASCADE');
    const small = results[0]!;
    const large = results.at(-1)!;
    const verdicts = (['INSERT', 'SELECT'] as const).flatMap((statement) => {
      const { gateway, gpfdist } = large[statement];
      const growth = gateway.peakMb / small[statement].gateway.peakMb;
      return [
        judge(`${statement}: time against gpfdist's`, gateway.seconds / gpfdist.seconds, 'most', 2.5),
        judge(`${statement}: peak memory against the fewest rows'`, growth, 'most', 1.5),
      ];
    });
    return verdicts.every(Boolean);
  });
}
