// The metastore's databases and tables. Hive 2.3 added the calls that end in `_req`, and Hive 4 removed the older ones.
import { ignoringFault, type Call } from './connection.js';
import { asList, asStruct, asText, bool, i32, list, struct, text, textMap, type Struct } from './thrift.js';

/** Without this, Hive 3 fails a listing that has an insert-only table in it. */
const CAPABILITIES = struct({ 1: list('i32', [i32(2)]) });
const TABLES_AT_ONCE = 100;
const OWNED_BY_USER = 1;
const KEEPS_DATA = bool(false);

export const databaseNames = async (call: Call): Promise<string[]> =>
  asList(await call('get_all_databases')).map(asText);

export async function databaseLocation(call: Call, database: string): Promise<string | undefined> {
  const found = await call('get_database', { 1: text(database) }).catch(ignoringFault('NoSuchObject'));
  return found && asText(asStruct(found)[3]);
}

/** With no location, the metastore chooses one in its own warehouse. */
export async function createDatabase(call: Call, name: string, owner: string, location?: string): Promise<void> {
  const folder = location === undefined ? undefined : text(location);
  await call('create_database', {
    1: struct({ 1: text(name), 3: folder, 4: textMap({}), 6: text(owner), 7: i32(OWNED_BY_USER) }),
  });
}

export function findEntry(call: Call, database: string, table: string): Promise<Struct | undefined> {
  const names = { 1: text(database), 2: text(table) };
  const find = async (): Promise<Struct> => {
    const result = await call('get_table_req', { 1: struct({ ...names, 3: CAPABILITIES }) }).catch(
      ignoringFault('UnknownMethod'),
    );
    return asStruct(result ? asStruct(result)[1] : await call('get_table', names));
  };
  return find().catch(ignoringFault('NoSuchObject'));
}

export async function* allEntries(call: Call, database: string): AsyncGenerator<Struct> {
  if ((await databaseLocation(call, database)) === undefined) return;
  const tables = asList(await call('get_all_tables', { 1: text(database) }));
  while (tables.length) {
    const names = { 1: text(database), 2: list('text', tables.splice(0, TABLES_AT_ONCE)) };
    const result = await call('get_table_objects_by_name_req', { 1: struct({ ...names, 3: CAPABILITIES }) }).catch(
      ignoringFault('UnknownMethod'),
    );
    yield* asList(result ? asStruct(result)[1] : await call('get_table_objects_by_name', names)).map(asStruct);
  }
}

export const createEntry = (call: Call, entry: Struct): Promise<unknown> => call('create_table', { 1: struct(entry) });

export const dropEntry = (call: Call, database: string, table: string): Promise<unknown> =>
  call('drop_table', { 1: text(database), 2: text(table), 3: KEEPS_DATA });

/**
 * Hive 2.3.10 and Hive 4 apply it only while the entry points at `expected`. Other versions ignore the condition.
 * `old` is the entry as it is, if its name changes.
 */
export function alterEntry(call: Call, entry: Struct, expected: string, old = entry): Promise<unknown> {
  const context = {
    DO_NOT_UPDATE_STATS: 'true',
    expected_parameter_key: 'metadata_location',
    expected_parameter_value: expected,
  };
  return call('alter_table_with_environment_context', {
    1: old[2],
    2: old[1],
    3: struct(entry),
    4: struct({ 1: textMap(context) }),
  });
}
