// Takes a piece on to cold, or removes it with all that it has left behind. Every step is safe to repeat.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { NOW } from '../../greengage/resize/older-transactions.js';
import { alterGently, type Waiting } from '../../greengage/tiering/exchange.js';
import { MAIN_BRANCH } from '../../iceberg/format/metadata.js';
import { stagingPrefix } from '../../iceberg/write/staged-files.js';
import { changeOffload, forgetOffload } from '../../ledger/offloads.js';
import { ensureRequestLedger, readRequest } from '../../ledger/requests.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { dropStaging } from '../insert/stage.js';
import { settleRequest, tableIdentity } from '../once/commit-once.js';
import { withCommitTarget } from '../once/ticketed-job.js';
import { addToMain, loadArchive, removeFromMain, unpinRows } from './archive.js';
import {
  describeRoot,
  externalOf,
  insertRequestOf,
  originOf,
  readPiece,
  recallSchemaOf,
  tagOf,
  type Piece,
  type TierJob,
} from './piece.js';
import { defineView, viewNameOf } from './view.js';

/** False if its commit may yet land. */
async function endInsert(cluster: Cluster, { database }: TierJob, { id, definition }: Piece): Promise<boolean> {
  const { metadata } = await loadArchive(definition);
  await ensureRequestLedger(cluster.session);
  const record = await readRequest(cluster.session, { target: tableIdentity(metadata), id: insertRequestOf(id) });
  if (!record) return true;
  const ticket = {
    ...record,
    snapshotId: record.token,
    prefix: stagingPrefix(metadata, record.token),
    branch: MAIN_BRANCH,
  };
  await dropStaging(cluster, { database, ticket });
  return !(await withCommitTarget(cluster.session, definition, (target) => settleRequest(target, ticket))).inDoubt;
}

const dropCopy = (session: Session, { id }: Piece): Promise<number> =>
  session.execute(`DROP SCHEMA IF EXISTS ${recallSchemaOf(id)} CASCADE`);

async function remove(session: Session, piece: Piece): Promise<void> {
  await session.execute(`DROP EXTERNAL TABLE IF EXISTS ${externalOf(piece.id)}`);
  await dropCopy(session, piece);
  await forgetOffload(session, piece.id);
}

/** Snapshots from before the recall still read the piece's branch. */
async function leaveView(cluster: Cluster, session: Session, job: TierJob, piece: Piece, since: string) {
  const view = await viewNameOf(session, [piece]);
  if (!view) return { result: piece };
  const root = await describeRoot(cluster, session, job);
  return alterGently(cluster, session, { ...job, table: view, since }, async () => {
    const left = await changeOffload(session, piece, { view: null });
    await defineView(cluster, session, root, view, { fills: job.fills });
    return left;
  });
}

const borrowedWarning = ({ id, definition: { leaf, table } }: Piece): string =>
  `${leaf} was offloaded from another database, which may still read it, so ${table} keeps its rows and the tag ${tagOf(id)}.`;

/** The result is warnings. After a wait, pass its `since` back. */
export async function settlePiece(
  cluster: Cluster,
  job: TierJob,
  { id, holder }: { readonly id: string; readonly holder: string },
  { takesOver, since }: { readonly takesOver?: boolean; readonly since?: string },
): Promise<{ readonly result: readonly string[] } | (Waiting & { readonly since: string })> {
  const session = await cluster.connect(job.database);
  const found = await readPiece(session, id);
  if (!found || found.state === 'cold' || (found.holder !== holder && !takesOver)) return { result: [] };
  const piece = await changeOffload(session, found, {
    holder,
    state: found.state === 'writing' ? 'discarded' : found.state,
  });

  const isOwn = piece.definition.origin === originOf(cluster, job);

  if (piece.state === 'discarded') {
    if (isOwn && !(await endInsert(cluster, job, piece))) return { result: [] };
    if (isOwn) await unpinRows(piece);
    await remove(session, piece);
    return { result: [] };
  }
  if (piece.state === 'recalled') {
    since ??= await queryValue<string>(session, NOW);
    const left = await leaveView(cluster, session, job, piece, since);
    if ('waitingFor' in left) return { ...left, since };
    const warnings = isOwn ? await removeFromMain(cluster.session, piece) : [borrowedWarning(piece)];
    if (isOwn) await unpinRows(piece);
    await remove(session, piece);
    return { result: warnings };
  }
  if (piece.state === 'exchanged' && isOwn) await addToMain(cluster.session, piece);
  await inTransaction(session, () =>
    dropCopy(session, piece).then(() => changeOffload(session, piece, { state: 'cold' })),
  );
  return { result: [] };
}
