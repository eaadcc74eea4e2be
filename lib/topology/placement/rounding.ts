import { range } from '../../base/collections.js';
import { extrasOf, type Cohort, type Problem } from './problem.js';
import type { Keep, Sketch } from './sketch.js';

const NOWHERE = -1;

/** Hosts for both ends of every content: balanced, as near the sketch as whole numbers allow, clashes and all. */
export function roundSketch(problem: Problem, cohorts: readonly Cohort[], { keeps }: Sketch) {
  const primaries = new Quota(problem);
  const mirrors = new Quota(problem);
  const waiting = new Map(cohorts.map((cohort) => [cohort, [...cohort.contents]]));
  const keepOne = ({ cohort, primary, mirror }: Keep): void => {
    const content = primaries.hasRoom(primary) && mirrors.hasRoom(mirror) ? waiting.get(cohort)!.shift() : undefined;
    if (content === undefined) return;
    primaries.place(content, primary);
    mirrors.place(content, mirror);
  };
  const endsKept = ({ primary, mirror }: Keep): number => Number(primary !== undefined) + Number(mirror !== undefined);
  const fractionOf = ({ count }: Keep): number => (count + 1e-6) % 1;
  for (const keep of keeps.toSorted((a, b) => endsKept(b) - endsKept(a))) {
    for (let left = keep.count + 1e-6; left >= 1; left--) keepOne(keep);
  }
  const partial = keeps.filter((keep) => fractionOf(keep) > 1e-5);
  partial.sort((a, b) => fractionOf(b) * endsKept(b) - fractionOf(a) * endsKept(a)).forEach(keepOne);
  return { primaries: primaries.fill(), mirrors: mirrors.fill() };
}

/** The hosts of one role's copies, with no host over its share. */
class Quota {
  private readonly hosts: Int32Array;
  private readonly counts: Int32Array;
  private readonly shares: Problem['shares'];
  private extras: number;

  constructor(problem: Problem) {
    this.hosts = new Int32Array(problem.contents.length).fill(NOWHERE);
    this.counts = new Int32Array(problem.hostCount);
    this.shares = problem.shares;
    this.extras = extrasOf(problem);
  }

  hasRoom(host: number | undefined): boolean {
    return host === undefined || this.counts[host]! < this.shares[host]![this.extras > 0 ? 1 : 0];
  }

  place(content: number, host: number | undefined): void {
    if (host === undefined) return;
    this.hosts[content] = host;
    if (++this.counts[host]! > this.shares[host]![0]) this.extras--;
  }

  /** Deals the remaining contents round the hosts that have room. */
  fill(): Int32Array {
    let host = 0;
    for (const content of range(this.hosts.length).filter((index) => this.hosts[index] === NOWHERE)) {
      do host = (host + 1) % this.counts.length;
      while (!this.hasRoom(host));
      this.place(content, host);
    }
    return this.hosts;
  }
}
