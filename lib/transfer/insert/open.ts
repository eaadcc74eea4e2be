// The first step of an insert or a merge: check the request against the table, and claim it.
import { messageOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { parseKey } from '../../iceberg/evolve/key.js';
import { MAIN_BRANCH, currentSchema } from '../../iceberg/format/metadata.js';
import { pathTo } from '../../iceberg/format/schema.js';
import type { Table } from '../../iceberg/table/table.js';
import { discardLosers, stagingPrefix } from '../../iceberg/write/staged-files.js';
import { fingerprintOf, readRequest, type RequestKey } from '../../ledger/requests.js';
import { holdSnapshot } from '../../ledger/snapshot-holds.js';
import { mergeModeOf } from '../merge/mode.js';
import { claimTicket, findEarlierReceipt, requireBranch, tableIdentity } from '../once/commit-once.js';
import { PADDING_PROPERTY, keyPaddingOf } from '../once/key-padding.js';
import { connectSource } from '../once/login.js';
import type { Receipt } from '../once/receipt.js';
import type { Destination } from '../once/ticketed-job.js';
import { parseUnfit } from '../types/unfit.js';
import { explainInsert, type Explanation } from './explain.js';
import { targetLayoutOf, type InsertJob } from './job.js';
import { checkOverwrite } from './overwrite.js';
import { planInsert } from './plan.js';
import { resolveDestination, type InsertRequest } from './request.js';
import { defineBucketFunctions, dropStaging } from './stage.js';
import { requireWritable } from './writable.js';

export type InsertOpening = { readonly table: string; readonly warnings: readonly string[] } & (
  | { readonly job: InsertJob }
  | { readonly receipt: Receipt; readonly destination?: Destination }
  | { readonly explanation: Explanation }
);

const FOR_OFFLOAD = {
  standsAlone: true,
  advice: 'Correct it, or offload to a table that was created with another --type for the column.',
};

/** How the rows are spread and written does not change what the table comes to hold, so it does not count. */
function requestFingerprint(request: InsertRequest, branch = MAIN_BRANCH): string {
  const { kind, database, from, query, overwrite, overwriteWhere, deleteWhen, key } = request;
  return fingerprintOf({
    kind,
    database,
    from,
    query,
    overwrite,
    overwriteWhere,
    deleteWhen,
    key,
    branch,
    unfit: request.unfit?.join('\n'),
  });
}

/** A run that never learned of its commit has left its staging table and its notes. */
async function tidyAfter(cluster: Cluster, database: string, table: Table, key: RequestKey, { attempt }: Receipt) {
  const record = await readRequest(cluster.session, key);
  if (!record) return;
  await dropStaging(cluster, { database, ticket: { snapshotId: record.token, generation: record.generation } });
  if (attempt) await discardLosers(table.storage, stagingPrefix(table.metadata, record.token), attempt);
}

/** Refuses whatever can be known to fail. With `holder`, which names the run, it claims the request; else it explains. */
export async function openInsertJob(cluster: Cluster, request: InsertRequest, holder?: string): Promise<InsertOpening> {
  const session = await connectSource(cluster, request.database);
  const { destination, foreign } = await resolveDestination(session, request);
  const { table: label, branch = MAIN_BRANCH } = destination;
  const warnings: string[] = [];
  const warn = (warning: string): void => void warnings.push(warning);
  const table = await withCatalog(destination, (catalog) => catalog.loadTable(parseTableName(label)), warn);
  const { metadata } = table;
  const asked = {
    target: tableIdentity(metadata),
    id: request.requestId,
    label,
    fingerprint: requestFingerprint(request, branch),
  };
  const receipt = holder && (await findEarlierReceipt(cluster.session, metadata, asked));
  if (receipt) {
    await tidyAfter(cluster, request.database, table, asked, receipt).catch((error: unknown) =>
      warn(`What an earlier run left behind could not be removed: ${messageOf(error)}`),
    );
    return { table: label, warnings, receipt, destination };
  }

  requireWritable(label, metadata, request.forceParquet);
  requireBranch(metadata, branch);
  const chosenIds =
    request.key === undefined ? undefined : parseKey(request.key, currentSchema(metadata)).map(({ id }) => id);
  let merge = request.kind === 'merge' ? mergeModeOf(label, metadata, request.equalityDeletes, chosenIds) : undefined;
  const ids = { schemaId: metadata['current-schema-id'], specId: metadata['default-spec-id'] };
  const layout = targetLayoutOf(label, metadata, ids);
  const plan = await planInsert(cluster, session, request, layout, foreign);
  const keyIds = chosenIds ?? layout.schema['identifier-field-ids'] ?? [];
  const keyColumnIds = keyIds.flatMap((id) => pathTo(layout.schema, id)?.[0]!.id ?? []);
  const unfit = parseUnfit(request.unfit, layout.schema.fields, { keyIds: keyColumnIds });
  const keyPadding = merge && keyPaddingOf(metadata, branch, keyIds, plan.charIds);
  if (merge === 'equality-deletes' && keyPadding) {
    merge = 'position-deletes';
    warn(
      `${label} may hold keys with the padding of char(n), which an equality delete would miss, so position deletes are written. ` +
        `If it holds none, set its property ${PADDING_PROPERTY} to significant.`,
    );
  }
  const replaces = request.overwrite || request.overwriteWhere !== undefined;
  const overwrite = replaces ? await checkOverwrite(table, branch, request.overwriteWhere, plan.charIds) : undefined;
  const opened = { table: label, warnings: [...warnings, ...plan.warnings] };
  if (!holder) {
    await defineBucketFunctions(session, plan);
    return {
      ...opened,
      explanation: await explainInsert(cluster, session, plan, {
        spec: layout.spec,
        policy: unfit,
        keyIds: keyColumnIds,
      }),
    };
  }
  await holdSnapshot(cluster.session, holder, overwrite?.partitions?.snapshotId, true);
  const ticket = await claimTicket(cluster.session, metadata, { ...asked, holder }, branch);
  const { database, writer: strategy = 'fanout' } = request;
  return {
    ...opened,
    job: {
      destination,
      database,
      ticket,
      ...ids,
      strategy,
      overwrite,
      merge,
      keyIds: chosenIds,
      keyPadding,
      unfit,
      ...(request.isOffload && FOR_OFFLOAD),
    },
  };
}
