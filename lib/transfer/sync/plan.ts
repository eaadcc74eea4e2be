// What a round has decided for one table, and the files that come of it.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { partitionKey } from '../../iceberg/format/partition.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports } from '../../iceberg/write/staged-files.js';
import { readNotes } from '../../ledger/sync.js';
import type { Session } from '../../postgres/session.js';
import type { InsertJob } from '../insert/job.js';
import type { WrittenShare } from '../insert/share.js';
import { notesOf, readFailures, type SyncRun } from './job.js';
import type { Mirror, MirroredLeaf } from './mirror.js';
import type { LeafRole } from './reading.js';

/** A leaf's rows in a staging table, and later in files. */
export interface LeafCopy {
  /** Of the staging table. */
  readonly name: string;
  /** The leaf's when it was copied, and where the copy starts if it is only of new rows. */
  readonly evidence: string;
  readonly shares: number;
  readonly rows: number;
}

/** Its partitions are those of its record. */
export interface PlannedLeaf extends MirroredLeaf {
  readonly role: LeafRole;
  readonly copy?: LeafCopy;
}

export interface TablePlan extends Pick<Mirror, 'table' | 'source' | 'columns' | 'specId'> {
  readonly identity: string;
  /** The snapshot that the plan starts from. Unset if the table had none. */
  readonly basis?: string;
  /** The keys of the partitions to empty. Unset for all. */
  readonly emptied?: readonly string[];
  readonly leaves: readonly PlannedLeaf[];
  /** Unset if there is nothing to write or commit. */
  readonly job?: InsertJob;
  /** Whether only the rows that differ are to be written. */
  readonly comparesRows: boolean;
  /** The tag of the table's last sync, if that still shows its source's rows. */
  readonly lastTag?: string;
  /** For people: what has been done to the table's definition. */
  readonly changes: readonly string[];
}

/** One of the activities that share a round's tables. */
export interface TablePart {
  readonly round: number;
  readonly part: number;
  readonly parts: number;
}

/** A round's plans, or a part of those that `counts` picks, but for the tables that have stopped. */
export async function readPlans(
  ledger: Session,
  run: SyncRun,
  { round, part = 0, parts = 1 }: Pick<TablePart, 'round'> & Partial<TablePart>,
  counts: (plan: TablePlan) => boolean = () => true,
): Promise<TablePlan[]> {
  const failures = await readFailures(ledger, run);
  const plans = await readNotes<TablePlan>(ledger, notesOf(run), `plan/${round}/`);
  return [...plans.values()].filter(counts).filter(({ table }, at) => at % parts === part && !failures.has(table));
}

export const shareName = (copy: string, at: number): string => `${copy}/${at}`;

export type WrittenShares = ReadonlyMap<string, WrittenShare>;

export const readWritten = (ledger: Session, run: SyncRun): Promise<WrittenShares> =>
  readNotes(ledger, notesOf(run), 'share/');

export const keyOfFile = ({ specId, partition }: DataFile): string => partitionKey(specId, partition);

/** Whether a file of the table lies in a partition that the plan empties. */
export function emptiedBy({ emptied }: TablePlan): (file: DataFile) => boolean {
  const keys = new Set(emptied);
  return (file) => !emptied || keys.has(keyOfFile(file));
}

export interface NewFiles {
  readonly shares: readonly WrittenShare[];
  readonly all: readonly DataFile[];
  /** Those that take the place of the emptied partitions' files, or are added to the rest. */
  readonly wanted: readonly DataFile[];
  /** The leaves' next records. */
  readonly leaves: readonly MirroredLeaf[];
}

export async function readNewFiles(table: Table, plan: TablePlan, written: WrittenShares): Promise<NewFiles> {
  const isEmptied = emptiedBy(plan);
  const found = [];
  for (const { role, copy, ...leaf } of plan.leaves) {
    const shares = Array.from({ length: copy?.shares ?? 0 }, (_, at) => written.get(shareName(copy!.name, at))!);
    const reports = shares.map(({ data }) => data);
    const files = copy ? (await readReports(table, plan.job!.ticket.prefix, reports)).map(({ file }) => file) : [];
    const rows = sum(files.map(({ recordCount }) => recordCount));
    if (rows !== (copy?.rows ?? 0))
      throw new Refusal(`The files hold ${rows} rows in place of ${copy!.rows}. Nothing was committed.`);
    const isNew = role === 'replaced' || role === 'appended';
    const partitions = new Set([
      ...(role === 'replaced' ? [] : leaf.partitions),
      ...(isNew ? files.map(keyOfFile) : []),
    ]);
    found.push({
      shares,
      files,
      wanted: isNew ? files : files.filter(isEmptied),
      leaf: { ...leaf, partitions: [...partitions] },
    });
  }
  return {
    shares: found.flatMap(({ shares }) => shares),
    all: found.flatMap(({ files }) => files),
    wanted: found.flatMap(({ wanted }) => wanted),
    leaves: found.map(({ leaf }) => leaf),
  };
}
