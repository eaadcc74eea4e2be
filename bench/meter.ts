import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';

export interface Measurement {
  /** From the start of the command to its end. */
  readonly seconds: number;
  /** The same without the program's own start-up. */
  readonly jobSeconds: number;
  readonly cpuSeconds: number;
  /** Of every process on the machine, the cluster's servers among them. */
  readonly machineSeconds: number;
  readonly peakMb: number;
}

const SAMPLE_MS = 20;

function usageOf(pid: number): { cpu: number; peakMb: number } | undefined {
  try {
    const [stat, status] = ['stat', 'status'].map((name) => readFileSync(`/proc/${pid}/${name}`, 'utf8'));
    const [user, system] = stat!
      .slice(stat!.lastIndexOf(')') + 2)
      .split(' ')
      .slice(11, 13);
    return { cpu: (Number(user) + Number(system)) / 100, peakMb: Number(/VmHWM:\s*(\d+)/.exec(status!)![1]) / 1024 };
  } catch {
    return undefined;
  }
}

const machineSeconds = (): number =>
  cpus().reduce((total, { times: { user, nice, sys, irq } }) => total + (user + nice + sys + irq) / 1000, 0);

/** Times a command that has just been started. CPU and memory are those of `pid`, by default the command's own. */
export async function meter<Result>(command: Promise<Result> & { pid?: number }, pid = command.pid!) {
  const started = performance.now();
  const machine = machineSeconds();
  const before = usageOf(pid)!;
  let last = before;
  const sample = (): void => {
    last = usageOf(pid) ?? last;
  };
  const sampling = setInterval(sample, SAMPLE_MS);
  const result = await command.finally(() => clearInterval(sampling));
  sample();
  const seconds = (performance.now() - started) / 1000;
  const cpuSeconds = last.cpu - before.cpu;
  return { result, seconds, cpuSeconds, machineSeconds: machineSeconds() - machine, peakMb: last.peakMb };
}

export const median = (values: readonly number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1]!;

/** Runs each in turn, `ROUNDS` times over, prints the medians, and returns them. */
export async function race<Name extends string>(
  title: string,
  rows: number,
  runners: Readonly<Partial<Record<Name, () => Promise<Measurement>>>>,
  unit = 'rows',
): Promise<Record<Name, Measurement>> {
  const readings = new Map(Object.keys(runners).map((name) => [name as Name, [] as Measurement[]]));
  for (let round = 0; round < Number(process.env.ROUNDS || 3); round++)
    for (const [name, all] of readings) all.push(await runners[name]!());
  const medians = {} as Record<Name, Measurement>;
  const table = {} as Record<string, object>;
  for (const [name, all] of readings) {
    const of = (key: keyof Measurement): number => median(all.map((reading) => reading[key]));
    const each = {
      seconds: of('seconds'),
      jobSeconds: of('jobSeconds'),
      cpuSeconds: of('cpuSeconds'),
      machineSeconds: of('machineSeconds'),
      peakMb: of('peakMb'),
    };
    medians[name] = each;
    const spreadOf = (key: keyof Measurement): string => {
      const values = all.map((reading) => reading[key]);
      return `${of(key).toFixed(1)} (${Math.min(...values).toFixed(1)} to ${Math.max(...values).toFixed(1)})`;
    };
    table[name] = {
      'job s': spreadOf('jobSeconds'),
      'command s': spreadOf('seconds'),
      'CPU s': Number(each.cpuSeconds.toFixed(1)),
      'machine CPU s': Number(each.machineSeconds.toFixed(1)),
      'peak MB': Math.round(each.peakMb),
    };
  }
  console.log(`\n${title}, ${rows.toLocaleString('en')} ${unit}`);
  console.table(table);
  return medians;
}

/** Prints a ratio beside its target, and returns whether it meets it. */
export function judge(what: string, ratio: number, bound: 'least' | 'most', target: number): boolean {
  const isMet = bound === 'least' ? ratio >= target : ratio <= target;
  console.log(
    `${what}: ${ratio.toFixed(2)} (target: at ${bound} ${Number(target.toFixed(2))}, ${isMet ? 'met' : 'MISSED'})`,
  );
  return isMet;
}

/** The sizes that the arguments give. */
export const rowCounts = (usual = [1e6, 1e7]): number[] =>
  process.argv.length > 2 ? process.argv.slice(2).map(Number) : usual;
