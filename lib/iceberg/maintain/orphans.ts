// Orphans: old files in a table's location that nothing needs.
//
// Age alone proves nothing about a file of ours. A publication that failed keeps committed rows for as long as it takes a
// person to act. But each of our attempts writes a note before a file, and the note goes only after that file is committed
// or deleted (write/staged-files.ts). So three looks are taken, in this order: the files, then the notes, then the table.
// A file that the first finds and that is still wanted either has its note in the second, or its snapshot in the third.
// That holds for the jobs of every database and cluster, and needs no ledger. Other engines leave no notes, and for their
// files in flight there is only the age.
import { messageOf } from '../../base/errors.js';
import { HINT_FILE, isMetadataFile, versionOf } from '../catalog/metadata-folder.js';
import { metadataFolder } from '../format/metadata.js';
import { folderOf, joinLocation, type StoredFile, type UnfinishedUpload } from '../storage/storage.js';
import type { Table } from '../table/table.js';
import { attemptOf, listStaged, stagedFor } from '../write/staged-files.js';
import { RECORD_NAME } from './expire.js';
import { requireSoleOwner } from './ownership.js';
import { identityOf, visitNeeded } from './reachable.js';

export interface Orphans {
  readonly files: readonly StoredFile[];
  readonly uploads: readonly UnfinishedUpload[];
  /** Why the uploads could not be listed, which takes a right of its own. */
  readonly uploadsProblem?: string;
}

/** A file that a store is filling, before it has its name. No note covers it. */
const TEMPORARY = /^\.[\da-f-]{36}\.tmp$/;
const LEAST_TEMPORARY_AGE_MS = 3_600_000;
/** Hadoop keeps a checksum beside each local file. */
const CHECKSUM = /^\.(.+)\.crc$/;

/** Outside the folders `data` and `metadata`, a location may also hold what is no part of any table. */
const TABLE_FILE = /\.(parquet|orc|avro|puffin|stats)$/;

/** As in Spark, such as `_SUCCESS` or `_delta_log/`. A partition's folder may begin so too. */
const isHidden = (name: string): boolean => /^[._]/.test(name) && !name.includes('=');

/** The name of the file that a candidate stands or falls with. Undefined if it is never an orphan. */
function subjectOf({ location, modifiedMs }: StoredFile, root: string, cutoffMs: number): string | undefined {
  const folders = location.slice(root.length).split('/');
  const name = folders.pop()!;
  if (modifiedMs >= cutoffMs || folders.some(isHidden)) return undefined;
  if (TEMPORARY.test(name)) return modifiedMs < Date.now() - LEAST_TEMPORARY_AGE_MS ? name : undefined;
  const subject = CHECKSUM.exec(name)?.[1] ?? name;
  // An object store's marker of a folder has no name.
  const isSpared = !subject || isHidden(subject) || subject === HINT_FILE || subject.startsWith(RECORD_NAME);
  if (!['data', 'metadata'].includes(folders[0] ?? '') && !TABLE_FILE.test(subject)) return undefined;
  return isSpared || stagedFor(subject) ? undefined : subject;
}

export async function findOrphans(
  load: () => Promise<Table>,
  cutoffMs: number,
  signal?: AbortSignal,
): Promise<Orphans> {
  const before = await load();
  const root = joinLocation(before.metadata.location, '');
  const noteFolders = new Set([metadataFolder(before.metadata)]);
  const metadataFiles: string[] = [];
  const candidates: { subject: string; file: StoredFile }[] = [];
  for await (const file of before.storage.list(root)) {
    signal?.throwIfAborted();
    if (isMetadataFile(file.location)) metadataFiles.push(file.location);
    if (stagedFor(file.location)) noteFolders.add(folderOf(file.location));
    const subject = subjectOf(file, root, cutoffMs);
    if (subject) candidates.push({ subject, file });
  }
  const uploads: UnfinishedUpload[] = [];
  let uploadsProblem: string | undefined;
  try {
    for await (const upload of before.storage.listUploads(root)) if (upload.begunMs < cutoffMs) uploads.push(upload);
  } catch (error) {
    uploadsProblem = messageOf(error);
  }

  const announced = new Set<string | undefined>();
  for (const folder of noteFolders)
    for (const { location } of await listStaged(before.storage, folder)) announced.add(attemptOf(location));
  announced.delete(undefined);

  const table = await load();
  await requireSoleOwner(table, metadataFiles);
  const unneeded = new Set(candidates.map(({ subject }) => identityOf(subject)));
  if (unneeded.size > 0) await visitNeeded(table, { signal }, (location) => unneeded.delete(identityOf(location)));
  // A metadata file past the current one may be a commit that is under way.
  const isAhead = (name: string): boolean =>
    isMetadataFile(name) && versionOf(name) > versionOf(table.metadataLocation);
  const isOrphan = (name: string): boolean =>
    unneeded.has(identityOf(name)) && !announced.has(attemptOf(name)) && !isAhead(name);
  return {
    files: candidates.filter(({ subject }) => isOrphan(subject)).map(({ file }) => file),
    uploads: uploads.filter(({ location }) => !announced.has(attemptOf(location))),
    uploadsProblem,
  };
}
