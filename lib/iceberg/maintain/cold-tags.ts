// The tags from which a cluster reads the leaves that it has offloaded. Those rows may exist nowhere else.
import { Refusal } from '../../base/errors.js';
import { counted } from '../../base/phrases.js';
import { liveEntries } from '../commit/snapshot.js';
import type { DataFile } from '../format/manifest.js';
import { snapshotOfRef, type TableMetadata } from '../format/metadata.js';
import type { Table } from '../table/table.js';

export const COLD_TAG_PREFIX = 'ggflow-cold-';

export const coldTagsOf = ({ refs }: TableMetadata): string[] =>
  Object.entries(refs).flatMap(([name, { type }]) => (type === 'tag' && name.startsWith(COLD_TAG_PREFIX) ? name : []));

export async function filesOfTag(table: Table, tag: string): Promise<DataFile[]> {
  const files = [];
  for await (const { file } of liveEntries(table, snapshotOfRef(table.metadata, tag))) files.push(file);
  return files;
}

export async function coldPaths(table: Table): Promise<Set<string>> {
  const paths = new Set<string>();
  for (const tag of coldTagsOf(table.metadata)) for (const { path } of await filesOfTag(table, tag)) paths.add(path);
  return paths;
}

/** `tags` are those that a command would take away. */
export function refuseLosingCold(table: string, tags: readonly string[]): void {
  if (tags.length === 0) return;
  throw new Refusal(
    `A cluster reads ${counted(tags.length, 'offloaded leaf', 'offloaded leaves')} from ${table}, and would lose those rows. ` +
      'Bring them back with "ggflow iceberg recall". If nothing needs them any more, --force goes ahead.',
  );
}
