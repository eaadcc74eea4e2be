import highsModule, { type Highs, type Model } from 'highs';

// The package's declarations describe its CommonJS build, so TypeScript sees the loader one level too deep.
const loadHighs = highsModule as unknown as () => Promise<Highs>;
let runtime: Promise<Highs> | undefined;

export type Entry = readonly [row: number, coefficient: number];

export interface Relaxation {
  readonly cost: number;
  readonly values: Float64Array;
  readonly rowDuals: Float64Array;
}

export interface Branching {
  /** The best whole solution found, if any. */
  readonly values?: Float64Array;
  readonly bound: number;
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
    model.options.set({ output_flag: false });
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

  get size(): number {
    return this.columnCount;
  }

  bound(column: number, lower: number, upper: number): void {
    this.flush();
    this.model.changeColBounds(column, lower, upper);
  }

  boundRow(row: number, lower: number, upper: number): void {
    this.flush();
    this.model.changeRowBounds(row, lower, upper);
  }

  /** Solves with fractions allowed, going on from the last basis. Gives nothing if there is no solution. */
  relax(): Relaxation | undefined {
    this.flush();
    const { modelStatus } = this.model.run();
    this.work += (1 + Number(this.model.info.get('simplex_iteration_count'))) * this.rowCount;
    if (modelStatus !== this.highs.constants.modelStatus.optimal) return undefined;
    const { colValue, rowDual } = this.model.getSolution();
    return { cost: this.model.getObjectiveValue(), values: colValue, rowDuals: rowDual };
  }

  /** Branches until the best solution is within `gap` of the bound, or `work` is spent. */
  branch({ start, gap, work }: { start?: Float64Array; gap: number; work: number }): Branching {
    this.flush();
    const { constants } = this.highs;
    const all = { kind: 'range', from: 0, to: this.columnCount - 1 } as const;
    this.model.changeColsIntegrality(all, new Int32Array(this.columnCount).fill(constants.variableType.integer));
    this.model.options.set({ mip_rel_gap: 0, mip_abs_gap: gap });
    if (start) this.model.setSolution({ colValue: Float64Array.from({ length: this.size }, (_, i) => start[i] ?? 0) });
    this.model.run({
      [constants.callbackType.mipInterrupt]: (event) => {
        if (Number(event.data.mip_total_lp_iterations) * this.rowCount > work) event.interrupt();
      },
    });
    const found = Number(this.model.info.get('primal_solution_status')) === constants.solutionStatus.feasible;
    const result = {
      values: found ? this.model.getSolution().colValue.map(Math.round) : undefined,
      bound: Number(this.model.info.get('mip_dual_bound')),
    };
    this.model.clearIntegrality();
    return result;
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
      columns.forEach(({ entries }, index) => (starts[index + 1] = starts[index]! + entries.length));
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
