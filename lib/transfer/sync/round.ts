// One round of a sync: a moment, the copies of the leaves that are due, and the plans.
import { range, sum } from '../../base/collections.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import type { TableShare } from '../../greengage/staging/freeze.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { readNotes, writeNotes } from '../../ledger/sync.js';
import { ensureOwnSchema } from '../../postgres/own-schema.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import type { InsertJob } from '../insert/job.js';
import { claimTicket } from '../once/commit-once.js';
import { copyLeaf, type CopyOrder } from './copy.js';
import { notesOf, readFailures, stagingPrefixOf, tableRequestsOf, type SyncJob } from './job.js';
import { withLook, type Look } from './look.js';
import { readPlans, shareName, type LeafCopy, type TablePlan } from './plan.js';
import { dropCopies } from './settle.js';
import type { Survey, SurveyedLeaf } from './survey.js';
import { findVanished, type Vanished } from './vanished.js';
import type { ShareOrder } from './write.js';

export interface Round {
  /** Whether every leaf that is due has a copy as of this round's moment. */
  readonly isLast: boolean;
  readonly time: string;
  readonly tables: number;
  readonly leavesCopied: number;
  readonly rowsCopied: number;
  /** How many activities write the copies, and how many compare rows. */
  readonly parts: number;
  readonly comparisons: number;
  readonly warnings: readonly string[];
}

/** With these, a sync stays within the 51,200 events of a workflow's history. The last round copies all that is left. */
const MOST_ROUNDS = 20;
const MOST_PARTS = 256;
const BYTES_PER_PART = 256 * 2 ** 20;
/** Of the leaves that one round copies, as they are stored. */
const BYTES_PER_SEGMENT = 8 * 2 ** 30;
const MOST_WARNINGS = 100;

const ADVICE = 'Correct it, allow a change with --unfit, or leave the table out with --exclude.';

const copyEvidenceOf = ({ evidence, after }: SurveyedLeaf): string => JSON.stringify([evidence, after?.value]);

/** The leaves to copy now. One that was copied and has changed again waits for the last round, or there might be none. */
function chooseOrders(
  due: readonly CopyOrder[],
  isFresh: (order: CopyOrder) => boolean,
  mostLeaves: number,
  mostBytes: number,
) {
  const fresh = due.filter(isFresh);
  let bytes = 0;
  const fitting = fresh.filter((order, at) => {
    bytes += order.bytes;
    return at === 0 || (at < mostLeaves && bytes <= mostBytes);
  });
  return fitting.length === fresh.length ? due : fitting;
}

interface Copies {
  /** By the identity of the table and the leaf's oid, those of earlier rounds too. */
  readonly copies: Map<string, LeafCopy>;
  readonly shares: { readonly table: string; readonly name: string; readonly share: TableShare }[];
  readonly leavesCopied: number;
  readonly isLast: boolean;
}

const keyOf = ({ identity, specId }: Pick<TablePlan, 'identity' | 'specId'>, oid: number): string =>
  `${identity} ${specId} ${oid}`;

async function copyDue(
  cluster: Cluster,
  job: SyncJob,
  { session, surveys, forTable }: Look,
  { round, owner, earlier }: { readonly round: number; readonly owner: string; readonly earlier: readonly TablePlan[] },
): Promise<Copies> {
  const copies = new Map<string, LeafCopy>();
  for (const plan of earlier) for (const { oid, copy } of plan.leaves) if (copy) copies.set(keyOf(plan, oid), copy);
  const due: CopyOrder[] = [];
  for (const survey of surveys) {
    for (const leaf of survey.leaves) {
      if (!leaf.isDue || copies.get(keyOf(survey, leaf.oid))?.evidence === copyEvidenceOf(leaf)) continue;
      const bytes = await queryValue<number>(session, 'SELECT coalesce(pg_relation_size($1::oid), 0)::float8', [
        leaf.oid,
      ]);
      due.push({ survey, leaf, bytes });
    }
  }
  if (due.length === 0) return { copies, shares: [], leavesCopied: 0, isLast: true };

  const routes = await cluster.staging.routes(session);
  const isFresh = ({ survey, leaf }: CopyOrder): boolean => !copies.has(keyOf(survey, leaf.oid));
  const orders =
    round < MOST_ROUNDS ? chooseOrders(due, isFresh, job.copyAtOnce, BYTES_PER_SEGMENT * routes.length) : due;
  const shares: Copies['shares'] = [];
  for (const [turn, order] of orders.entries()) {
    const { table } = order.survey;
    const name = `${stagingPrefixOf(job)}${job.claim.generation}_${round}_${turn}`;
    const options = { name, turn, owner, routes, checksDisk: !job.skipDiskCheck };
    const made = await forTable(table, () => copyLeaf(cluster, session, order, options));
    if (!made) continue;
    const copy = {
      name,
      evidence: copyEvidenceOf(order.leaf),
      shares: made.length,
      rows: sum(made.map(({ rows }) => rows)),
    };
    copies.set(keyOf(order.survey, order.leaf.oid), copy);
    shares.push(...made.map((share, at) => ({ table, name: shareName(name, at), share })));
  }
  return { copies, shares, leavesCopied: orders.length, isLast: orders.length === due.length };
}

async function claimJob(ledger: Session, job: SyncJob, holder: string, survey: Survey): Promise<InsertJob> {
  const { table, identity, metadata, specId, unfit } = survey;
  const request = {
    target: identity,
    id: tableRequestsOf(job) + job.claim.generation,
    label: table,
    fingerprint: 'sync',
    holder,
  };
  return {
    destination: { catalog: job.catalog, warehouse: job.warehouse, table },
    database: job.database,
    ticket: await claimTicket(ledger, metadata, request),
    schemaId: metadata['current-schema-id'],
    specId,
    strategy: 'fanout',
    advice: ADVICE,
    unfit,
  };
}

function planOf(survey: Survey, { copies, isLast }: Copies, job?: InsertJob, earlier?: TablePlan): TablePlan {
  const { table, source, identity, specId, basis, emptied, comparesRows, lastTag, columns } = survey;
  const leaves = survey.leaves.map(({ oid, evidence, partitions, watermark, role, isDue }) => {
    const copy = isDue || !isLast ? copies.get(keyOf(survey, oid)) : undefined;
    return { oid, evidence, partitions, watermark, role, copy };
  });
  const changes = [...(earlier?.changes ?? []), ...survey.changes];
  return { table, source, identity, specId, basis, emptied, comparesRows, lastTag, columns, leaves, job, changes };
}

function intoParts(orders: readonly ShareOrder[], parallel: number): ShareOrder[][] {
  const bytes = sum(orders.map(({ share }) => share.bytes));
  const count = Math.min(orders.length, MOST_PARTS, Math.max(parallel, Math.ceil(bytes / BYTES_PER_PART)));
  const largestFirst = orders.toSorted((left, right) => right.share.bytes - left.share.bytes);
  return range(count).map((part) => largestFirst.filter((_, at) => at % count === part));
}

/** Rounds count from 1. Safe to repeat: a round stands once its notes are written, and is else begun anew. */
export async function takeRound(
  cluster: Cluster,
  job: SyncJob,
  round: number,
  { holder, owner }: { readonly holder: string; readonly owner: string },
): Promise<Round> {
  const ledger = await cluster.connect();
  const readRound = async () => (await readNotes<Round>(ledger, notesOf(job), 'round/')).get(String(round));
  const done = await readRound();
  if (done) return done;
  await withSession(cluster.connect(job.database), async (session) => {
    await ensureOwnSchema(session, STAGING_SCHEMA);
    await dropCopies(cluster, session, job);
  });
  const earlier = await readPlans(ledger, job, { round: round - 1 });
  const known = await readFailures(ledger, job);
  const failures = new Map(known);
  const { look, copied, vanished } = await withCatalog(job, (catalog) =>
    withLook(cluster, job, { catalog, isDryRun: false, failures }, async (look) => ({
      look,
      copied: await copyDue(cluster, job, look, { round, owner, earlier }),
      vanished: findVanished(job, look),
    })),
  );

  const earlierOf = new Map(earlier.map((plan) => [plan.table, plan]));
  const plans = new Map<string, TablePlan>();
  for (const survey of look.surveys.filter(({ table }) => !failures.has(table))) {
    const tableJob = survey.isIdle ? undefined : await claimJob(ledger, job, holder, survey);
    plans.set(survey.table, planOf(survey, copied, tableJob, earlierOf.get(survey.table)));
  }
  const orders = copied.shares.flatMap(({ table, ...order }) =>
    plans.has(table) ? { ...order, job: plans.get(table)!.job! } : [],
  );
  const parts = intoParts(orders, job.parallel);
  const result: Round = {
    isLast: copied.isLast,
    time: look.time,
    tables: look.sources.length,
    leavesCopied: copied.leavesCopied,
    rowsCopied: sum(orders.map(({ share }) => share.rows)),
    parts: parts.length,
    comparisons: Math.min(job.parallel, [...plans.values()].filter(({ comparesRows }) => comparesRows).length),
    warnings: look.warnings.slice(0, MOST_WARNINGS),
  };
  const notes: Record<string, Round | TablePlan | ShareOrder[] | Vanished[] | string> = { [`round/${round}`]: result };
  notes[`vanished/${round}/`] = vanished;
  for (const [table, plan] of plans) notes[`plan/${round}/${table}`] = plan;
  for (const [part, some] of parts.entries()) notes[`part/${round}/${part}/`] = some;
  for (const [table, failure] of failures) if (!known.has(table)) notes[`failure/${table}`] = failure;
  await writeNotes(ledger, notesOf(job), notes);
  const standing = await readRound();
  if (!standing) throw new Error('A writer of an earlier round was still at work.');
  return standing;
}
