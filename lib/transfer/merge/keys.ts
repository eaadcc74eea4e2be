import { Refusal } from '../../base/errors.js';
import type { TypedSpec } from '../../iceberg/format/partition.js';
import type { Schema } from '../../iceberg/format/schema.js';
import type { Field } from '../../iceberg/format/types.js';

/** `chosenIds` are those of --key, in place of the schema's own. */
export function identifierFields(schema: Schema, chosenIds?: readonly number[]): Field[] {
  const ids = chosenIds ?? schema['identifier-field-ids'] ?? [];
  const fields = schema.fields.filter(({ id }) => ids.includes(id));
  if (fields.length < ids.length)
    throw new Refusal('An identifier field lies within a struct, and a merge goes only by whole columns.');
  return fields;
}

/** Keys belong to no partition, since a row may have moved. Their report needs a spec of the table all the same. */
export const keyFileSpec = (spec: TypedSpec): TypedSpec => ({ ...spec, fields: [] });
