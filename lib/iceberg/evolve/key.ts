// A table's identifier fields.
import { Refusal } from '../../base/errors.js';
import { liveEntries } from '../commit/snapshot.js';
import { Tokens } from '../expression/tokens.js';
import { currentSchema, snapshotOfRef } from '../format/metadata.js';
import { fieldById, resolveColumn, type Schema } from '../format/schema.js';
import { describeType, isFloating, isPrimitive, type Field, type StructType } from '../format/types.js';
import type { Table } from '../table/table.js';

export function parseColumns(text: string, flag: string, schema: StructType): Field[] {
  const tokens = new Tokens(text, flag);
  const names = tokens.separated(() => tokens.name());
  tokens.expectEnd('a comma');
  return [...new Set(names.map((name) => resolveColumn(schema, [name])[0]!))];
}

/** Why these columns cannot be a key, if they cannot. */
export function whyNoKey(columns: readonly Field[]): string | undefined {
  const unfit = columns.find(({ type }) => !isPrimitive(type) || isFloating(type));
  return unfit && `"${unfit.name}" is ${describeType(unfit.type)}, which Iceberg does not allow in an identifier`;
}

export function parseKey(text: string, schema: StructType): Field[] {
  const key = parseColumns(text, '--key', schema);
  const cause = whyNoKey(key);
  if (cause) throw new Refusal(`${cause}. Choose another --key.`);
  return key;
}

/** Identifier fields are required, so the key's columns become that. */
export const withKey = (schema: Schema, key: readonly Field[]): Schema => ({
  ...schema,
  fields: schema.fields.map((field) => ({ ...field, required: field.required || key.includes(field) })),
  'identifier-field-ids': key.map(({ id }) => id),
});

/** Refuses to make a column required unless the counts of every file on every branch prove that it has no null. */
export async function requireNoNulls(table: Table, next: Schema): Promise<void> {
  const { metadata } = table;
  const demanded = next.fields.filter(
    ({ id, required }) => required && !fieldById(currentSchema(metadata), id)?.required,
  );
  for (const [name, { type }] of demanded.length > 0 ? Object.entries(metadata.refs) : []) {
    if (type === 'tag') continue;
    for await (const { file } of liveEntries(table, snapshotOfRef(metadata, name))) {
      const unproven = demanded.find(({ id }) => file.content === 'data' && file.nullCounts?.get(id) !== 0);
      if (!unproven) continue;
      throw new Refusal(
        `A key's columns must be required, and "${unproven.name}" may have nulls in ${file.path}. ` +
          'Remove them and compact the table, or give --key to each merge, which needs no change to the table.',
      );
    }
  }
}
