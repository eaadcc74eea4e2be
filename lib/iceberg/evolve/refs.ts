import { Refusal } from '../../base/errors.js';
import {
  MAIN_BRANCH,
  ancestorsOf,
  refByName,
  type Snapshot,
  type SnapshotRef,
  type TableMetadata,
} from '../format/metadata.js';
import { assertRefUnchanged } from '../format/updates.js';
import type { MetadataChange } from './change.js';

const setRef = (metadata: TableMetadata, name: string, ref: SnapshotRef): MetadataChange => ({
  requirements: [assertRefUnchanged(metadata, name)],
  updates: [{ action: 'set-snapshot-ref', 'ref-name': name, ...ref }],
});

function existing(metadata: TableMetadata, name: string): SnapshotRef {
  const ref = refByName(metadata, name);
  if (!ref) throw new Refusal(`The table has no branch or tag "${name}". "ggflow iceberg ref" lists them.`);
  return ref;
}

function branchNamed(metadata: TableMetadata, name: string): SnapshotRef {
  const ref = existing(metadata, name);
  if (ref.type === 'tag')
    throw new Refusal(`"${name}" is a tag, and a tag does not move. Drop it and create it again.`);
  return ref;
}

const descendsFrom = (metadata: TableMetadata, id: bigint, ancestor: bigint): boolean =>
  ancestorsOf(metadata, id).some((each) => each['snapshot-id'] === ancestor);

export function createRef(
  metadata: TableMetadata,
  name: string,
  type: SnapshotRef['type'],
  at: Snapshot,
): MetadataChange {
  if (!name.trim()) throw new Refusal(`The ${type}'s name is blank. Give it one.`);
  if (refByName(metadata, name))
    throw new Refusal(`The table already has a branch or tag "${name}". Choose another name.`);
  if (name === MAIN_BRANCH && type === 'tag')
    throw new Refusal('Only a branch can be named main. Choose another name.');
  return setRef(metadata, name, { type, 'snapshot-id': at['snapshot-id'] });
}

export function dropRef(metadata: TableMetadata, name: string): MetadataChange {
  if (name === MAIN_BRANCH) throw new Refusal('The branch main is the table itself, and cannot be dropped.');
  existing(metadata, name);
  return {
    requirements: [assertRefUnchanged(metadata, name)],
    updates: [{ action: 'remove-snapshot-ref', 'ref-name': name }],
  };
}

/** Moves a branch ahead to a snapshot that has all of the branch's commits. */
export function fastForward(metadata: TableMetadata, name: string, { 'snapshot-id': to }: Snapshot): MetadataChange {
  if (name === MAIN_BRANCH && !refByName(metadata, name))
    return setRef(metadata, name, { type: 'branch', 'snapshot-id': to });
  const branch = branchNamed(metadata, name);
  if (!descendsFrom(metadata, to, branch['snapshot-id']))
    throw new Refusal(`The branch ${name} has commits that snapshot ${to} lacks, which a fast-forward would lose.`);
  return setRef(metadata, name, { ...branch, 'snapshot-id': to });
}

/** Moves a branch back to one of its own snapshots. */
export function rollBack(metadata: TableMetadata, name: string, { 'snapshot-id': to }: Snapshot): MetadataChange {
  const branch = branchNamed(metadata, name);
  if (!descendsFrom(metadata, branch['snapshot-id'], to))
    throw new Refusal(
      `Snapshot ${to} is not in the history of ${name}. Choose one that is, from "ggflow iceberg history".`,
    );
  return setRef(metadata, name, { ...branch, 'snapshot-id': to });
}
