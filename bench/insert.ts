// An insert beside PyIceberg, Spark and COPY to nowhere. The arguments are the numbers of rows.
import { judge, race, rowCounts, type Measurement } from './meter.js';
import { CODEC, createTarget, runFloor, runGgflow, runPython, runSpark } from './runners.js';
import { EVENTS, createSource, sources, type Source } from './sources.js';
import { onTestbed, type Testbed } from './testbed.js';

const PARTITION = 'subsystem_id';
/** The targets of speed and memory are set for this many rows. Below it, fixed costs are what is judged. */
const LARGE = 1e7;

/** Our whole command counts, and only the peer's job. */
function compare(rows: number, ours: Measurement, pyicebergs: readonly Measurement[], spark?: Measurement): boolean[] {
  const best = (key: keyof Measurement): number => Math.min(...pyicebergs.map((reading) => reading[key]));
  if (rows < LARGE) return [judge("Time, over PyIceberg's best", ours.seconds / best('jobSeconds'), 'most', 1.5)];
  return [
    judge("Rows per second, over PyIceberg's best", best('jobSeconds') / ours.seconds, 'least', 1.25),
    judge("Memory, over PyIceberg's least", ours.peakMb / best('peakMb'), 'most', 0.5),
    !spark || judge("Rows per second, over Spark's", spark.jobSeconds / ours.seconds, 'least', 2),
  ];
}

async function measure(bed: Testbed, source: Source, rows: number): Promise<{ seconds: number; verdicts: boolean[] }> {
  const table = await createSource(bed, source, rows);
  const insert =
    (partitionBy: string, ...flags: string[]) =>
    async () =>
      runGgflow(rows, ['insert', await createTarget(table, partitionBy), '--from', table, ...flags], async () => [
        ...['insert', await createTarget(table, partitionBy)],
        ...['--query', `SELECT * FROM ${table} LIMIT 100000`],
      ]);
  const python = (mode: string, partitionBy: string) => () => runPython(bed, rows, mode, table, partitionBy, ...CODEC);
  const spark = (partitionBy?: string) =>
    source === EVENTS && rows >= LARGE && { Spark: () => runSpark(bed, rows, table, partitionBy) };

  const plain = await race(`Insert of ${source.name} without partitions`, rows, {
    ggflow: insert(''),
    'ggflow --freeze': insert('', '--freeze'),
    PyIceberg: python('whole', ''),
    'PyIceberg, streamed': python('streamed', ''),
    ...spark(),
    'COPY to nowhere': () => runFloor(`COPY (TABLE ${table}) TO STDOUT BINARY`),
  });
  const { seconds } = plain.ggflow;
  const verdicts = [
    ...compare(rows, plain.ggflow, [plain.PyIceberg, plain['PyIceberg, streamed']], plain.Spark),
    judge('Time when frozen, over that in place', plain['ggflow --freeze'].seconds / seconds, 'most', 1.5),
    rows < LARGE || judge("Time, over COPY's", seconds / plain['COPY to nowhere'].seconds, 'most', 1.5),
  ];
  if (source === EVENTS && rows >= LARGE) {
    // PyIceberg cannot stream into partitions.
    const parted = await race('Insert of events into four partitions', rows, {
      ggflow: insert(PARTITION),
      PyIceberg: python('whole', PARTITION),
      ...spark(PARTITION),
    });
    verdicts.push(...compare(rows, parted.ggflow, [parted.PyIceberg], parted.Spark));
  }
  await bed.session.execute(`DROP TABLE ${table}`);
  return { seconds, verdicts };
}

await onTestbed('insert', async (bed) => {
  const verdicts = [];
  for (const source of sources()) {
    const times = new Map<number, number>();
    for (const rows of rowCounts()) {
      const { seconds, verdicts: own } = await measure(bed, source, rows);
      verdicts.push(...own);
      times.set(rows, seconds);
      const tenth = times.get(rows / 10);
      if (tenth) verdicts.push(judge('Time for ten times the rows', seconds / tenth, 'most', 11));
    }
  }
  return verdicts.every(Boolean);
});
