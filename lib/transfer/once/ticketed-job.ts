import { parseTableName } from '../../iceberg/catalog/catalog.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import type { Table } from '../../iceberg/table/table.js';
import type { Session } from '../../postgres/session.js';
import { loadTicketedTable, settleRequest, type CommitTarget, type Settlement, type Ticket } from './commit-once.js';

export interface Destination extends CatalogChoice {
  readonly table: string;
  readonly branch?: string;
}

/** What every step knows of a request that writes to an Iceberg table. Plain JSON, without rows or secrets. */
export interface TicketedJob {
  readonly destination: Destination;
  readonly ticket: Ticket;
  /** The files are written for these, whatever becomes of the table meanwhile. */
  readonly schemaId: number;
  readonly specId: number;
}

export const loadJobTable = ({ destination, ticket }: TicketedJob): Promise<Table> =>
  withCatalog(destination, (catalog) =>
    loadTicketedTable({ catalog, name: parseTableName(destination.table) }, ticket),
  );

/** Opens the destination's catalog for as long as `work` runs. */
export const withCommitTarget = <Result>(
  ledger: Session,
  destination: Destination,
  work: (target: CommitTarget) => Promise<Result>,
): Promise<Result> =>
  withCatalog(destination, (catalog) => work({ catalog, name: parseTableName(destination.table), ledger }));

export const settleJob = (ledger: Session, job: TicketedJob): Promise<Settlement> =>
  withCommitTarget(ledger, job.destination, (target) => settleRequest(target, job.ticket));
