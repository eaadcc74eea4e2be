// Files that are written for a snapshot before it exists, and their removal.
// Each attempt first announces a file in a small note, so that cleaning up never has to list a table's data.
import { randomUUID } from 'node:crypto';
import pMap from 'p-map';
import { groupBy } from '../../base/collections.js';
import { openAvro } from '../format/avro.js';
import { decodeManifest, encodeManifest, type ManifestEntry, type NewEntry } from '../format/manifest.js';
import { currentSchema, metadataFolder, specById, type TableMetadata } from '../format/metadata.js';
import { fileNameOf, readIfThere, type Storage, type StoredFile } from '../storage/storage.js';
import type { Table } from '../table/table.js';

const STAGED = 'ggflow-staged-';
const STAGED_NAME = new RegExp(`^${STAGED}(\\d+)-`);

/** Where one request's notes and reports are. Their names go on with `<token>.`. */
export const stagingPrefix = (metadata: TableMetadata, snapshotId: string): string =>
  `${metadataFolder(metadata)}/${STAGED}${snapshotId}-`;

/** The token of the attempt that wrote a file or a note, if one did. */
export const attemptOf = (location: string): string | undefined =>
  /\d+-[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/.exec(fileNameOf(location))?.[0];

/** The snapshot id of the request whose note or report this is, if it is one. */
export const stagedFor = (location: string): string | undefined => STAGED_NAME.exec(fileNameOf(location))?.[1];

/** The notes and reports of all requests that have not been cleaned up. */
export async function listStaged(storage: Storage, folder: string): Promise<StoredFile[]> {
  const files = [];
  for await (const file of storage.list(`${folder}/${STAGED}`)) if (stagedFor(file.location)) files.push(file);
  return files;
}

/** One try at writing some files. A retry is another attempt, under other names. */
export interface WriteAttempt {
  /** `<generation>-<uuid>`, where the generation is that of the request's claim. */
  readonly token: string;
  /** Call before writing a file outside the prefix. */
  announce(location: string): Promise<void>;
  readonly announced: readonly string[];
  /** A location under the prefix, for a file that is never committed. */
  scratch(name: string): string;
}

/** What an attempt hands on: small enough for a workflow's history. */
export interface FileReport {
  readonly token: string;
  readonly manifests: number;
}

const FILES_AT_ONCE = 16;
const NOTE = '.note';

const scratchLocation = (prefix: string, token: string, name: string): string => `${prefix}${token}.${name}`;

export function beginAttempt(storage: Storage, prefix: string, generation: number): WriteAttempt {
  const token = `${generation}-${randomUUID()}`;
  const announced: string[] = [];
  const scratch = (name: string): string => scratchLocation(prefix, token, name);
  const announce = (location: string): Promise<void> =>
    storage.write(scratch(announced.push(location) + NOTE), Buffer.from(location));
  return { token, scratch, announce, announced };
}

/** A manifest holds one spec's files, and either data or deletes. */
export const manifestKind = ({ file }: NewEntry): string => `${file.specId} ${file.content === 'data'}`;

/** Writes manifests of the files that the attempt adds, and of those that it wants deleted. */
export async function writeReport(
  table: Table,
  attempt: WriteAttempt,
  entries: readonly NewEntry[],
): Promise<FileReport> {
  const groups = [...groupBy(entries, manifestKind).values()];
  for (const [at, group] of groups.entries()) {
    const path = attempt.scratch(`${at}.avro`);
    const layout = {
      version: 2,
      schema: currentSchema(table.metadata),
      spec: specById(table.metadata, group[0]!.file.specId),
    };
    await table.storage.write(path, encodeManifest(path, layout, group).bytes);
  }
  return { token: attempt.token, manifests: groups.length };
}

/** The reports' entries. A file that is reported twice counts once. */
export async function readReports(
  table: Table,
  prefix: string,
  reports: readonly FileReport[],
): Promise<ManifestEntry[]> {
  const paths = reports.flatMap(({ token, manifests }) =>
    Array.from({ length: manifests }, (_, at) => scratchLocation(prefix, token, `${at}.avro`)),
  );
  const read = async (path: string): Promise<ManifestEntry[]> => {
    const bytes = await table.storage.read(path);
    const specId = Number(openAvro(bytes, path).metadata['partition-spec-id']);
    const manifest = { path, length: bytes.length, specId, content: 'data' } as const;
    const entries = decodeManifest(bytes, manifest, specById(table.metadata, specId));
    return [...entries];
  };
  const entries = (await pMap(paths, read, { concurrency: FILES_AT_ONCE })).flat();
  return [...new Map(entries.map((entry) => [entry.file.path, entry])).values()];
}

const keepList = (prefix: string, token: string): string => scratchLocation(prefix, token, 'keep');

const unusedList = (prefix: string, token: string): string => scratchLocation(prefix, token, 'unused');

/** Says, before a commit is sent, whose files that commit would keep, and which files of theirs it does without. */
export async function writeKeepList(
  storage: Storage,
  prefix: string,
  committer: string,
  writers: readonly string[],
  unused: readonly string[] = [],
): Promise<void> {
  if (unused.length > 0) await storage.write(unusedList(prefix, committer), Buffer.from(JSON.stringify(unused)));
  await storage.write(keepList(prefix, committer), Buffer.from(JSON.stringify([committer, ...writers])));
}

/** Each note goes only after its file, so that an interrupted sweep can be run again. */
async function sweep(
  storage: Storage,
  prefix: string,
  fateOf: (token: string) => 'lost' | 'won' | 'open',
  spare?: string,
) {
  const staged: string[] = [];
  const notes: [string, string][] = [];
  for await (const { location } of storage.list(prefix)) {
    const token = location.slice(prefix.length).split('.')[0]!;
    if (fateOf(token) === 'open' || location === spare) continue;
    staged.push(location);
    if (fateOf(token) === 'lost' && location.endsWith(NOTE)) notes.push([token, location]);
  }
  // Every file has its attempt's token in its name. A note that names any other was not written by us.
  const announced = async ([token, note]: [string, string]): Promise<string[]> => {
    const file = (await readIfThere(storage, note))?.toString();
    return file?.slice(file.lastIndexOf('/')).includes(token) && /^\d+-[\da-f-]{36}$/.test(token) ? [file] : [];
  };
  await storage.remove((await pMap(notes, announced, { concurrency: FILES_AT_ONCE })).flat());
  await storage.remove(staged);
}

/** For an attempt that has not handed on its report. */
export async function discardAttempt(
  storage: Storage,
  prefix: string,
  { token, announced }: WriteAttempt,
): Promise<void> {
  // Another process may have swept a note away just before its file was written.
  await storage.remove(announced);
  await sweep(storage, prefix, (each) => (each === token ? 'lost' : 'open'));
}

/** Only when no commit of these generations can still land. */
export const discardGenerations = (storage: Storage, prefix: string, upTo: number): Promise<void> =>
  sweep(storage, prefix, (token) => (parseInt(token) <= upTo ? 'lost' : 'open'));

/** After `committer`'s commit has landed: removes all that is not part of it. */
export async function discardLosers(storage: Storage, prefix: string, committer: string): Promise<void> {
  const list = keepList(prefix, committer);
  const text = (await readIfThere(storage, list))?.toString();
  if (text === undefined) return;
  const winners = new Set(JSON.parse(text) as string[]);
  const unused = JSON.parse(
    (await readIfThere(storage, unusedList(prefix, committer)))?.toString() ?? '[]',
  ) as string[];
  await storage.remove(unused.filter((file) => winners.has(attemptOf(file) ?? '')));
  await sweep(storage, prefix, (token) => (winners.has(token) ? 'won' : 'lost'), list);
  await storage.remove([list]);
}
