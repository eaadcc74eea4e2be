// Fills a field of any type from a value as the server prints it.
import { childrenOf, isPrimitive, type Field, type StructType } from '../../iceberg/format/types.js';
import { parseArrayText, type Nested } from '../../postgres/array-text.js';
import { parseRecordText } from '../../postgres/record-text.js';
import { readEach, type Fitting, type Read } from './fitting.js';
import { jsonReader } from './from-json.js';
import { attributePlaces, typeRecord } from './registry.js';

/** As much of a `SqlType` as it takes to read its text. */
export interface SourceType {
  readonly builtin: string;
  readonly element?: SourceType;
  readonly attributes?: readonly { readonly name: string; readonly type: SourceType }[];
}

/** An item of an array is an element, or an array of one dimension less. */
function itemReader(field: Field, element: SourceType, fitting: Fitting): Read<string | Nested[]> {
  const { name, type } = field;
  const readElement = textReader(field, element, fitting);
  const inner = !isPrimitive(type) && type.type === 'list' ? childrenOf(type)[0]! : undefined;
  const readInner = inner && fitting.nullable(inner, itemReader(inner, element, fitting));
  return (item) => {
    if (typeof item === 'string') return readElement(item);
    return readInner ? readEach(item, readInner) : fitting.fail(`${name} is no list, and gets an array`);
  };
}

function arrayReader(field: Field, element: SourceType, fitting: Fitting): Read<string> {
  const read = itemReader(field, element, fitting);
  return (text) => {
    const items = parseArrayText(text, element.builtin === 'box' ? ';' : ',');
    return items ? read(items) : fitting.fail(`${field.name} takes only an array whose bounds start at 1`);
  };
}

function recordReader(
  type: StructType,
  attributes: NonNullable<SourceType['attributes']>,
  fitting: Fitting,
): Read<string> {
  const places = attributePlaces(type, attributes);
  const readers = type.fields.map((field, at) =>
    fitting.nullable(field, textReader(field, attributes[places[at]!]!.type, fitting)),
  );
  return (text) => {
    const parts = parseRecordText(text);
    if (parts?.length !== attributes.length) return fitting.fail('its type has changed');
    return readEach(readers, (read, at) => read(parts[places[at]!] as string | null));
  };
}

export function textReader(field: Field, source: SourceType, fitting: Fitting): Read<string> {
  const { name, type } = field;
  // Whole JSON is text like any other.
  if (isPrimitive(type)) return fitting.scalar(field, typeRecord(source.builtin).isJson ? 'text' : source.builtin);
  if (source.element) return arrayReader(field, source.element, fitting);
  if (source.attributes && type.type === 'struct') return recordReader(type, source.attributes, fitting);
  if (typeRecord(source.builtin).isJson) return jsonReader(field, fitting);
  return () => fitting.fail(`${name} is a ${type.type}, and gets a single value`);
}
