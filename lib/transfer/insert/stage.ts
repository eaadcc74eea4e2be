// The second step of an insert or a merge: divide the source into one share for each writer.
import { codeOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { blameColumn } from '../../greengage/staging/bad-column.js';
import { readForeignTable } from '../../greengage/staging/foreign-table.js';
import { freeze, projection, readShares, type TableShare } from '../../greengage/staging/freeze.js';
import { markerOf } from '../../greengage/staging/horizons.js';
import { dropStagingTable, endReaders, hasStagingTable, stagingTable } from '../../greengage/staging/staging-table.js';
import { ensureOwnSchema } from '../../postgres/own-schema.js';
import { inTransaction, withSession, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import type { Ticket } from '../once/commit-once.js';
import { connectSource } from '../once/login.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { sharesInPlace } from './direct-shares.js';
import { stagingNameOf, targetLayoutOf, type InsertJob } from './job.js';
import { BUCKET_FUNCTIONS } from './partition-sql.js';
import { planInsert, stagedName, type InsertPlan } from './plan.js';
import type { InsertRequest } from './request.js';
import { requireSoundKeys } from './source-keys.js';

/** Staging meets such text only where it hashes a partition's value, or sends one to us. */
const NOT_UTF8 = ['22021', '22P05'];

export async function defineBucketFunctions(session: Session, { partitionKey }: InsertPlan): Promise<void> {
  if (partitionKey?.includes('pg_temp.')) await session.execute(BUCKET_FUNCTIONS);
}

/** Also those of earlier runs of the request, which were cut off before they could. */
export async function dropStaging(
  cluster: Cluster,
  { database, ticket }: { readonly database: string; readonly ticket: Pick<Ticket, 'snapshotId' | 'generation'> },
  upTo = ticket.generation,
): Promise<void> {
  if (upTo < 1) return;
  await withSession(cluster.connect(database), async (session) => {
    for (let generation = 1; generation <= upTo; generation++) {
      const name = stagingNameOf({ ...ticket, generation });
      await dropStagingTable(cluster, session, name);
      if (!(await hasStagingTable(session, markerOf(name)))) continue;
      // A frozen worker's lock is on the source, and so would not hold up the marker's drop.
      await endReaders(cluster, name);
      await dropStagingTable(cluster, session, markerOf(name));
    }
  });
}

/** Divides the source among writers. If an earlier attempt froze it, that stands: the table exists only once it is complete. */
export async function stageSource(
  cluster: Cluster,
  request: InsertRequest,
  job: InsertJob,
  owner: string,
): Promise<TableShare[]> {
  const session = await connectSource(cluster, job.database);
  const name = stagingTable(stagingNameOf(job.ticket));
  if (await hasStagingTable(session, stagingNameOf(job.ticket)))
    return readShares(cluster, session, name, await describeSelect(session, `SELECT * FROM ${name}`));

  await dropStaging(cluster, job, job.ticket.generation - 1);
  await ensureOwnSchema(session, STAGING_SCHEMA);
  const layout = targetLayoutOf(job.destination.table, (await loadJobTable(job)).metadata, job);
  const foreign = request.foreignTable ? await readForeignTable(session, request.foreignTable) : undefined;
  if (request.from !== undefined && !request.freeze) {
    const plan = await planInsert(cluster, session, request, layout, foreign);
    const shares = await sharesInPlace(cluster, session, request, plan, { name: stagingNameOf(job.ticket), owner });
    if (shares) return shares;
  }
  let plan: InsertPlan | undefined;
  return inTransaction(session, async () => {
    plan = await planInsert(cluster, session, request, layout, foreign);
    await defineBucketFunctions(session, plan);
    const shares = await freeze(cluster, session, name, plan, { owner, checksDisk: !request.skipDiskCheck });
    if (job.merge) await requireSoundKeys(session, name, layout.schema, plan.columns, job.keyIds);
    return shares;
  }).catch((error: unknown) => {
    if (!plan || !NOT_UTF8.includes(codeOf(error) ?? '')) throw error;
    return blameColumn(error, {
      connect: () => connectSource(cluster, job.database),
      from: projection(plan),
      columns: layout.schema.fields.map((field) => ({ name: field.name, sql: stagedName(field) })),
    });
  });
}
