// The first step of a delete: check its filter against the table, and claim the request.
import { Refusal } from '../../base/errors.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { parseFilter } from '../../iceberg/expression/bind.js';
import { termsOf, type Predicate } from '../../iceberg/expression/predicate.js';
import { MAIN_BRANCH, currentSchema, schemaById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { fieldById } from '../../iceberg/format/schema.js';
import { chooseSnapshot } from '../../iceberg/scan/view.js';
import { fingerprintOf } from '../../ledger/requests.js';
import type { Session } from '../../postgres/session.js';
import { bindFilter } from '../insert/overwrite.js';
import { requireWritable } from '../insert/writable.js';
import { whyCopyOnWrite } from '../merge/mode.js';
import { claimTicket, findEarlierReceipt, requireBranch, tableIdentity } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import type { Destination, TicketedJob } from '../once/ticketed-job.js';

export interface DeleteRequest extends Destination {
  readonly where: string;
  readonly requestId: string;
  readonly forceParquet?: boolean;
}

export interface DeleteJob extends TicketedJob {
  readonly where: string;
  /** Copy-on-write. Otherwise position deletes are written. */
  readonly rewrites: boolean;
}

export type DeleteOpening = { readonly warnings: readonly string[] } & (
  { readonly job: DeleteJob } | { readonly receipt: Receipt }
);

export function filterOf(metadata: TableMetadata, job: DeleteJob): Predicate {
  const filter = bindFilter(metadata, job);
  const dropped = termsOf(filter).find(({ id }) => !fieldById(currentSchema(metadata), id));
  if (!dropped) return filter;
  const { name } = fieldById(schemaById(metadata, job.schemaId), dropped.id)!;
  throw new Refusal(`Column "${name}" was dropped from ${job.destination.table} meanwhile. Nothing was deleted.`);
}

/** `holder` names the run. */
export async function openDelete(ledger: Session, request: DeleteRequest, holder: string): Promise<DeleteOpening> {
  const { table: label, catalog, warehouse, branch = MAIN_BRANCH, where } = request;
  const warnings: string[] = [];
  const warn = (warning: string): void => void warnings.push(warning);
  const { metadata } = await withCatalog(request, (opened) => opened.loadTable(parseTableName(label)), warn);
  const fingerprint = fingerprintOf({ kind: 'delete', where, branch });
  const asked = { target: tableIdentity(metadata), id: request.requestId, label, fingerprint };
  const receipt = await findEarlierReceipt(ledger, metadata, asked);
  if (receipt) return { warnings, receipt };

  requireWritable(label, metadata, request.forceParquet);
  chooseSnapshot(metadata, { ref: branch });
  requireBranch(metadata, branch);
  parseFilter(where, currentSchema(metadata));
  const rewrites = whyCopyOnWrite(metadata, 'delete') !== undefined;
  const job = {
    destination: { table: label, catalog, warehouse, branch },
    ticket: await claimTicket(ledger, metadata, { ...asked, holder }, branch),
    schemaId: metadata['current-schema-id'],
    specId: metadata['default-spec-id'],
    where,
    rewrites,
  };
  return { warnings, job };
}
