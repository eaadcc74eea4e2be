// Which file in a table's metadata folder is the current one, when no catalog service says.
//
// A folder has up to three kinds of evidence:
// - `vN.metadata.json`. To create one is to commit, so the highest is current.
// - `version-hint.text`, which is written after a commit. It may lag, but what it names was committed.
// - Files such as `00007-<uuid>.metadata.json`, which a catalog service points at. One may be a failed commit,
//   or belong to another table that had the same folder.
//
// Java writes each `vN` as `<uuid>.metadata.json` first, and commits by renaming it. Beside vN files, such a name is no evidence.
import { Refusal } from '../../base/errors.js';
import { MissingVersion } from '../format/errors.js';
import { parseMetadata } from '../format/metadata-json.js';
import type { TableMetadata } from '../format/metadata.js';
import { fileNameOf, folderOf, readIfThere, type Storage, type StoredFile } from '../storage/storage.js';

export const HINT_FILE = 'version-hint.text';
const METADATA_SUFFIX = /(\.gz)?\.metadata\.json(\.gz)?$/;
const BARE_UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

const stemOf = (location: string): string => fileNameOf(location).replace(METADATA_SUFFIX, '');

export const isMetadataFile = (location: string): boolean => METADATA_SUFFIX.test(location);

export const isVersionFile = (location: string): boolean =>
  METADATA_SUFFIX.test(location) && /^v\d+$/.test(stemOf(location));

/** The 7 of `v7.metadata.json` or `00007-<uuid>.metadata.json`. 0 for a name with no number. */
export const versionOf = (location: string): number =>
  Number(/^v?(\d+)(?:$|\.|-(?![\da-f]{4}-))/.exec(fileNameOf(location))?.[1] ?? 0);

/** The folder's own metadata files whose names start so, the highest-numbered first. */
export async function listMetadata(storage: Storage, folder: string, start = ''): Promise<StoredFile[]> {
  const files = [];
  for await (const file of storage.list(`${folder}/${start}`)) {
    if (folderOf(file.location) === folder && METADATA_SUFFIX.test(file.location)) files.push(file);
  }
  return files.sort(
    (left, right) => versionOf(right.location) - versionOf(left.location) || right.modifiedMs - left.modifiedMs,
  );
}

/** The files of a catalog service. Their numbers begin with 0, which spares a listing of the manifests. */
export async function listServiceFiles(storage: Storage, folder: string): Promise<string[]> {
  const files = await listMetadata(storage, folder, '0');
  return files.map((file) => file.location).filter((location) => !BARE_UUID.test(stemOf(location)));
}

export interface Evidence {
  readonly folder: string;
  /** The highest `vN.metadata.json`. */
  readonly highest?: string;
  /** The file that the hint names, if that is there. */
  readonly hinted?: string;
  /** The files that are not named `vN`, the highest-numbered first. */
  readonly others: readonly string[];
}

/** Throws MissingVersion if the hint tells of a commit that no file has. */
export async function gatherEvidence(storage: Storage, folder: string): Promise<Evidence> {
  // The hint comes first: a listing made after it has the file that it names, or a later one.
  const hint = stemOf((await readIfThere(storage, `${folder}/${HINT_FILE}`))?.toString().trim() ?? '');
  const locations = async (start: string) => (await listMetadata(storage, folder, start)).map((file) => file.location);
  const versions = (await locations('v')).filter(isVersionFile);
  const others = versions.length > 0 ? await listServiceFiles(storage, folder) : await locations('');

  const isNumber = /^\d+$/.test(hint);
  const files = isNumber && versions.length > 0 ? versions : [...versions, ...others];
  const numbered = files.filter((file) => isNumber && versionOf(file) === Number(hint));
  const hinted =
    files.find((file) => stemOf(file) === hint) ??
    numbered.find(isVersionFile) ??
    (numbered.length === 1 ? numbered[0] : undefined);
  const isOvertaken = files.some((file) => versionOf(file) > versionOf(hint));
  if (versionOf(hint) > 0 && !hinted && numbered.length === 0 && !isOvertaken)
    throw new MissingVersion(`${folder}/${isNumber ? 'v' : ''}${hint}.metadata.json`);
  return { folder, highest: versions[0], hinted, others: others.filter((file) => !isVersionFile(file)) };
}

/** What is kept of a metadata file that was read. */
interface Version {
  readonly location: string;
  readonly uuid?: string;
  readonly updatedMs: number;
  /** The names of the files that it came from. */
  readonly earlier: ReadonlySet<string>;
}

const versionIn = (location: string, metadata: TableMetadata): Version => ({
  location,
  uuid: metadata['table-uuid']?.toLowerCase(),
  updatedMs: metadata['last-updated-ms'],
  earlier: new Set(metadata['metadata-log'].map((entry) => fileNameOf(entry['metadata-file']))),
});

const readVersion = async (storage: Storage, location: string): Promise<Version> =>
  versionIn(location, parseMetadata(await storage.read(location), location));

/** A failed commit may have left a file half written, and an old one may be deleted at any moment. */
async function readIfSound(storage: Storage, location: string): Promise<Version | undefined> {
  const bytes = await readIfThere(storage, location);
  try {
    return bytes && versionIn(location, parseMetadata(bytes, location));
  } catch {
    return undefined;
  }
}

/** The files that no other names as its past. Each names up to a hundred, so few are read. */
async function readHeads(storage: Storage, locations: readonly string[]): Promise<Version[]> {
  const read: Version[] = [];
  const past = new Set<string>();
  for (const location of locations) {
    if (past.has(fileNameOf(location))) continue;
    const isFirst = location === locations[0];
    const version = isFirst ? await readVersion(storage, location) : await readIfSound(storage, location);
    if (!version) continue;
    read.push(version);
    for (const name of version.earlier) past.add(name);
  }
  return read.filter(({ location }) => !past.has(fileNameOf(location)));
}

const areOneTable = (left: Version, right: Version): boolean => !left.uuid || !right.uuid || left.uuid === right.uuid;

function supersedes(head: Version, committed: Version): boolean {
  if (areOneTable(head, committed) && head.earlier.has(fileNameOf(committed.location))) return true;
  // Of two files with one number, the one that was not committed lost a race, whenever it was written.
  const lostToIt = areOneTable(head, committed) && versionOf(head.location) === versionOf(committed.location);
  return head.updatedMs > committed.updatedMs && !lostToIt;
}

const namesOf = (versions: readonly Version[]): string =>
  versions
    .slice(0, 3)
    .map(({ location }) => fileNameOf(location))
    .join(' or ');

function refuseSeveralTables(folder: string, versions: readonly Version[]): void {
  const newestFirst = versions.toSorted((left, right) => right.updatedMs - left.updatedMs);
  const tables = newestFirst.filter((each) => newestFirst.find((other) => areOneTable(each, other)) === each);
  if (tables.length > 1)
    throw new Refusal(
      `${folder} holds more than one table, by their table-uuid, as when one is dropped and made again. ` +
        `Name the metadata file to read, newest first: ${namesOf(tables)}.`,
    );
}

export interface CurrentFile {
  readonly location: string;
  /** False if only a catalog service could say that it was committed. */
  readonly isCommitted: boolean;
}

/** Refuses where the evidence points at more than one file. */
export async function currentFile(storage: Storage, evidence: Evidence): Promise<CurrentFile | undefined> {
  const { folder, highest, hinted, others } = evidence;
  const vouched = highest ?? hinted;
  const hintLags = hinted !== undefined && hinted !== vouched;
  if (others.length === 0 && !hintLags) return vouched ? { location: vouched, isCommitted: true } : undefined;

  const heads = await readHeads(storage, others);
  const committed = vouched ? await readVersion(storage, vouched) : undefined;
  if (committed && hintLags) {
    // A new table that was copied over an old one leaves the old one's higher versions in place.
    const atHint = await readIfSound(storage, hinted);
    if (atHint && (isVersionFile(hinted) || atHint.updatedMs > committed.updatedMs))
      refuseSeveralTables(folder, [atHint, committed]);
  }
  if (committed && !heads.some((head) => supersedes(head, committed)))
    return { location: committed.location, isCommitted: true };

  refuseSeveralTables(folder, committed ? [committed, ...heads] : heads);
  const last = heads[0]!;
  const rivals = heads.filter(
    (head) => versionOf(head.location) === versionOf(last.location) || head.updatedMs > last.updatedMs,
  );
  if (rivals.length > 1)
    throw new Refusal(
      `Only its catalog knows which metadata in ${folder} is current: ${namesOf(rivals)}. Name the file.`,
    );
  return { location: last.location, isCommitted: false };
}
