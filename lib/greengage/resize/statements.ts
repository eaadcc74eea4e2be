import { queryValue, type Session } from '../../postgres/session.js';
import { setSegmentCount, withCatalogEditor } from './catalog-edit.js';
import { readTree, type TreeMember } from './relations.js';
import type { RelationResize, ResizeMethod } from './resize.js';
import { needsRehash, rehash } from './legacy-hash.js';
import { executeOnUsersPath } from './search-path.js';

/** A partition tree is altered through its root. Inheriting tables go one by one, as some may be done already. */
async function alterEach(
  { session, dialect }: RelationResize,
  members: readonly TreeMember[],
  action: string,
): Promise<void> {
  for (const { name, kind, partitioning } of members) {
    if (partitioning === 'part') continue;
    const table = partitioning === 'root' ? 'TABLE' : 'TABLE ONLY';
    const object = kind === 'external table' ? dialect.relations.externalTable : table;
    await executeOnUsersPath(session, `ALTER ${object} ${name} ${action}`);
  }
}

async function shrinkByStatement(job: RelationResize, tree: readonly TreeMember[], action: string): Promise<void> {
  const { session, segmentCount } = job;
  const members = tree.filter((member) => member.pending);
  // Early builds of REBALANCE change only a materialized view's policy, which loses rows.
  const view = members.find(({ kind, holdsRows }) => kind === 'materialized view' && holdsRows);
  const countView = async () => view && queryValue<string>(session, `SELECT count(*) FROM ${view.name}`);
  const before = await countView();
  await alterEach(job, members, `${action} ${segmentCount}`);
  if ((await countView()) !== before) {
    throw new Error(`${action} lost rows of ${view!.name}, so it was undone. Upgrade the server, or drop the view.`);
  }
  for (const member of members.filter(needsRehash)) await rehash(session, member);
}

const SHRINK_ACTIONS: Readonly<Record<string, string>> = { rebalance: 'REBALANCE', shrink: 'SHRINK TABLE TO' };

/** The server's own way to shrink a table, if its grammar has one. */
export async function probeShrinkStatement(session: Session): Promise<ResizeMethod | undefined> {
  const [keyword] = await session.query<{ word: string }>(
    'SELECT word FROM pg_get_keywords() WHERE word = ANY ($1) ORDER BY word',
    [Object.keys(SHRINK_ACTIONS)],
  );
  return keyword && { move: (job, tree) => shrinkByStatement(job, tree, SHRINK_ACTIONS[keyword.word]!) };
}

/** Gives leaves back the key of their root, which gpexpand's set-up took from them. */
async function rehashLeaves(job: RelationResize, root: TreeMember): Promise<void> {
  const { session, dialect, segmentCount } = job;
  const key = await queryValue<string>(session, 'SELECT pg_get_table_distributedby($1)', [root.oid]);
  for (const leaf of await readTree(session, dialect, job, root.oid)) {
    if (!leaf.pending || leaf.segmentCount !== segmentCount) continue;
    await executeOnUsersPath(session, `ALTER TABLE ${leaf.name} SET WITH (REORGANIZE = true) ${key}`);
  }
}

export const expandByStatement: ResizeMethod = {
  async move(job, tree) {
    const { session, segmentCount } = job;
    const narrow = tree.filter((member) => member.pending && member.segmentCount! < segmentCount);
    if (narrow.some((member) => member.kind === 'materialized view' && !member.holdsRows)) {
      // EXPAND TABLE reads the view, which an unpopulated one refuses.
      return withCatalogEditor(session, (edit) => setSegmentCount(edit, narrow, segmentCount));
    }
    await alterEach(job, narrow, 'EXPAND TABLE');
    const root = tree.find((member) => member.partitioning === 'root');
    if (root) await rehashLeaves(job, root);
  },
};
