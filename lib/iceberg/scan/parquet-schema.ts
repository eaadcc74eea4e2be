import type { StoredColumn } from './file-format.js';

/** A row of DuckDB's `parquet_schema`, which lists the tree depth first. */
export interface SchemaElement {
  readonly name: string;
  readonly id: number | null;
  readonly children: number | null;
  readonly repetition: string | null;
  readonly annotation: string | null;
  readonly duckType: string | null;
}

export const SCHEMA_COLUMNS = `name, field_id::INTEGER AS id, num_children::INTEGER AS children, repetition_type AS repetition,
  coalesce(converted_type, upper(regexp_extract(logical_type, '^(List|Map)Type', 1))) AS annotation, duckdb_type AS duckType`;

interface Node extends Omit<SchemaElement, 'children'> {
  readonly children: readonly Node[];
}

/** Parquet's rules for lists, with those for the two-level lists of old writers. */
function elementOf(list: Node, repeated: Node): StoredColumn {
  const isElement = repeated.children.length !== 1 || ['array', `${list.name}_tuple`].includes(repeated.name);
  return isElement ? single(repeated) : column(repeated.children[0]!);
}

function single(node: Node): StoredColumn {
  const { name, annotation, children } = node;
  const base = { name, id: node.id ?? undefined, duckType: node.duckType ?? '' };
  const repeated = children.length === 1 && children[0]!.repetition === 'REPEATED' ? children[0] : undefined;
  // DuckDB names a repeated primitive by the type of its list.
  if (!children.length)
    return { ...base, duckType: base.duckType.replace(/\[\]$/, ''), shape: 'primitive', children: [] };
  if (repeated && annotation === 'LIST') return { ...base, shape: 'list', children: [elementOf(node, repeated)] };
  if (repeated && annotation?.startsWith('MAP'))
    return { ...base, shape: 'map', children: repeated.children.map(column) };
  const isUnwrapped = children.length === 1 && node.duckType === `${children[0]!.duckType}[]`;
  return { ...base, shape: 'struct', children: children.map(column), isUnwrapped };
}

function column(node: Node): StoredColumn {
  const stored = single(node);
  return node.repetition === 'REPEATED' ? { ...stored, shape: 'list', children: [stored] } : stored;
}

/** The top-level columns. */
export function storedColumns(elements: readonly SchemaElement[]): StoredColumn[] {
  let next = 0;
  const node = (): Node => {
    const element = elements[next++]!;
    return { ...element, children: Array.from({ length: element.children ?? 0 }, node) };
  };
  return node().children.map(column);
}

export const leafCount = ({ children }: StoredColumn): number =>
  children.reduce((sum, child) => sum + leafCount(child), 0) || 1;
