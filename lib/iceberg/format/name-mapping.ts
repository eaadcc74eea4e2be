// The table property that gives field ids to the columns of files which were written without them.
import { z } from 'zod';
import { Refusal } from '../../base/errors.js';
import type { TableMetadata } from './metadata.js';

const mappedField = z.object({
  'field-id': z.int().nullish(),
  names: z.array(z.string()),
  get fields() {
    return z.array(mappedField).nullish();
  },
});
export type MappedField = z.infer<typeof mappedField>;
export type NameMapping = readonly MappedField[];

export const MAPPING_PROPERTY = 'schema.name-mapping.default';

export function nameMappingOf({ properties }: TableMetadata): NameMapping | undefined {
  const text = properties[MAPPING_PROPERTY];
  try {
    return text === undefined ? undefined : z.array(mappedField).parse(JSON.parse(text));
  } catch {
    throw new Refusal(`The table's property ${MAPPING_PROPERTY} is not a valid name mapping. Correct it.`);
  }
}
