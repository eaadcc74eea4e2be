// Fills a struct, a list or a map from JSON. Every digit of a number counts, and so does every key.
import jsonc, { type Node, type ParseError } from 'jsonc-parser';
import { fieldByName } from '../../iceberg/format/schema.js';
import { childrenOf, describeType, isPrimitive, type Field, type StructType } from '../../iceberg/format/types.js';
import type { Datum } from '../../iceberg/format/values.js';
import { readEach, shortened, type Fitting, type Read } from './fitting.js';

/** A part of a document. */
interface Part {
  readonly node: Node;
  readonly document: string;
}

const STRICT = { disallowComments: true, allowTrailingComma: false };

const textOf = ({ node, document }: Part): string => document.slice(node.offset, node.offset + node.length);
const partOf = (node: Node, document: string): Part | null => (node.type === 'null' ? null : { node, document });

const membersOf = ({ node, document }: Part): [string, Part | null][] =>
  node.children!.map(({ children }) => [children![0]!.value as string, partOf(children![1]!, document)]);

/** Two keys are the same if DuckDB takes them to be, which it does with 0 and -0. */
const identityOf = (key: Datum): string =>
  JSON.stringify(key, (_name, part: unknown) =>
    typeof part === 'bigint' || typeof part === 'number' ? String(part) : part,
  );

function structReader(type: StructType, name: string, fitting: Fitting): Read<Part> {
  const readers = type.fields.map((field) => fitting.nullable(field, partReader(field, fitting)));
  const places = new Map(type.fields.map((field, at) => [field.name, at]));
  return (part) => {
    const values: (Part | null)[] = [];
    for (const [key, value] of membersOf(part)) {
      const at = places.get(key) ?? type.fields.indexOf(fieldByName(type, key)!);
      if (at < 0) return fitting.fail(`${name} has no field "${shortened(key)}"`);
      if (values[at] !== undefined) return fitting.fail(`${name} gets the field "${key}" twice`);
      values[at] = value;
    }
    return readEach(readers, (read, at) => read(values[at] ?? null));
  };
}

function mapReader({ name, type }: Field, fitting: Fitting): Read<Part> {
  const [key, value] = childrenOf(type) as [Field, Field];
  const readKey = isPrimitive(key.type) ? fitting.scalar(key, 'json') : jsonReader(key, fitting);
  const readValue = fitting.nullable(value, partReader(value, fitting));
  return (part) => {
    const seen = new Set<string>();
    return readEach(membersOf(part), ([text, item]) => {
      const found = readKey(text);
      if (found === undefined) return undefined;
      const identity = identityOf(found);
      if (seen.has(identity)) return fitting.fail(`${name} gets the key "${shortened(text)}" twice`);
      seen.add(identity);
      const datum = readValue(item);
      return datum === undefined ? undefined : [found, datum];
    });
  };
}

/** What each kind of JSON gives for the field. A string may spell any primitive, as it must a date. */
function readersByKind(field: Field, fitting: Fitting): Partial<Record<Node['type'], Read<Part>>> {
  const { name, type } = field;
  if (isPrimitive(type)) {
    const scalar = fitting.scalar(field, 'json');
    const string: Read<Part> = ({ node }) => scalar(node.value as string);
    const bare: Read<Part> = (part) => scalar(textOf(part));
    if (type === 'boolean') return { boolean: bare };
    return /^(int|long|float|double|decimal)/.test(type) ? { string, number: bare } : { string };
  }
  if (type.type === 'struct') return { object: structReader(type, name, fitting) };
  if (type.type === 'map') return { object: mapReader(field, fitting) };
  const element = childrenOf(type)[0]!;
  const read = fitting.nullable(element, partReader(element, fitting));
  return { array: ({ node, document }) => readEach(node.children!, (child) => read(partOf(child, document))) };
}

function partReader(field: Field, fitting: Fitting): Read<Part> {
  const readers = readersByKind(field, fitting);
  return (part) => {
    const read = readers[part.node.type];
    if (read) return read(part);
    return fitting.fail(`${field.name} is ${describeType(field.type)}, and gets ${shortened(textOf(part))}`);
  };
}

function parse(document: string): Node | undefined {
  const errors: ParseError[] = [];
  try {
    const node = jsonc.parseTree(document, errors, STRICT);
    return errors.length > 0 ? undefined : node;
  } catch {
    // It is nested too deep for the stack, and so for any table.
    return undefined;
  }
}

/** A key of a map that is no primitive is JSON too, as a scan prints it. */
export function jsonReader(field: Field, fitting: Fitting): Read<string> {
  const read = fitting.nullable(field, partReader(field, fitting));
  return (document) => {
    const node = parse(document);
    return node ? read(partOf(node, document)) : fitting.fail(`${field.name} gets text that cannot be read as JSON`);
  };
}
