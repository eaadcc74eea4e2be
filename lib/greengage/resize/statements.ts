import { codeOf } from '../../base/errors.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { ResizeOutcome } from '../cluster/redistribution.js';
import { setSegmentCount, withCatalogEditor } from './catalog-edit.js';
import { readTree, type TreeMember } from './relations.js';
import { analyze, resizeRelation, type RelationResize, type ResizeMethod } from './resize.js';
import { needsRehash, rehash } from './legacy-hash.js';
import { executeOnUsersPath } from './search-path.js';

/** A partition tree is altered through its root. */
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

const isNarrow = ({ segmentCount }: RelationResize, member: TreeMember): boolean =>
  member.pending && member.segmentCount! < segmentCount;

const expandByStatement: ResizeMethod = {
  async move(job, tree) {
    const { session, segmentCount } = job;
    const narrow = tree.filter((member) => isNarrow(job, member));
    if (narrow.some((member) => member.kind === 'materialized view' && !member.holdsRows)) {
      // EXPAND TABLE reads the view, which an unpopulated one refuses.
      return withCatalogEditor(session, (edit) => setSegmentCount(edit, narrow, segmentCount));
    }
    await alterEach(job, narrow, 'EXPAND TABLE');
    // What is left are random leaves, which get their root's key.
    for (const leaf of tree.filter((member) => member.pending && !isNarrow(job, member))) {
      const key = await queryValue<string>(session, 'SELECT pg_get_table_distributedby($1)', [tree[0]!.oid]);
      await executeOnUsersPath(session, `ALTER TABLE ${leaf.name} SET WITH (REORGANIZE = true) ${key}`);
    }
  },
};

/** Gives a tree the new size, by declaring its leaves random. */
const prepareLeaves: ResizeMethod = {
  isPreparation: true,
  move: (job, tree) => alterEach(job, tree, 'EXPAND PARTITION PREPARE'),
};

const SYNTAX_ERROR = '42601';

/** Random leaves would not keep a unique key, and those of a random table would not be told from finished ones. */
async function canGoLeafByLeaf(job: RelationResize, tree: readonly TreeMember[]): Promise<boolean> {
  if (tree[0]?.partitioning !== 'root' || tree.some(({ isUnique }) => isUnique)) return false;
  const sql = `SELECT count(*) > 0 FROM gp_distribution_policy WHERE localoid = $1 AND distkey::text <> ''`;
  return queryValue(job.session, sql, [tree[0].oid]);
}

export async function expandRelation(job: RelationResize, oid: number): Promise<ResizeOutcome> {
  const read = (): Promise<TreeMember[]> => readTree(job.session, job.dialect, job, oid);
  const tree = await read();
  if (!(await canGoLeafByLeaf(job, tree))) return resizeRelation(job, oid, expandByStatement);

  const partJob = { ...job, analyze: false };
  if (isNarrow(job, tree[0]!)) {
    const outcome = await resizeRelation(partJob, oid, prepareLeaves).catch((error: unknown) => {
      if (codeOf(error) !== SYNTAX_ERROR) throw error;
    });
    if (!outcome) return resizeRelation(job, oid, expandByStatement);
    if (outcome.state !== 'done') return outcome;
  }
  const leaves = (await read()).filter(({ holdsRows, partitioning }) => holdsRows && partitioning === 'part');
  for (const leaf of leaves.filter(({ pending }) => pending)) {
    const outcome = await resizeRelation(partJob, oid, expandByStatement, { ...leaf, share: 1 / leaves.length });
    if (outcome.state !== 'done') return outcome;
  }
  const warnings = job.analyze ? await analyze(job, tree) : [];
  return warnings.length > 0 ? { state: 'done', warning: warnings.join(' ') } : { state: 'done' };
}
