// Where an incremental load starts.
//
// A load that leaves a table with exactly the rows of one snapshot records that as the table's position, in the
// transaction that changes the rows. The next incremental load works out the difference from there without a lock. Its
// own transaction then locks the table, and goes on only if the position is still the one that it started from. So each
// difference is applied once, and to the rows that it was worked out for.
//
// The difference is read with today's columns and filter. It fits the rows that are there only if those were loaded
// with the same, so the position has a scope to hold them against.
import { Refusal } from '../../base/errors.js';
import { termsOf } from '../../iceberg/expression/predicate.js';
import { snapshotById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { MAPPING_PROPERTY } from '../../iceberg/format/name-mapping.js';
import { pathTo } from '../../iceberg/format/schema.js';
import { childrenOf, decimalOf, isPrimitive, kindOf, type Field, type Type } from '../../iceberg/format/types.js';
import type { View } from '../../iceberg/scan/view.js';
import { readPosition, type LoadedTable, type LoadPosition } from '../../ledger/load-positions.js';
import { fingerprintOf } from '../../ledger/requests.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';
import type { SqlColumn } from '../../postgres/types.js';
import { tableIdentity } from '../once/commit-once.js';

/** What the Iceberg table's metadata said when a load began. */
export interface TableState {
  /** A digest of the name mapping. */
  readonly mapping: string;
  /** Fields with higher ids were added later. */
  readonly lastColumnId: number;
}

/** What decides the rows that a snapshot gives, apart from the names of things. */
interface Scope extends TableState {
  readonly where?: string;
  /** A digest of the fields that `where` names. */
  readonly filterFields: string;
  readonly columns: readonly { readonly fieldId: number; readonly attnum: number; readonly shape: string }[];
}

export type Position = LoadPosition<Scope>;

/** What a load reads, and where it puts it. */
export interface Loading {
  readonly metadata: TableMetadata;
  readonly view: View;
  readonly where?: string;
  readonly into: string;
  /** The destination's, one for each of the view's. */
  readonly columns: readonly SqlColumn[];
}

export const positionOf = (session: Session, table: LoadedTable): Promise<Position | undefined> =>
  readPosition<Scope>(session, table);

/** The same for a type and a wider one, if a value prints the same in both. */
function shapeOf(type: Type): string {
  if (!isPrimitive(type)) {
    const children = childrenOf(type).map((child) => [child.id, child.name, shapeOf(child.type)].join(' '));
    return `${type.type}<${children.join(', ')}>`;
  }
  if (kindOf(type) === 'decimal') return `decimal(${decimalOf(type).scale})`;
  return type === 'int' ? 'long' : type;
}

/** A float is sent to a floating column as a double. */
function loadedShape({ type }: Field, column: SqlColumn): string {
  const isSentAsDouble = type === 'float' && column.type.builtin.startsWith('float');
  return shapeOf(isSentAsDouble ? 'double' : type);
}

export const stateOf = (metadata: TableMetadata): TableState => ({
  mapping: fingerprintOf({ mapping: metadata.properties[MAPPING_PROPERTY] }),
  lastColumnId: metadata['last-column-id'],
});

export async function scopeOf(session: Session, { metadata, view, where, into, columns }: Loading): Promise<Scope> {
  const attributes = await session.query<{ name: string; attnum: number }>(
    'SELECT attname AS name, attnum FROM pg_catalog.pg_attribute WHERE attrelid = $1::text::regclass',
    [into],
  );
  const attnums = new Map(attributes.map(({ name, attnum }) => [name, attnum]));
  const terms = termsOf(view.filter).map(({ id, type }) => `${id} ${shapeOf(type)}`);
  return {
    ...stateOf(metadata),
    where,
    filterFields: fingerprintOf({ terms: terms.join() }),
    columns: view.columns.map((field, at) => ({
      fieldId: field.id,
      attnum: attnums.get(columns[at]!.name)!,
      shape: loadedShape(field, columns[at]!),
    })),
  };
}

const hasRow = async (session: Session, table: string, condition = 'true'): Promise<boolean> =>
  (await session.execute(`SELECT 1 FROM ${table} WHERE ${condition} LIMIT 1`)) > 0;

export const isEmpty = async (session: Session, table: string): Promise<boolean> => !(await hasRow(session, table));

/** Why the loaded rows do not have what they should in one of the view's columns, if they do not. */
async function whyColumnDiffers(session: Session, loading: Loading, before: Scope, now: Scope, at: number) {
  const { view, into, columns } = loading;
  const { fieldId, attnum, shape } = now.columns[at]!;
  const { name } = columns[at]!;
  const loaded = before.columns.find((column) => column.fieldId === fieldId);
  if (loaded && loaded.shape !== shape) return `The type of column "${name}" has changed since ${into} was loaded`;
  if (loaded?.attnum === attnum) return undefined;
  // In the rows of an earlier snapshot, a field that was added since is null.
  const hasDefault = pathTo(view.schema, fieldId)!.some((field) => (field['initial-default'] ?? null) !== null);
  const isNullInIceberg = fieldId > before.lastColumnId && !hasDefault;
  if (isNullInIceberg && !(await hasRow(session, into, `NOT (${escapeIdentifier(name)} IS NULL)`))) return undefined;
  return `Column "${name}" of ${into} was not loaded from the field that now has its name`;
}

/** Why the rows at the position are not those that `loading` would have given then, if they are not. */
async function whyScopeDiffers(session: Session, loading: Loading, before: Scope): Promise<string | undefined> {
  const { into } = loading;
  const now = await scopeOf(session, loading);
  if (now.where !== before.where)
    return `${into} was loaded with ${before.where === undefined ? 'no --where' : `--where "${before.where.slice(0, 200)}"`}`;
  if (now.filterFields !== before.filterFields)
    return `A column that --where names has changed since ${into} was loaded`;
  if (now.mapping !== before.mapping) return `The Iceberg table's name mapping has changed since ${into} was loaded`;
  for (const at of now.columns.keys()) {
    const cause = await whyColumnDiffers(session, loading, before, now, at);
    if (cause) return cause;
  }
  return undefined;
}

async function whyUnusable(session: Session, loading: Loading, position: Position): Promise<string | undefined> {
  const { metadata, into } = loading;
  const { identity, snapshotId, scope } = position;
  if (identity !== tableIdentity(metadata))
    return `${into} was loaded from another Iceberg table, or from an earlier one of this name`;
  if (snapshotId !== undefined && !snapshotById(metadata, BigInt(snapshotId)))
    return `${into} holds snapshot ${snapshotId}, which has expired`;
  return whyScopeDiffers(session, loading, scope);
}

const cannotContinue = (cause: string): Refusal =>
  new Refusal(
    `${cause}, so --incremental cannot tell what to change. Run the load once with --replace in its place, which loads every row anew.`,
  );

const overtaken = (into: string): Refusal =>
  new Refusal(`${into} was changed by another load meanwhile. This one changed nothing; run it again.`);

/** The position to go on from, or undefined if the table is empty and takes all rows. Throws Refusal. */
export async function chooseStart(
  session: Session,
  loading: Loading,
  oid: number,
  position: Position | undefined,
): Promise<Position | undefined> {
  const { into } = loading;
  const hasNoRows = await isEmpty(session, into);
  if (hasNoRows && position?.rows !== 0) return undefined;
  const cause = position
    ? await whyUnusable(session, loading, position)
    : `${into} has rows that are not known to be those of one snapshot`;
  if (!cause) return position;
  if (hasNoRows) return undefined;
  const latest = await positionOf(session, { oid, name: into });
  throw latest && latest.token !== position?.token ? overtaken(into) : cannotContinue(cause);
}

/** Call with the table locked. `token` is that of the position which the load started from, or unset for an empty table. */
export async function requireSameStart(
  session: Session,
  loading: Loading,
  position: Position | undefined,
  token: string | undefined,
): Promise<void> {
  const { into } = loading;
  const isSame = token === undefined ? await isEmpty(session, into) : position?.token === token;
  if (!isSame) throw overtaken(into);
  const cause = token && (await whyScopeDiffers(session, loading, position!.scope));
  if (cause) throw cannotContinue(cause);
}
