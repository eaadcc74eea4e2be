// What a person allows for the values that a column cannot hold, and the count of those that were changed.
import { groupBy, sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { Tokens } from '../../iceberg/expression/tokens.js';
import { fieldByName, resolveColumn } from '../../iceberg/format/schema.js';
import { isPrimitive, type Field } from '../../iceberg/format/types.js';

/** In the order in which they are tried. */
export const REMEDIES = ['round', 'clamp', 'replace', 'null'] as const;

export type Remedy = (typeof REMEDIES)[number];

/** By field id. */
export type UnfitPolicy = Readonly<Record<number, readonly Remedy[]>>;

/** How many rows had their value of a column changed in one way. */
export interface ChangedValues {
  readonly column: string;
  readonly remedy: Remedy;
  readonly rows: number;
}

interface Choices {
  readonly remedies?: readonly Remedy[];
  /** Changing these could give two rows one key. */
  readonly keyIds?: readonly number[];
  /** The texts are for many tables, and may name columns that this one lacks. */
  readonly skipsUnknown?: boolean;
}

function readRemedy(tokens: Tokens, remedies: readonly Remedy[]): Remedy {
  const remedy = remedies.find((each) => tokens.accept(each));
  if (!remedy) throw tokens.refusal(`one of ${remedies.join(', ')}`);
  return remedy;
}

/** Each text is like `amount=round,null`. The column `*` stands for all that are not named and are no key. */
export function parseUnfit(
  texts: readonly string[] | undefined,
  fields: readonly Field[],
  { remedies = REMEDIES, keyIds = [], skipsUnknown }: Choices,
): UnfitPolicy | undefined {
  if (!texts?.length) return undefined;
  const struct = { type: 'struct', fields } as const;
  const chosen = new Map<Field | undefined, Remedy[]>();
  for (const text of texts) {
    const tokens = new Tokens(text, '--unfit');
    const name = tokens.accept('*') ? undefined : tokens.name();
    tokens.expect('=');
    const asked = tokens.separated(() => readRemedy(tokens, remedies));
    tokens.expectEnd('a comma');
    if (skipsUnknown && name !== undefined && !fieldByName(struct, name)) continue;
    const field = name === undefined ? undefined : resolveColumn(struct, [name])[0]!;
    if (field && keyIds.includes(field.id))
      throw new Refusal(
        `"${field.name}" is an identifier field, which --unfit must not change. Convert it in --query.`,
      );
    if (field?.required && isPrimitive(field.type) && asked.includes('null'))
      throw new Refusal(`"${field.name}" is required, so --unfit cannot make it null. Choose another remedy.`);
    chosen.set(field, [...(chosen.get(field) ?? []), ...asked]);
  }
  const pairs = fields.map((field) => [field.id, chosen.get(field) ?? chosen.get(undefined)] as const);
  return Object.fromEntries(pairs.flatMap(([id, some]) => (some && !keyIds.includes(id) ? [[id, some]] : [])));
}

/** One entry for each column and remedy, or undefined if nothing was changed. */
export function totalChanges(changes: readonly ChangedValues[]): ChangedValues[] | undefined {
  const counted = changes.filter(({ rows }) => rows > 0);
  const groups = [...groupBy(counted, ({ column, remedy }) => `${column}\0${remedy}`)].sort(([a], [b]) =>
    a < b ? -1 : 1,
  );
  const totals = groups.map(([, alike]) => ({ ...alike[0]!, rows: sum(alike.map(({ rows }) => rows)) }));
  return totals.length > 0 ? totals : undefined;
}
