// What the readers of one column's values share: how a part that does not fit is remedied, or else reported.
import { describeType, type Field, type PrimitiveType } from '../../iceberg/format/types.js';
import type { Datum } from '../../iceberg/format/values.js';
import { nearestValue } from './nearest.js';
import { scalarParser } from './scalars.js';
import type { Remedy } from './unfit.js';

/** Undefined if the item does not fit. */
export type Read<Item> = (item: Item) => Datum | undefined;

const SHOWN_CHARACTERS = 120;

export const shortened = (text: string): string =>
  text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}...` : text;

export class Fitting {
  /** To the value that is being read. */
  readonly applied: Remedy[] = [];
  /** Why the last part that did not fit did not. */
  fault?: string;

  constructor(private readonly remedies: readonly Remedy[]) {}

  fail(fault: string): undefined {
    this.fault = fault;
    return undefined;
  }

  /** Returns whether it is allowed. */
  apply(remedy: Remedy): boolean {
    if (!this.remedies.includes(remedy)) return false;
    this.applied.push(remedy);
    return true;
  }

  scalar({ name, type }: Field, sqlType: string): Read<string> {
    const parse = scalarParser(type as PrimitiveType, sqlType);
    return (text) => {
      const value = parse(text);
      if (value !== undefined) return value;
      const nearest = this.remedies.length > 0 ? nearestValue(type as PrimitiveType, text, sqlType) : undefined;
      if (nearest && this.apply(nearest.remedy)) return nearest.value;
      return this.fail(`${name} is ${describeType(type)}, and gets ${shortened(text)}`);
    };
  }

  /** Adds what any field does with a null. A null as a remedy takes the place of the smallest part that may be one. */
  nullable<Item>({ name, required }: Field, read: Read<Item>): Read<Item | null> {
    return (item) => {
      if (item === null) return required ? this.fail(`${name} is required, and gets null`) : null;
      const before = this.applied.length;
      const datum = read(item);
      if (datum !== undefined || required) return datum;
      this.applied.length = before;
      return this.apply('null') ? null : undefined;
    };
  }
}

/** Undefined as soon as one does not fit. */
export function readEach<Item>(items: readonly Item[], read: (item: Item, at: number) => Datum | undefined) {
  const datums: Datum[] = [];
  for (const [at, item] of items.entries()) {
    const datum = read(item, at);
    if (datum === undefined) return undefined;
    datums.push(datum);
  }
  return datums;
}
