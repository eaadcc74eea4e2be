// Reads one column's values from tuples. This is the one place that decides which are refused, and counts those that are changed.
import { isUtf8 } from 'node:buffer';
import { Refusal } from '../../base/errors.js';
import { describeType, isPrimitive } from '../../iceberg/format/types.js';
import type { Datum } from '../../iceberg/format/values.js';
import { Fitting, shortened, type Read } from './fitting.js';
import { textReader } from './from-text.js';
import { REMEDIES, type ChangedValues } from './unfit.js';
import { wireValueText, type WireColumn } from './wire.js';

const NOT_UTF8 = 'text that is not UTF-8';

/** `at` is where the value's length stands. */
function bytesAt(tuples: Buffer, at: number): Buffer | null {
  const length = tuples.readInt32BE(at);
  return length < 0 ? null : tuples.subarray(at + 4, at + 4 + length);
}

export class ValueReader {
  private readonly fitting: Fitting;
  private readonly fit: Read<Buffer | null>;
  private readonly counts = REMEDIES.map(() => 0);

  constructor(private readonly column: WireColumn) {
    const { field, sqlType, remedies = [] } = column;
    const own = { builtin: sqlType };
    const source = column.source ?? (isPrimitive(field.type) ? own : { builtin: '', element: own });
    const fitting = new Fitting(remedies);
    const readText = textReader(field, source, fitting);
    this.fitting = fitting;
    this.fit = fitting.nullable<Buffer>(field, (bytes) => {
      const text = wireValueText(column, bytes);
      const isSound = !text.includes('\ufffd') || isUtf8(bytes) || fitting.apply('replace');
      return isSound ? readText(text) : fitting.fail(NOT_UTF8);
    });
  }

  /** Undefined if the field cannot hold the value. */
  tryRead(tuples: Buffer, at: number): Datum | undefined {
    const { applied } = this.fitting;
    applied.length = 0;
    const datum = this.fit(bytesAt(tuples, at));
    if (datum !== undefined && applied.length > 0)
      for (const [index, remedy] of REMEDIES.entries()) this.counts[index]! += Number(applied.includes(remedy));
    return datum;
  }

  /** Completes "has ...", for the value that has just failed. */
  describeFault(tuples: Buffer, at: number): string {
    const { type } = this.column.field;
    const { fault } = this.fitting;
    const bytes = bytesAt(tuples, at);
    if (!bytes) return 'NULL, but is required in the Iceberg table';
    if (fault === NOT_UTF8) return fault;
    const value = shortened(wireValueText(this.column, bytes));
    const where = isPrimitive(type) ? '' : `: ${fault}`;
    return `the value ${value}, which Iceberg's ${shortened(describeType(type))} cannot hold exactly${where}`;
  }

  read(tuples: Buffer, at: number): Datum {
    const datum = this.tryRead(tuples, at);
    if (datum !== undefined) return datum;
    const usual = this.column.advice ?? 'Correct it, or convert it in the statement.';
    const advice = bytesAt(tuples, at) ? usual : 'Correct it, or allow nulls with "ggflow iceberg alter --optional".';
    throw new Refusal(`Column "${this.column.field.name}" has ${this.describeFault(tuples, at)}. ${advice}`);
  }

  /** Of all the values that it has read. */
  get changes(): ChangedValues[] {
    const column = this.column.field.name;
    return REMEDIES.map((remedy, at) => ({ column, remedy, rows: this.counts[at]! })).filter(({ rows }) => rows > 0);
  }
}
