// The rows of one row group, a column for each leaf. Whoever has rows to write fills one of these.
//
// Parquet keeps nesting as two levels beside each value. The definition level counts the optional fields and non-empty lists
// that are present on the way to it. The repetition level says in which list it is the next entry, or is 0 in a new row.
import { sum } from '../../../base/collections.js';
import { childrenOf, isPrimitive, type Field } from '../../format/types.js';
import type { Datum, Value } from '../../format/values.js';
import { parquetSchemaOf, type Leaf } from './schema.js';
import { ColumnValues } from './values.js';

/** The part of a batch that holds one field. */
export class FieldValues {
  readonly children: readonly FieldValues[];
  /** Those of its leaves. */
  readonly columns: readonly ColumnValues[];
  /** The definition level at which it is present. */
  private readonly definition: number;
  /** For a list or a map, the repetition level of each entry but the first. */
  readonly entryRepetition: number;

  constructor(
    readonly field: Field,
    nextColumn: () => ColumnValues,
    around = 0,
    repetition = 0,
  ) {
    const { type, required } = field;
    const repeats = Number(!isPrimitive(type) && type.type !== 'struct');
    this.definition = around + Number(!required);
    this.entryRepetition = repetition + repeats;
    this.children = childrenOf(type).map(
      (child) => new FieldValues(child, nextColumn, this.definition + repeats, this.entryRepetition),
    );
    this.columns = isPrimitive(type) ? [nextColumn()] : this.children.flatMap(({ columns }) => columns);
  }

  /** The field must be optional. */
  addNull(repetition: number): void {
    for (const column of this.columns) column.addLevels(this.definition - 1, repetition);
  }

  /** For an empty list or map, or a value that has been added to its column. */
  addPresent(repetition: number): void {
    for (const column of this.columns) column.addLevels(this.definition, repetition);
  }

  add(datum: Datum, repetition = 0): void {
    const { type } = this.field;
    if (datum === null) return this.addNull(repetition);
    if (isPrimitive(type)) {
      this.columns[0]!.add(datum as Value);
      return this.addPresent(repetition);
    }
    const entries = (type.type === 'struct' ? [datum] : datum) as readonly Datum[];
    if (entries.length === 0) return this.addPresent(repetition);
    for (const [at, entry] of entries.entries()) {
      const parts = type.type === 'list' ? [entry] : (entry as readonly Datum[]);
      this.children.forEach((child, index) => child.add(parts[index]!, at ? this.entryRepetition : repetition));
    }
  }
}

export class ColumnBatch {
  readonly fields: readonly FieldValues[];
  readonly columns: readonly ColumnValues[];
  rows = 0;

  /** It takes over the memory of an `earlier` batch. */
  constructor(fields: readonly Field[], earlier?: ColumnBatch) {
    const begin = (leaf: Leaf, at: number): ColumnValues => (earlier?.columns[at] ?? new ColumnValues()).begin(leaf);
    const columns = parquetSchemaOf(fields).leaves.map(begin);
    let next = 0;
    this.columns = columns;
    this.fields = fields.map((field) => new FieldValues(field, () => columns[next++]!));
  }

  /** Of its values and levels. */
  get bytes(): number {
    return sum(this.columns.map((column) => column.startOf(column.count) + column.entries));
  }
}
