import { Refusal } from '../../lib/base/errors.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import type { CatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { withCatalog } from '../../lib/iceberg/catalog/open.js';
import { commitChange, type MetadataChange } from '../../lib/iceberg/evolve/change.js';
import { createRef, dropRef, fastForward, rollBack } from '../../lib/iceberg/evolve/refs.js';
import { MAIN_BRANCH, type TableMetadata } from '../../lib/iceberg/format/metadata.js';
import { coldTagsOf, refuseLosingCold } from '../../lib/iceberg/maintain/cold-tags.js';
import { chooseSnapshot, type TimeTravel } from '../../lib/iceberg/scan/view.js';
import { REF_ACTIONS } from './flags.js';
import { emitJson, gridPrinter, warn } from './output.js';
import { openTableArgument } from './table-argument.js';

type Action = (typeof REF_ACTIONS)[number];

interface Flags extends CatalogChoice, TimeTravel {
  readonly json?: boolean;
  readonly force?: boolean;
}

function changeOf(
  metadata: TableMetadata,
  action: Exclude<Action, 'list'>,
  name: string | undefined,
  flags: Flags,
): MetadataChange {
  const isMove = action === 'fast-forward' || action === 'rollback';
  if (name === undefined && !isMove) throw new Refusal(`${action} needs the name of a branch or tag after it.`);
  if (action === 'drop' && !flags.force)
    refuseLosingCold(
      `the tag ${name}`,
      coldTagsOf(metadata).filter((tag) => tag === name),
    );
  if (action === 'drop') return dropRef(metadata, name!);
  if (isMove && (flags.snapshotId ?? flags.asOf ?? flags.ref) === undefined)
    throw new Refusal(`${action} needs to know where to. Give --snapshot-id, --as-of or --ref.`);
  const snapshot = chooseSnapshot(metadata, flags);
  if (!snapshot) throw new Refusal('The table has no snapshot to point at yet. Insert some rows first.');
  if (isMove) return (action === 'rollback' ? rollBack : fastForward)(metadata, name ?? MAIN_BRANCH, snapshot);
  return createRef(metadata, name!, action === 'create-tag' ? 'tag' : 'branch', snapshot);
}

export async function manageRefs(table: string, action: Action, name: string | undefined, flags: Flags): Promise<void> {
  const { metadata } =
    action === 'list'
      ? await openTableArgument(table, flags)
      : await withCatalog(
          flags,
          (catalog) =>
            commitChange(catalog, parseTableName(table), (current) => changeOf(current, action, name, flags)),
          warn,
        );
  const refs = Object.entries(metadata.refs).map(([key, each]) => ({
    name: key,
    type: each.type,
    snapshotId: String(each['snapshot-id']),
  }));
  if (flags.json) return emitJson(refs);
  const print = gridPrinter(['name', 'type', 'snapshot']);
  await print(refs.map(Object.values));
}
