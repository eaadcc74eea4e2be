// The Iceberg table's side of an offload: the tag of each piece, and the main branch that has them all.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { counted } from '../../base/phrases.js';
import { commandLine } from '../../base/shell.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { rangeCondition } from '../../greengage/tiering/partitions.js';
import type { TableFacts } from '../../greengage/tiering/tables.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import { commitChange } from '../../iceberg/evolve/change.js';
import { dropRef } from '../../iceberg/evolve/refs.js';
import { TableExists } from '../../iceberg/format/errors.js';
import { MAIN_BRANCH, currentSchema, refByName, snapshotOfRef } from '../../iceberg/format/metadata.js';
import { assertRefUnchanged } from '../../iceberg/format/updates.js';
import { coldTagsOf, filesOfTag } from '../../iceberg/maintain/cold-tags.js';
import { planScan } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import { viewWithin } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { ensureRequestLedger, fingerprintOf } from '../../ledger/requests.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import { defineLike } from '../insert/create.js';
import { requireWritable } from '../insert/writable.js';
import { claimTicket, commitOnce, settleRequest, tableIdentity, type ProposedChange } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import { withCommitTarget, type Destination } from '../once/ticketed-job.js';
import { followPartitioning } from '../sync/partitioning.js';
import { loadIfThere } from '../sync/target.js';
import { leafOf, matchColumns } from '../types/columns.js';
import { tagOf, type Piece, type PieceDefinition, type TierJob } from './piece.js';

/** A tag's own age comes before the table's `history.expire.max-ref-age-ms`. */
const A_THOUSAND_YEARS_MS = 1000 * 365 * 86_400_000;

export const loadArchive = (destination: Destination): Promise<Table> =>
  withCatalog(destination, (catalog) => catalog.loadTable(parseTableName(destination.table)));

/** Creates the Iceberg table, or checks the one that is there. Returns what a person should know. */
export function prepareArchive(
  cluster: Cluster,
  session: Session,
  job: TierJob,
  root: TableFacts,
  isDryRun = false,
): Promise<string[]> {
  return withCatalog(job, async (catalog) => {
    const columns = await describeSelect(session, `SELECT * FROM ${root.sql}`);
    const existing = await loadIfThere(catalog, job.table);
    if (existing) {
      requireWritable(job.table, existing);
      matchColumns(job.table, currentSchema(existing), columns);
      return [];
    }
    // A decimal would bring 1.5 back as 1.500000000000000000.
    const loose = columns.filter(({ type }) => leafOf(type).builtin === 'numeric' && leafOf(type).modifier < 0);
    const type = loose.map(
      (column) => `${escapeIdentifier(column.name)}=${column.type.element ? 'list<string>' : 'string'}`,
    );
    const { definition, notices } = await defineLike(cluster, session, { like: root.sql, type });
    const spec = await followPartitioning(session, cluster.dialect, root.oid, definition.schema);
    if (!isDryRun)
      await catalog.createTable(parseTableName(job.table), { ...definition, spec }).catch((error: unknown) => {
        if (!(error instanceof TableExists)) throw error;
      });
    return [
      ...notices,
      ...loose.map(
        ({ name }) => `Column "${name}" becomes a string: a numeric without a precision fits no decimal exactly.`,
      ),
    ];
  });
}

async function countRows(table: Table, ref: string, { range }: PieceDefinition, signal: AbortSignal): Promise<number> {
  const request = { select: escapeIdentifier(range.column), where: rangeCondition(range) };
  const view = viewWithin(snapshotOfRef(table.metadata, ref), currentSchema(table.metadata), request);
  const fragments = (await planScan(table, view, { signal })).tasks.map((task) => ({ task }));
  let count = 0;
  if (fragments.length > 0)
    await withDuck({ signal }, (duck) =>
      new RowReader(duck, table, view, signal).forEachQuery(fragments, async (rows) => {
        count += Number((await duck.connection.runAndReadAll(`SELECT count(*) FROM (${rows})`)).getRows()[0]![0]);
      }),
    );
  return count;
}

const deletionOf = ({ table, range }: PieceDefinition): string =>
  commandLine(['ggflow', 'iceberg', 'delete', table, '--where', rangeCondition(range)]);

/** Rows that came some other way may be the leaf's own, and other engines would then see them twice. */
export async function refuseStrayRows(definition: PieceDefinition, signal: AbortSignal): Promise<void> {
  const table = await loadArchive(definition);
  const all = await countRows(table, MAIN_BRANCH, definition, signal);
  const cold = [];
  for (const tag of all > 0 ? coldTagsOf(table.metadata) : [])
    cold.push(await countRows(table, tag, definition, signal));
  if (all <= sum(cold)) return;
  throw new Refusal(
    `${definition.table} already has ${counted(all - sum(cold), 'row')} in the range of ${definition.leaf} that no cold leaf accounts for. ` +
      `Offload to another table, or delete them: ${deletionOf(definition)}`,
  );
}

/** Turns the branch that the insert made into a tag. */
export function pinRows({ id, definition }: Piece): Promise<Table> {
  const name = tagOf(id);
  return withCatalog(definition, (catalog) =>
    commitChange(catalog, parseTableName(definition.table), (metadata) => {
      const ref = refByName(metadata, name);
      if (ref?.type !== 'branch') return { requirements: [], updates: [] };
      const tag = { type: 'tag', 'snapshot-id': ref['snapshot-id'], 'max-ref-age-ms': A_THOUSAND_YEARS_MS } as const;
      return {
        requirements: [assertRefUnchanged(metadata, name)],
        updates: [{ action: 'set-snapshot-ref', 'ref-name': name, ...tag }],
      };
    }),
  );
}

export async function unpinRows({ id, definition }: Piece): Promise<void> {
  await withCatalog(definition, (catalog) =>
    commitChange(catalog, parseTableName(definition.table), (metadata) =>
      refByName(metadata, tagOf(id)) ? dropRef(metadata, tagOf(id)) : { requirements: [], updates: [] },
    ),
  );
}

function commitToMain(
  ledger: Session,
  { id, holder, definition }: Piece,
  kind: string,
  change: ProposedChange,
): Promise<Receipt> {
  return withCommitTarget(ledger, definition, async (target) => {
    const { metadata } = await target.catalog.loadTable(target.name);
    const request = {
      target: tableIdentity(metadata),
      id: `${kind}-${id}`,
      label: definition.table,
      fingerprint: fingerprintOf({ kind }),
      holder,
    };
    await ensureRequestLedger(ledger);
    const ticket = await claimTicket(ledger, metadata, request);
    const receipt = await commitOnce(target, ticket, { writers: [], changeTo: () => Promise.resolve(change) });
    await settleRequest(target, ticket);
    return receipt;
  });
}

export async function addToMain(ledger: Session, piece: Piece): Promise<void> {
  const added = await filesOfTag(await loadArchive(piece.definition), tagOf(piece.id));
  // As after a cherry-pick, this tells Java's expiry that the other snapshot's files live on.
  await commitToMain(ledger, piece, 'archive', {
    added,
    summary: { 'source-snapshot-id': piece.definition.written!.snapshotId },
  });
}

/** Returns warnings. */
export async function removeFromMain(ledger: Session, piece: Piece): Promise<string[]> {
  const { id, definition } = piece;
  const paths = new Set((await filesOfTag(await loadArchive(definition), tagOf(id))).map(({ path }) => path));
  if (paths.size === 0) return [];
  const { deletedFiles } = await commitToMain(ledger, piece, 'recall', {
    added: [],
    removes: ({ file }) => paths.has(file.path),
  });
  if (deletedFiles >= paths.size) return [];
  return [
    `Files of ${definition.leaf} have been rewritten in ${definition.table}, which may still have those rows. ` +
      `This deletes all that it has in the leaf's range: ${deletionOf(definition)}`,
  ];
}
