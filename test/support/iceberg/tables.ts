// Builds tables file by file, with no cluster, and reads them back as `scan` does.
import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { writeSnapshot } from '../../../lib/iceberg/commit/snapshot.js';
import { alterTable } from '../../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../../lib/iceberg/evolve/change.js';
import { changeColumns } from '../../../lib/iceberg/evolve/columns.js';
import { parsePartitionBy, parseSortBy } from '../../../lib/iceberg/evolve/partition-by.js';
import { parseJson } from '../../../lib/iceberg/format/json.js';
import { currentSchema, currentSpec, dataFolder, newSnapshotId } from '../../../lib/iceberg/format/metadata.js';
import { listLeaf } from '../../../lib/iceberg/format/types.js';
import { assertRefUnchanged } from '../../../lib/iceberg/format/updates.js';
import { FILE_PATH_ID, POSITION_ID } from '../../../lib/iceberg/scan/delete-index.js';
import { sharesOf } from '../../../lib/iceberg/scan/fragments.js';
import { jsonLine, readLines } from '../../../lib/iceberg/scan/lines.js';
import { planScan } from '../../../lib/iceberg/scan/plan.js';
import { RowReader } from '../../../lib/iceberg/scan/reader.js';
import { resolveView } from '../../../lib/iceberg/scan/view.js';
import { writeQuery } from '../../../lib/iceberg/write/query-files.js';
import { fileStore } from '../../../lib/iceberg/write/sink.js';
import { tuplesOfText, TUPLE_HEADER } from '../../../lib/postgres/tuples.js';
import { ValueReader } from '../../../lib/transfer/types/value-reader.js';
import { writeRows } from '../../../lib/transfer/writer/rows.js';

/** From text such as `id long, tags list<string>`. */
export const schemaOf = (columns) =>
  changeColumns({ type: 'struct', 'schema-id': 0, fields: [] }, 0, { addColumn: [columns] });

export function definitionOf(columns, { partitionBy, sortBy, ...rest } = {}) {
  const schema = typeof columns === 'string' ? schemaOf(columns) : columns;
  return {
    schema,
    spec: partitionBy && { fields: parsePartitionBy(partitionBy, schema) },
    sortFields: sortBy && parseSortBy(sortBy, schema),
    ...rest,
  };
}

/** What the writer makes of one value's text. */
export const readValue = (column, text) => new ValueReader(column).read(tuplesOfText([[text]]).bytes, TUPLE_HEADER);

const newAttempt = () => ({ token: randomUUID(), announce: async () => {} });

/** The requirements and updates of a snapshot that adds these files. */
export async function appendOf(table, added, branch = 'main', summary = {}) {
  const identity = { snapshotId: newSnapshotId(), branch, summary };
  const { snapshot } = await writeSnapshot(table, newAttempt(), identity, { added });
  const updates = [
    { action: 'add-snapshot', snapshot },
    { action: 'set-snapshot-ref', 'ref-name': branch, type: 'branch', 'snapshot-id': snapshot['snapshot-id'] },
  ];
  return [[assertRefUnchanged(table.metadata, branch)], updates];
}

export async function scanText(duck, table, request = {}, lineOf = jsonLine) {
  const view = resolveView(table.metadata, request);
  const fragments = sharesOf((await planScan(table, view)).tasks, request.readers ?? 1).flatMap(
    (share) => share.fragments,
  );
  const reader = new RowReader(duck, table, view);
  let text = '';
  try {
    for await (const { bytes } of readLines(reader, fragments, lineOf(view.columns))) text += bytes;
  } finally {
    await reader.close();
  }
  return text;
}

export const jsonLines = (text) => text.split('\n').filter(Boolean).map(parseJson);

export const scanRows = async (duck, table, request) => jsonLines(await scanText(duck, table, request));

export async function buildTable(duck, catalog, columns, options = {}) {
  const name = { namespace: ['ns'], name: options.name ?? `t_${randomUUID().slice(0, 8)}` };
  const newStore = () => fileStore(built.table, newAttempt(), duck.scratch, { task: 0 });
  const built = {
    name,
    label: `ns.${name.name}`,
    table: await catalog.createTable(name, definitionOf(columns, options)),
    field: (column) => currentSchema(built.table.metadata).fields.find((field) => field.name === column),
    snapshotId: (ref = 'main') => String(built.table.metadata.refs[ref]['snapshot-id']),

    /** Rows are PostgreSQL's text for each value, or JSON for a nested one. With `key`, they are equality deletes of those columns. */
    write(rows, { key, spec = currentSpec(built.table.metadata) } = {}) {
      const fields = key?.map(built.field) ?? currentSchema(built.table.metadata).fields;
      const isJson = ({ type }, at) => !listLeaf(type) || (type.type && rows.some((row) => row[at]?.[0] === '['));
      const inputs = fields.map((field, at) => ({
        field,
        source: isJson(field, at) ? { builtin: 'json' } : undefined,
        sqlType: { float: 'float4', binary: 'bytea', timestamptz: 'timestamptz' }[field.type] ?? '',
      }));
      const deletes = key && { content: 'equality-deletes', equalityIds: fields.map(({ id }) => id) };
      const texts = rows.map((row) => row.map((value) => (value === null ? null : String(value))));
      return writeRows(newStore(), [texts], {
        columns: inputs,
        spec,
        ...deletes,
      });
    },

    /** The rows of another table's file, as a merge would write them again. */
    async rewrite(other, file) {
      const view = resolveView(other.table.metadata, {});
      const placement = { content: 'data', spec: currentSpec(built.table.metadata), partition: [] };
      let files;
      await new RowReader(duck, other.table, view).forEachQuery([{ task: { file, deletes: [] } }], async (sql) => {
        const rows = { fields: view.columns, select: `SELECT * EXCLUDE (pos) FROM (${sql})`, count: file.recordCount };
        files = await writeQuery(newStore(), duck, rows, placement);
      });
      return files;
    },

    /** A file from any DuckDB query, with no metrics. `ids` is COPY's FIELD_IDS, or nothing for a file without them. */
    async writeSql(select, ids, { copyOptions = '', fileName = `${randomUUID()}.parquet`, ...overrides } = {}) {
      const local = join(duck.scratch, 'made.parquet');
      const options = `FORMAT parquet${ids ? `, FIELD_IDS ${ids}` : ''}${copyOptions}`;
      const { rowsChanged } = await duck.connection.run(`COPY (${select}) TO '${local}' (${options})`);
      const [path, bytes] = [`${dataFolder(built.table.metadata)}/${fileName}`, await readFile(local)];
      await built.table.storage.write(path, bytes);
      const specId = built.table.metadata['default-spec-id'];
      const sizes = { recordCount: rowsChanged, sizeInBytes: bytes.length };
      return { content: 'data', format: 'PARQUET', path, specId, partition: [], ...sizes, ...overrides };
    },

    /** Takes `[data file, positions]` pairs of one partition. */
    positionDeletes(...pairs) {
      const [[{ specId, partition }]] = pairs;
      const selects = pairs.map(
        ([file, positions]) => `SELECT '${file.path}' AS file_path, unnest([${positions}])::BIGINT AS pos`,
      );
      const ids = `{file_path: ${FILE_PATH_ID}, pos: ${POSITION_ID}}`;
      return built.writeSql(selects.join(' UNION ALL '), ids, { content: 'position-deletes', specId, partition });
    },

    async commit(files, branch, summary) {
      built.table = await catalog.commit(name, ...(await appendOf(built.table, files, branch, summary)));
      return files;
    },
    append: async (rows, branch) => built.commit(await built.write(rows), branch),
    change: async (changeOf) => void (built.table = await commitChange(catalog, name, changeOf)),
    alter: (alteration) => built.change((metadata) => alterTable(metadata, alteration)),
    scan: (request) => scanRows(duck, built.table, request),
    /** The first column's values, in order. */
    ids: async (request) => (await built.scan(request)).map((row) => Object.values(row)[0]).sort((a, b) => a - b),
    plan: (request = {}) => planScan(built.table, resolveView(built.table.metadata, request)),
  };
  return built;
}

const fromRoot = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

export const runIceberg = (args, env = {}) =>
  execa(process.execPath, [fromRoot('dist/cli/ggflow.js'), 'iceberg', ...args], {
    reject: false,
    env: { GGFLOW_SANDBOX: '', GGFLOW_CATALOG: '', ...env },
  });

/** Runs a script under test/ with PyIceberg, and returns the JSON that it prints. */
export async function runPython(script, input) {
  const { stdout } = await execa(fromRoot('.tools/pyiceberg/bin/python'), [
    fromRoot(`test/${script}`),
    JSON.stringify(input),
  ]);
  return parseJson(stdout);
}
