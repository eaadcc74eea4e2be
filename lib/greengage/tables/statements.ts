import { queryValue, type Session } from '../session.js';
import { setSegmentCount, withCatalogEditor } from './catalog-edit.js';
import { readTree, type Member } from './relations.js';
import type { Job, Method } from './resize.js';
import { executeOnUsersPath } from './search-path.js';

/** A partition tree is altered through its root. Inheriting tables go one by one, as some may be done already. */
async function alterEach({ session, dialect }: Job, members: readonly Member[], action: string): Promise<void> {
  for (const { name, kind, partitioning } of members) {
    if (partitioning === 'part') continue;
    const only = partitioning === 'root' ? '' : 'ONLY';
    const external = kind === 'external table' && dialect.family === 'greengage6';
    await executeOnUsersPath(session, `ALTER ${external ? 'EXTERNAL TABLE' : `TABLE ${only}`} ${name} ${action}`);
  }
}

const SHRINK_ACTIONS: Readonly<Record<string, string>> = { rebalance: 'REBALANCE', shrink: 'SHRINK TABLE TO' };

/** The server's own way to shrink a table, if its grammar has one. */
export async function probeShrinkStatement(session: Session): Promise<Method | undefined> {
  const [keyword] = await session.query<{ word: string }>(
    'SELECT word FROM pg_get_keywords() WHERE word = ANY ($1) ORDER BY word',
    [Object.keys(SHRINK_ACTIONS)],
  );
  if (!keyword) return undefined;
  return {
    move: (job, tree) =>
      alterEach(
        job,
        tree.filter((member) => member.pending),
        `${SHRINK_ACTIONS[keyword.word]} ${job.segmentCount}`,
      ),
  };
}

/** Gives leaves back the key of their root, which gpexpand's set-up took from them. */
async function rehashLeaves({ session }: Job, root: Member, leaves: readonly Member[]): Promise<void> {
  const key = await queryValue<string>(session, 'SELECT pg_get_table_distributedby($1)', [root.oid]);
  for (const { name } of leaves) {
    await executeOnUsersPath(session, `ALTER TABLE ${name} SET WITH (REORGANIZE = true) ${key}`);
  }
}

export const expandByStatement: Method = {
  async move(job, tree) {
    const { session, segmentCount } = job;
    const pending = tree.filter((member) => member.pending);
    const narrow = pending.filter((member) => member.segmentCount! < segmentCount);
    if (narrow.some((member) => member.kind === 'materialized view' && !member.holdsRows)) {
      // EXPAND TABLE reads the view, which an unpopulated one refuses.
      return withCatalogEditor(session, (edit) => setSegmentCount(edit, narrow, segmentCount));
    }
    await alterEach(job, narrow, 'EXPAND TABLE');
    const root = tree.find((member) => member.partitioning === 'root');
    if (root) await rehashLeaves(job, root, await randomLeaves(job, root));
  },
};

async function randomLeaves(job: Job, root: Member): Promise<Member[]> {
  const tree = await readTree(job.session, job.dialect, job, root.oid);
  return tree.filter((member) => member.pending && member.holdsRows && member.segmentCount === job.segmentCount);
}
