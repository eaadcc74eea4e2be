// The commit of an insert or a merge.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { revalidate } from '../../iceberg/commit/revalidate.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports, type FileReport } from '../../iceberg/write/staged-files.js';
import type { Session } from '../../postgres/session.js';
import { mergeChange, type Matches } from '../merge/change.js';
import { commitOnce, type ProposedChange } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import { withCommitTarget } from '../once/ticketed-job.js';
import { totalChanges } from '../types/unfit.js';
import type { InsertJob } from './job.js';
import { overwriteChange } from './overwrite.js';
import type { WrittenShare } from './share.js';

/** All that a commit is made of. */
export interface InsertFiles {
  /** How many rows the source gave. */
  readonly rows: number;
  readonly written: readonly WrittenShare[];
  readonly matches?: Matches;
}

const keyReports = (written: readonly WrittenShare[]): FileReport[] => written.flatMap(({ keys }) => keys ?? []);

async function readFiles(
  table: Table,
  job: InsertJob,
  reports: readonly FileReport[],
  rows: number,
): Promise<DataFile[]> {
  const files = (await readReports(table, job.ticket.prefix, reports)).map(({ file }) => file);
  const found = sum(files.map(({ recordCount }) => recordCount));
  if (found !== rows) throw new Refusal(`The files hold ${found} rows in place of ${rows}. Nothing was committed.`);
  return files;
}

export function commitFiles(
  ledger: Session,
  job: InsertJob,
  { rows, written, matches }: InsertFiles,
): Promise<Receipt> {
  const { ticket, overwrite, merge } = job;
  const data = written.map((each) => each.data);
  const kept = [...data, ...(merge === 'equality-deletes' ? keyReports(written) : []), ...(matches?.reports ?? [])];
  if (matches?.trimming) kept.push(matches.trimming);
  const changedValues = totalChanges(written.flatMap((each) => each.changedValues ?? []));
  let added: DataFile[] | undefined;

  async function changeTo(table: Table): Promise<ProposedChange> {
    added ??= await readFiles(table, job, data, rows - sum(written.map(({ deletions = 0 }) => deletions)));
    revalidate(job.destination.table, table.metadata, job.schemaId, added);
    if (merge) return mergeChange(table, job, added, await readFiles(table, job, keyReports(written), rows), matches);
    return overwrite
      ? overwriteChange(table, ticket.branch, overwrite, added)
      : { added, standsAlone: job.standsAlone };
  }

  return withCommitTarget(ledger, job.destination, (target) =>
    commitOnce(target, ticket, { writers: kept.map(({ token }) => token), changedValues, changeTo }),
  );
}
