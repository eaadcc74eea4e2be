// The commands that need only an Iceberg table, and no cluster, with their flags and help.
import { Argument, Command, Option } from 'commander';
import { DEFAULT_READERS } from '../../workflows/transfer/defaults.js';
import { collect, example, onDemand, wholeNumber } from '../shared/flags.js';
import { REF_ACTIONS, addProperty, withFilter, withScanFlags, withTableArgument, withTimeTravel } from './flags.js';

export function addScanCommand(iceberg: Command): void {
  withScanFlags(withTableArgument(iceberg.command('scan')))
    .description('Print the rows of an Iceberg table. It needs no cluster and no Temporal.')
    .addOption(new Option('--format <format>', 'how to print them').choices(['table', 'csv', 'jsonl']).default('table'))
    .option('--limit <rows>', 'stop after this many', wholeNumber(0, Number.MAX_SAFE_INTEGER))
    .option('--plan', 'show what is pruned and who would read what, and read no rows')
    .option(
      '--parallel <readers>',
      'how many readers --plan shares the work among',
      wholeNumber(1, 1024),
      DEFAULT_READERS,
    )
    .option('--json', 'print the plan as JSON, or the rows as JSON Lines')
    .addHelpText('after', example(`ggflow iceberg scan ggdb.events --where "event_ts >= '2024-03-01'" --format csv`))
    .action(onDemand(async () => (await import('./scan.js')).printRows));
}

export function addInspectCommands(iceberg: Command): void {
  withTableArgument(iceberg.command('history'))
    .description("List an Iceberg table's snapshots, oldest first.")
    .option('--ref <name>', 'only those that lead to this branch or tag')
    .option('--json', 'print them as JSON, with their whole summaries')
    .addHelpText('after', example('ggflow iceberg history ggdb.events'))
    .action(onDemand(async () => (await import('./inspect.js')).printHistory));

  withFilter(withTableArgument(iceberg.command('files')))
    .description("List the data files and delete files of an Iceberg table's snapshot.")
    .option('--json', 'print them as JSON')
    .addHelpText('after', example('ggflow iceberg files ggdb.events --where "subsystem_id = 2"'))
    .action(onDemand(async () => (await import('./inspect.js')).printFiles));
}

export function addRefCommand(iceberg: Command): void {
  withTimeTravel(iceberg.command('ref'))
    .description('List, create, drop or move the branches and tags of an Iceberg table.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .addArgument(new Argument('[action]').choices(REF_ACTIONS).default('list'))
    .argument('[name]', 'the branch or tag; fast-forward and rollback move main unless given another')
    .option('--force', 'drop a tag even if it holds the rows of an offloaded leaf')
    .option('--json', 'print the branches and tags as JSON')
    .addHelpText(
      'after',
      example(
        'ggflow iceberg ref ggdb.events create-branch audit',
        'ggflow iceberg ref ggdb.events fast-forward main --ref audit',
        "ggflow iceberg ref ggdb.events rollback --as-of '2024-03-01 06:00+03'",
      ),
    )
    .action(onDemand(async () => (await import('./ref.js')).manageRefs));
}

export function addAlterCommand(iceberg: Command): void {
  iceberg
    .command('alter')
    .description("Change an Iceberg table's columns, partitioning or properties in one commit. No data is rewritten.")
    .argument('<table>', 'NAMESPACE.TABLE')
    .option('--add-column <name type>', 'add an optional column', collect)
    .option('--rename-column <old=new>', 'rename a column', collect)
    .option('--drop-column <name>', 'drop a column', collect)
    .option('--widen-column <name type>', 'int to long, float to double, or a decimal to more digits', collect)
    .option('--optional <name>', 'let a required column have nulls', collect)
    .option('--key <columns>', 'the identifier fields to merge by; they become required')
    .option('--no-key', 'have no identifier fields')
    .option('--partition-by <fields>', 'the partitioning of files written from now on')
    .addOption(new Option('--unpartitioned', 'do not partition files written from now on').conflicts('partitionBy'))
    .option('--property <name=value>', 'set a table property', addProperty)
    .option('--unset-property <name>', 'remove a table property', collect)
    .option('--json', 'print the new schema and spec as JSON')
    .addHelpText(
      'after',
      example("ggflow iceberg alter ggdb.events --add-column 'region string' --partition-by 'day(event_ts),region'"),
    )
    .action(onDemand(async () => (await import('./alter.js')).applyAlteration));
}
