// An insert beside PyIceberg, Spark and COPY to nowhere. The arguments are the numbers of rows.
import { judge, race, rowCounts, type Measurement } from './meter.js';
import { CODEC, createTarget, runFloor, runGgflow, runPython, runSpark } from './runners.js';
import { createEvents, onTestbed, type Testbed } from './testbed.js';

const SOURCE = 'bench.events';
const PARTITION = 'subsystem_id';
/** The targets are set for this many rows. */
const JUDGED_FROM = 1e7;

/** Spark takes longer than all the others together, so its first reading stands for every round. */
function once(run: () => Promise<Measurement>): () => Promise<Measurement> {
  let reading: Promise<Measurement> | undefined;
  return () => (reading ??= run());
}

function compare(ours: Measurement, pyicebergs: readonly Measurement[], spark: Measurement): boolean {
  const best = (key: keyof Measurement): number => Math.min(...pyicebergs.map((reading) => reading[key]));
  return [
    judge("Rows per second, over PyIceberg's best", best('jobSeconds') / ours.jobSeconds, 'least', 1.25),
    judge("Memory, over PyIceberg's least", ours.peakMb / best('peakMb'), 'most', 1 / 3),
    judge("Rows per second, over Spark's", spark.jobSeconds / ours.jobSeconds, 'least', 2),
  ].every(Boolean);
}

async function measure(bed: Testbed, rows: number): Promise<{ ours: Measurement; isMet: boolean }> {
  const insert =
    (partitionBy: string, ...flags: string[]) =>
    async () =>
      runGgflow(rows, 'insert', await createTarget(SOURCE, partitionBy), '--from', SOURCE, ...flags);
  const python = (mode: string, partitionBy: string) => () => runPython(bed, rows, mode, SOURCE, partitionBy, ...CODEC);
  await createEvents(bed, SOURCE, rows);
  const plain = await race('Insert without partitions', rows, {
    ggflow: insert(''),
    PyIceberg: python('whole', ''),
    'PyIceberg, streamed': python('streamed', ''),
    Spark: once(() => runSpark(bed, rows, SOURCE)),
    'COPY to nowhere': () => runFloor(SOURCE),
  });
  const isPlainMet = compare(plain.ggflow, [plain.PyIceberg, plain['PyIceberg, streamed']], plain.Spark);
  // PyIceberg cannot stream into partitions.
  const parted = await race('Insert into four partitions', rows, {
    ggflow: insert(PARTITION),
    'ggflow --dist-by none': insert(PARTITION, '--dist-by', 'none'),
    PyIceberg: python('whole', PARTITION),
    Spark: once(() => runSpark(bed, rows, SOURCE, PARTITION)),
  });
  const isPartedMet = compare(parted.ggflow, [parted.PyIceberg], parted.Spark);
  await bed.session.execute(`DROP TABLE ${SOURCE}`);
  return { ours: plain.ggflow, isMet: rows < JUDGED_FROM || (isPlainMet && isPartedMet) };
}

await onTestbed('insert', async (bed) => {
  const seconds = new Map<number, number>();
  const verdicts = [];
  for (const rows of rowCounts()) {
    const { ours, isMet } = await measure(bed, rows);
    verdicts.push(isMet);
    seconds.set(rows, ours.jobSeconds);
    const tenth = seconds.get(rows / 10);
    if (tenth) verdicts.push(judge('Time for ten times the rows', ours.jobSeconds / tenth, 'most', 11));
  }
  return verdicts.every(Boolean);
});
