// The last steps of an export: its commit, and cleaning up.
import { Refusal } from '../../base/errors.js';
import type { Session } from '../../postgres/session.js';
import { sum } from '../../base/collections.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { commitOnce, settle, type Settlement, type Target } from '../once/commit-once.js';
import { overwriting } from './overwrite.js';
import type { Receipt } from '../once/receipt.js';
import { revalidate } from '../../iceberg/commit/revalidate.js';
import type { Change } from '../../iceberg/commit/snapshot.js';
import { readReports, type Report } from '../../iceberg/write/staged-files.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { merging, type Matches } from '../merge/change.js';
import type { Table } from '../../iceberg/table/table.js';
import type { Job } from './open.js';
import type { Written } from './share.js';

/** All that a commit is made of. */
export interface Work {
  /** How many rows the source gave. */
  readonly rows: number;
  readonly written: readonly Written[];
  readonly matches?: Matches;
}

const withTarget = <Result>(ledger: Session, { destination }: Job, work: (target: Target) => Promise<Result>) =>
  withCatalog(destination, (catalog) => work({ catalog, name: parseTableName(destination.table), ledger }));

const keyReports = (written: readonly Written[]): Report[] => written.flatMap(({ keys }) => keys ?? []);

async function readFiles(table: Table, job: Job, reports: readonly Report[], rows: number): Promise<DataFile[]> {
  const files = (await readReports(table, job.ticket.prefix, reports)).map(({ file }) => file);
  const found = sum(files.map(({ recordCount }) => recordCount));
  if (found !== rows) throw new Refusal(`The files hold ${found} rows in place of ${rows}. Nothing was committed.`);
  return files;
}

export function commitExport(ledger: Session, job: Job, { rows, written, matches }: Work): Promise<Receipt> {
  const { ticket, overwrite, merge } = job;
  const data = written.map((each) => each.data);
  const kept = [...data, ...(merge === 'equality-deletes' ? keyReports(written) : []), ...(matches?.reports ?? [])];
  let added: DataFile[] | undefined;

  async function changeTo(table: Table): Promise<Change> {
    added ??= await readFiles(table, job, data, rows - sum(written.map(({ deletions = 0 }) => deletions)));
    revalidate(job.destination.table, table.metadata, job.schemaId, added);
    if (merge) return merging(table, job, added, await readFiles(table, job, keyReports(written), rows), matches);
    return overwrite ? overwriting(table, ticket.branch, overwrite, added) : { added };
  }

  return withTarget(ledger, job, (target) =>
    commitOnce(target, ticket, { writers: kept.map(({ token }) => token), changeTo }),
  );
}

export const settleExport = (ledger: Session, job: Job): Promise<Settlement> =>
  withTarget(ledger, job, (target) => settle(target, job.ticket));
