import { entryOf, groupBy, range, sum } from '../../base/collections.js';
import { anchorsOf, hasEqualShares, isAllowed, type Problem } from './problem.js';
import { Program, type Entry } from './program.js';

/**
 * Where links meet: a host, with two links, or under `keepRoles` one role of a host, with one. While roles may change,
 * the direction of a link makes no difference to copies.
 */
type Junction = number;

/** Contents that can keep a copy at the same junctions. */
interface Family {
  readonly junctions: readonly Junction[];
  readonly size: number;
  /** Whether a link may join its junctions. On such a home link its contents need no copy. */
  readonly hasHome: boolean;
}

/** Stands for any link that is no family's home. Which junctions these join is left undecided. */
const OPEN = 'open';
type Link = Family | typeof OPEN;

/** What a family, or the open links, can exchange at one junction: at most `most` contents, counted in `row`. */
interface Outlet {
  readonly most: number;
  readonly row: number;
}

/** A family with a given number of home links, as one of its junctions sees it. */
interface Side {
  /** Makes the family's junctions agree on that number. */
  readonly agreeRow: number;
  readonly gives?: Outlet;
  readonly takes?: Outlet;
}

/** These bound the work. A cluster beyond them is far from grouped, and there the main program's bound is close. */
const MAX_FAMILIES = 400;
const MAX_CHOICES = 5000;
/** Well above the solver's error, so that rounding up never claims a copy too many. */
const TOLERANCE = 1e-3;

/**
 * No grouped placement needs fewer copies. Gives 0 for spread, for unequal shares, and where the program would be too large.
 *
 * The main program can open a sliver of a link at every host, and so let all of them hand on contents that keep a copy.
 * Here each junction chooses its links together, and hands on only what that choice leaves both spare and room for.
 *
 * That rests on an exchange: if a content is away from a home link that carries a stranger, swapping the two saves at
 * least one copy and adds at most one. So some best placement fills every home link with its own family first.
 * Detours are taken as free, which can only lower the bound.
 */
export async function groupedBoundOf(problem: Problem): Promise<number> {
  if (problem.mode === 'spread' || !hasEqualShares(problem)) return 0;
  const families = familiesOf(problem);
  if (families.length > MAX_FAMILIES) return 0;
  const degree = degreeOf(problem);
  const choices = range((2 * problem.hostCount) / degree).map((junction) => {
    const homes = families.filter(({ hasHome, junctions }) => hasHome && junctions.includes(junction));
    return choicesOf([...homes, OPEN], degree);
  });
  if (sum(choices.map(({ length }) => length)) > MAX_CHOICES) return 0;

  const relaxation = await Program.use((program) => {
    const model = new KeptCopies(problem, program);
    for (const family of families) model.addFamily(family);
    choices.forEach((ways, junction) => model.addJunction(junction, ways));
    return program.relax();
  });
  const everyCopy = 2 * sum(families.map(({ size }) => size));
  return relaxation ? Math.max(0, Math.ceil(everyCopy + relaxation.cost - TOLERANCE)) : 0;
}

const degreeOf = ({ keepRoles }: Problem): 1 | 2 => (keepRoles ? 1 : 2);

function familiesOf(problem: Problem): Family[] {
  const placed = problem.contents.flatMap(({ on }) => {
    if (!on) return [];
    const junctions = anchorsOf(on, problem).map(({ host, role }) =>
      problem.keepRoles && role === 'mirror' ? problem.hostCount + host : host,
    );
    return [{ junctions: [...new Set(junctions)].sort((a, b) => a - b), hasHome: isAllowed(on, problem) }];
  });
  return [...groupBy(placed, ({ junctions }) => junctions.join()).values()].map((members) => ({
    ...members[0]!,
    size: members.length,
  }));
}

/** A link may be chosen twice, since two hosts may mirror each other. */
const choicesOf = (links: readonly Link[], degree: 1 | 2): Link[][] =>
  links.flatMap((link, index) => (degree === 1 ? [[link]] : links.slice(index).map((other) => [link, other])));

/** The linear program. Each copy that stays where it is costs -1. */
class KeptCopies {
  private readonly least: number;
  private readonly most: number;
  /** Counts the links that carry one content more than the least. */
  private readonly extrasRow: number;
  private readonly open: { endsRow: number; roomRow: number; loopRows: number[] };
  private readonly passRows = new Map<Junction, number>();
  /** By junction, family and number of home links. */
  private readonly sides = new Map<Junction, Map<Family, Side[]>>();

  constructor(
    private readonly problem: Problem,
    private readonly program: Program,
  ) {
    const { contents, hostCount } = problem;
    [this.least, this.most] = problem.shares[0]!;
    this.extrasRow = program.row(0, contents.length % hostCount);
    // No link joins a host to itself, so no host has more open ends than there are open links.
    const loopRows = range(hostCount).map(() => this.limit());
    this.open = { endsRow: program.row(0), roomRow: this.limit(), loopRows };
    program.column(0, Infinity, [
      [this.open.endsRow, -2],
      [this.open.roomRow, -this.least],
      [this.extrasInto(this.open.roomRow), -1],
      ...loopRows.map((row): Entry => [row, -1]),
    ]);
  }

  /** Each number of home links has its own accounts, so that a mixture cannot lend one's spare to another's outlets. */
  addFamily(family: Family): void {
    const { program, least, most } = this;
    const { size, junctions, hasHome } = family;
    for (const links of range(hasHome ? degreeOf(this.problem) + 1 : 1)) {
      const staying = Math.min(size, links * least);
      const spareRow = this.limit();
      const roomRow = this.limit();
      const entries: Entry[] = [
        [spareRow, staying - size],
        [roomRow, staying - links * least],
      ];
      if (links > 0 && most > least) {
        entries.push([this.extrasInto(roomRow), -links]);
        // A spare content may stay too, in an extra place.
        program.column(-2, Infinity, [
          [spareRow, 1],
          [roomRow, 1],
        ]);
      }
      for (const junction of junctions) {
        const side: Side = {
          agreeRow: program.row(0),
          gives: this.outlet(junction, 'gives', spareRow, size - staying),
          takes: this.outlet(junction, 'takes', roomRow, links * most - size),
        };
        entries.push([side.agreeRow, -1]);
        entryOf(this.sidesAt(junction), family, () => []).push(side);
      }
      program.column(-2 * staying, 1, entries);
    }
  }

  /** Call after every family is added. */
  addJunction(junction: Junction, choices: readonly (readonly Link[])[]): void {
    const { program, open } = this;
    const chooseRow = program.row(1);
    const openOutlet = this.outlet(junction, 'takes', open.roomRow, this.most)!;
    for (const choice of choices) {
      const countOf = (link: Link): number => choice.filter((chosen) => chosen === link).length;
      const sides = [...this.sidesAt(junction)].map(([family, byLinks]) => byLinks[countOf(family)]!);
      const givers = sides.flatMap(({ gives }) => gives ?? []);
      const takers = [...sides.flatMap(({ takes }) => takes ?? []), { ...openOutlet, most: countOf(OPEN) * this.most }];
      const passing = Math.min(...[givers, takers].map((outlets) => sum(outlets.map(({ most }) => most))));
      program.column(0, 1, [
        [chooseRow, 1],
        [open.endsRow, countOf(OPEN)],
        [open.loopRows[junction % this.problem.hostCount]!, countOf(OPEN)],
        ...sides.map(({ agreeRow }): Entry => [agreeRow, 1]),
        ...[...givers, ...takers].map(({ row, most }): Entry => [row, -Math.min(most, passing)]),
      ]);
    }
  }

  /** Contents that keep their copy at a junction leave their family's spare there, and enter some link's room. */
  private outlet(junction: Junction, way: 'gives' | 'takes', accountRow: number, most: number): Outlet | undefined {
    if (most <= 0) return undefined;
    const row = this.limit();
    this.program.column(way === 'gives' ? -1 : 0, Infinity, [
      [row, 1],
      [accountRow, 1],
      [entryOf(this.passRows, junction, () => this.program.row(0)), way === 'gives' ? 1 : -1],
    ]);
    return { most, row };
  }

  /** Lets extra places add to some room, and gives the row that holds them to one for each link. */
  private extrasInto(roomRow: number): number {
    const row = this.limit();
    this.program.column(0, Infinity, [
      [row, 1],
      [roomRow, -1],
      [this.extrasRow, 1],
    ]);
    return row;
  }

  private sidesAt(junction: Junction): Map<Family, Side[]> {
    return entryOf(this.sides, junction, () => new Map());
  }

  private limit(): number {
    return this.program.row(-Infinity, 0);
  }
}
