import highsModule, { type Highs, type Model } from 'highs';

// The package's declarations describe its CommonJS build, so TypeScript sees the loader one level too deep.
const loadHighs = highsModule as unknown as () => Promise<Highs>;
let runtime: Promise<Highs> | undefined;

/** Starting a solve takes about as long as this many iterations. */
const SETUP_ITERATIONS = 100;
const MAX_NODES = 1000;

export type Entry = readonly [row: number, coefficient: number];

export interface Relaxation {
  readonly cost: number;
  readonly values: Float64Array;
  readonly rowDuals: Float64Array;
}

/** An integer program that can grow between solves. Every variable is whole and starts at zero. */
export class Program {
  /** Simplex iterations times rows, so far. It follows running time closely, yet is the same on every machine. */
  work = 0;
  private rowCount = 0;
  private columnCount = 0;
  private newRows: { lower: number; upper: number }[] = [];
  private newColumns: { cost: number; upper: number; entries: readonly Entry[] }[] = [];

  private constructor(
    private readonly highs: Highs,
    private readonly model: Model,
  ) {
    // Strategy 0 picks the primal simplex after columns are added, and the dual after bounds change.
    model.options.set({ output_flag: false, simplex_strategy: 0 });
  }

  static async use<T>(solve: (program: Program) => T): Promise<T> {
    const highs = await (runtime ??= loadHighs());
    return highs.withModel((model) => solve(new Program(highs, model)));
  }

  row(lower: number, upper = lower): number {
    this.newRows.push({ lower, upper });
    return this.rowCount++;
  }

  column(cost: number, upper: number, entries: readonly Entry[]): number {
    this.newColumns.push({ cost, upper, entries });
    return this.columnCount++;
  }

  bound(column: number, lower: number, upper: number): void {
    this.flush();
    this.model.changeColBounds(column, lower, upper);
  }

  /** Adds a row over columns that exist: their weighted sum must be at least `lower`. */
  require(terms: readonly (readonly [column: number, coefficient: number])[], lower: number): void {
    this.flush();
    this.model.addRow(lower, Infinity, { indices: terms.map(([column]) => column), values: terms.map(([, by]) => by) });
    this.rowCount++;
  }

  /** Solves with fractions allowed, going on from the last basis. Gives nothing if there is no solution. */
  relax(): Relaxation | undefined {
    this.flush();
    const { modelStatus } = this.model.run();
    this.work += (SETUP_ITERATIONS + Number(this.model.info.get('simplex_iteration_count'))) * this.rowCount;
    if (modelStatus !== this.highs.constants.modelStatus.optimal) return undefined;
    const { colValue, rowDual } = this.model.getSolution();
    return { cost: this.model.getObjectiveValue(), values: colValue, rowDuals: rowDual };
  }

  /** The best whole solution in which the `settled` columns keep their values. */
  solveWhole(settled: readonly number[], values: Float64Array): Float64Array | undefined {
    const { constants } = this.highs;
    const data = this.model.getLp();
    for (const column of settled) {
      const whole = Math.round(values[column]!);
      data.colLower[column] = whole;
      data.colUpper[column] = whole;
    }
    const integrality = new Int32Array(this.columnCount).fill(constants.variableType.integer);
    return this.highs.withModel({ ...data, integrality }, (whole) => {
      whole.options.set({ output_flag: false, mip_rel_gap: 0, mip_max_nodes: MAX_NODES });
      whole.run();
      this.work += SETUP_ITERATIONS * this.rowCount;
      const found = Number(whole.info.get('primal_solution_status')) === constants.solutionStatus.feasible;
      return found ? whole.getSolution().colValue.map(Math.round) : undefined;
    });
  }

  private flush(): void {
    const rows = this.newRows;
    const columns = this.newColumns;
    this.newRows = [];
    this.newColumns = [];
    if (rows.length > 0) {
      this.model.addRows({
        lower: Float64Array.from(rows, ({ lower }) => lower),
        upper: Float64Array.from(rows, ({ upper }) => upper),
        matrix: {
          format: 'csr',
          numRows: rows.length,
          numCols: this.columnCount - columns.length,
          starts: new Int32Array(rows.length + 1),
          indices: new Int32Array(),
          values: new Float64Array(),
        },
      });
    }
    if (columns.length > 0) {
      const starts = new Int32Array(columns.length + 1);
      columns.forEach(({ entries }, index) => {
        starts[index + 1] = starts[index]! + entries.length;
      });
      const entries = columns.flatMap((column) => column.entries);
      this.model.addCols({
        cost: Float64Array.from(columns, ({ cost }) => cost),
        lower: new Float64Array(columns.length),
        upper: Float64Array.from(columns, ({ upper }) => upper),
        matrix: {
          format: 'csc',
          numRows: this.rowCount,
          numCols: columns.length,
          starts,
          indices: Int32Array.from(entries, ([row]) => row),
          values: Float64Array.from(entries, ([, coefficient]) => coefficient),
        },
      });
    }
  }
}
