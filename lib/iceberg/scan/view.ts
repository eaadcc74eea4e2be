import { Refusal } from '../../base/errors.js';
import { parseFilter } from '../expression/bind.js';
import { termsOf, type Predicate } from '../expression/predicate.js';
import { Tokens } from '../expression/tokens.js';
import { floorDiv, parseMoment } from '../format/calendar.js';
import {
  MAIN_BRANCH,
  currentSchema,
  refByName,
  schemaById,
  snapshotById,
  snapshotOfRef,
  type Snapshot,
  type TableMetadata,
} from '../format/metadata.js';
import { allFields, dottedName, pathTo, resolveColumn, type Schema } from '../format/schema.js';
import { isKnownType, isPrimitive, type Field } from '../format/types.js';
import { refuseDeepNesting } from './nesting.js';

/** At most one of these. With none, the current snapshot is meant. */
export interface TimeTravel {
  readonly snapshotId?: string;
  /** ISO 8601, in UTC unless it has a zone, or milliseconds since 1970. */
  readonly asOf?: string;
  readonly ref?: string;
}

export interface ScanRequest extends TimeTravel {
  readonly where?: string;
  readonly select?: string;
}

/** What to read: these columns of the rows of a snapshot that match a filter. */
export interface View {
  /** Undefined for a table that has none yet. */
  readonly snapshot: Snapshot | undefined;
  readonly schema: Schema;
  /** Fields of the schema. One from within a struct has a dotted name. */
  readonly columns: readonly Field[];
  readonly filter: Predicate;
  /**
   * Chooses the row groups in place of `filter`, for one of several readers that divide a file's rows by value. Each relies on
   * the footer's bounds for what the others will read, so a row outside its group's bounds is an error.
   */
  readonly groupFilter?: Predicate;
}

const isoOf = (ms: number): string => new Date(ms).toISOString();

function snapshotWithId(metadata: TableMetadata, id: string): Snapshot {
  if (!/^-?\d+$/.test(id)) throw new Refusal(`"${id}" is not a snapshot id. "ggflow iceberg history" lists them.`);
  const snapshot = snapshotById(metadata, BigInt(id));
  if (!snapshot)
    throw new Refusal(`The table has no snapshot ${id}; it may have expired. See "ggflow iceberg history".`);
  return snapshot;
}

function snapshotAsOf(metadata: TableMetadata, time: string): Snapshot {
  const moment = parseMoment(time.trim());
  if (!moment && !/^\d{12,15}$/.test(time))
    throw new Refusal(`"${time}" is not a time. Write it as 2024-03-01T13:30:00Z, or as milliseconds since 1970.`);
  const ms = moment ? Number(floorDiv(moment.local - (moment.offset ?? 0n), 1_000_000n)) : Number(time);
  const log = metadata['snapshot-log'];
  const entry = log.findLast((each) => each['timestamp-ms'] <= ms);
  if (entry) return snapshotWithId(metadata, String(entry['snapshot-id']));
  const since = log[0] ? `Its history starts at ${isoOf(log[0]['timestamp-ms'])}.` : 'It has no history.';
  throw new Refusal(`The table has no snapshot as of ${time}. ${since}`);
}

export function chooseSnapshot(metadata: TableMetadata, { snapshotId, asOf, ref }: TimeTravel): Snapshot | undefined {
  if ([snapshotId, asOf, ref].filter((each) => each !== undefined).length > 1)
    throw new Refusal('Give only one of --snapshot-id, --as-of and --ref.');
  if (snapshotId !== undefined) return snapshotWithId(metadata, snapshotId);
  if (asOf !== undefined) return snapshotAsOf(metadata, asOf);
  if (ref !== undefined && ref !== MAIN_BRANCH && !refByName(metadata, ref))
    throw new Refusal(
      `The table has no branch or tag "${ref}". It has: ${Object.keys(metadata.refs).join(', ') || 'none'}.`,
    );
  return snapshotOfRef(metadata, ref);
}

/** A branch follows the table's schema. A past snapshot or a tag keeps the schema that it was written with. */
export function schemaFor(metadata: TableMetadata, { snapshotId, asOf, ref }: TimeTravel, snapshot?: Snapshot): Schema {
  const isPast = (snapshotId ?? asOf) !== undefined || refByName(metadata, ref ?? MAIN_BRANCH)?.type === 'tag';
  const id = isPast ? snapshot?.['schema-id'] : undefined;
  return id === undefined ? currentSchema(metadata) : schemaById(metadata, id);
}

function selectColumns(schema: Schema, select = '*'): Field[] {
  const tokens = new Tokens(select, 'the column list');
  const chosen = tokens.separated((): readonly Field[] => {
    if (tokens.accept('*')) return schema.fields;
    const path = resolveColumn(schema, tokens.dottedName());
    return [{ ...path.at(-1)!, name: dottedName(path), required: path.every((field) => field.required) }];
  });
  tokens.expectEnd('a comma');
  const columns = chosen.flat();
  const repeated = columns.find((column, at) => columns.findIndex(({ id }) => id === column.id) !== at);
  if (repeated) throw new Refusal(`The column ${repeated.name} is selected twice. Name it once.`);
  return columns;
}

export function refuseUnreadableTypes(schema: Schema, used: readonly Pick<Field, 'id' | 'type'>[]): void {
  for (const { id, type } of used) if (!isPrimitive(type)) refuseDeepNesting(dottedName(pathTo(schema, id)!), type);
  for (const { id, type } of used.flatMap((field) => [field, ...allFields(field.type)])) {
    if (!isPrimitive(type) || isKnownType(type)) continue;
    const name = dottedName(pathTo(schema, id)!);
    throw new Refusal(`Column ${name} is of type ${String(type)}, which is not supported. Leave it out with --select.`);
  }
}

export function viewWithin(snapshot: Snapshot | undefined, schema: Schema, { select, where }: ScanRequest): View {
  const columns = selectColumns(schema, select);
  const filter = parseFilter(where, schema);
  refuseUnreadableTypes(schema, [...columns, ...termsOf(filter)]);
  return { snapshot, schema, columns, filter };
}

/** Checks a request against the table. Throws Refusal. */
export function resolveView(metadata: TableMetadata, request: ScanRequest): View {
  const snapshot = chooseSnapshot(metadata, request);
  return viewWithin(snapshot, schemaFor(metadata, request, snapshot), request);
}
