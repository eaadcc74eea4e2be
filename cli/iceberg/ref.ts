import { Argument, type Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { withCatalog, type CatalogChoice } from '../../lib/iceberg/catalog/open.js';
import { commitChange, type Change } from '../../lib/iceberg/evolve/change.js';
import { createRef, dropRef, fastForward, rollBack } from '../../lib/iceberg/evolve/refs.js';
import { MAIN_BRANCH, type TableMetadata } from '../../lib/iceberg/format/metadata.js';
import { chooseSnapshot, type TimeTravel } from '../../lib/iceberg/scan/view.js';
import { example } from '../shared/exit.js';
import { emitJson, gridPrinter, warn } from './output.js';
import { openTable, withTimeTravel } from './flags.js';

const ACTIONS = ['list', 'create-branch', 'create-tag', 'drop', 'fast-forward', 'rollback'] as const;
type Action = (typeof ACTIONS)[number];

interface Flags extends CatalogChoice, TimeTravel {
  readonly json?: boolean;
}

function changeOf(
  metadata: TableMetadata,
  action: Exclude<Action, 'list'>,
  name: string | undefined,
  flags: Flags,
): Change {
  const isMove = action === 'fast-forward' || action === 'rollback';
  if (name === undefined && !isMove) throw new Refusal(`${action} needs the name of a branch or tag after it.`);
  if (action === 'drop') return dropRef(metadata, name!);
  if (isMove && (flags.snapshotId ?? flags.asOf ?? flags.ref) === undefined)
    throw new Refusal(`${action} needs to know where to. Give --snapshot-id, --as-of or --ref.`);
  const snapshot = chooseSnapshot(metadata, flags);
  if (!snapshot) throw new Refusal('The table has no snapshot to point at yet. Insert some rows first.');
  if (isMove) return (action === 'rollback' ? rollBack : fastForward)(metadata, name ?? MAIN_BRANCH, snapshot);
  return createRef(metadata, name!, action === 'create-tag' ? 'tag' : 'branch', snapshot);
}

async function ref(table: string, action: Action, name: string | undefined, flags: Flags): Promise<void> {
  const { metadata } =
    action === 'list'
      ? await openTable(table, flags)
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
  await (flags.json ? emitJson(refs) : gridPrinter(['name', 'type', 'snapshot'])(refs.map(Object.values)));
}

export function addRefCommand(iceberg: Command): void {
  withTimeTravel(iceberg.command('ref'))
    .description('List, create, drop or move the branches and tags of an Iceberg table.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .addArgument(new Argument('[action]').choices(ACTIONS).default('list'))
    .argument('[name]', 'the branch or tag; fast-forward and rollback move main unless given another')
    .option('--json', 'print the branches and tags as JSON')
    .addHelpText(
      'after',
      example(
        'ggflow iceberg ref ggdb.events create-branch audit',
        'ggflow iceberg ref ggdb.events fast-forward main --ref audit',
        "ggflow iceberg ref ggdb.events rollback --as-of '2024-03-01 06:00+03'",
      ),
    )
    .action(ref);
}
