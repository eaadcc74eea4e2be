// The commands that keep Iceberg tables in order, with their flags and help.
import type { Command } from 'commander';
import { REQUEST_DEFAULTS } from '../../workflows/transfer/defaults.js';
import { example, onDemand, parseNumber } from '../shared/flags.js';
import { withJobFlags, withRequestId, withTableArgument } from './flags.js';
import { runJob } from './jobs.js';

const withWorkFlags = (command: Command): Command =>
  withJobFlags(command)
    .option('--parallel <count>', `parts worked on at once (default: ${REQUEST_DEFAULTS.parallel})`, parseNumber)
    .option('--force-parquet', 'write Parquet to a table whose write.format.default is another');

export function addDeleteCommand(iceberg: Command): void {
  const command = iceberg
    .command('delete')
    .description('Delete the rows of an Iceberg table that match a filter, as exactly one snapshot.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .requiredOption('--where <predicate>', 'the rows to delete, as for scan')
    .option('--branch <name>', 'delete from this branch');
  withWorkFlags(withRequestId(command))
    .addHelpText('after', example(`ggflow iceberg delete ggdb.events --where "event_ts < '2020-01-01'"`))
    .action(runJob('delete'));
}

export function addMaintainCommand(iceberg: Command): void {
  const command = iceberg
    .command('maintain')
    .description('Compact an Iceberg table, rewrite its manifests, expire its snapshots and remove its orphans.')
    .argument('<table>', 'NAMESPACE.TABLE, or a namespace for all of its tables')
    .option('--dry-run', 'say what would be done, and change nothing')
    .option('--duration <time>', 'begin nothing new after so long, as h[:m[:s]] or 30m')
    .option('--branch <name>', 'compact this branch, and rewrite its manifests (default: main)')
    .option('--min-input-files <count>', 'small files that make a partition worth compacting (default: 5)', parseNumber)
    .option('--older-than <age>', "expire snapshots past this age, such as 5d (default: the table's property, or 5d)")
    .option(
      '--retain-last <count>',
      "but keep so many on each branch (default: the table's property, or 1)",
      parseNumber,
    )
    .option('--orphans-older-than <age>', 'remove only orphans past this age (default: 3d)')
    .option('--sole-writer', 'no other engine writes here, so orphans of under a day may go');
  withWorkFlags(command)
    .optionsGroup('Only these steps (default: all four):')
    .option('--compact', 'pack small files, and fold deletes in')
    .option('--rewrite-manifests', 'join small manifests')
    .option('--expire', 'expire snapshots, and delete the files that only they reach')
    .option('--remove-orphans', 'delete old files that nothing needs, and abort stale uploads')
    .optionsGroup('Options:')
    .addHelpText(
      'after',
      example(
        'ggflow iceberg maintain ggdb.events --dry-run',
        'ggflow iceberg maintain ggdb --older-than 7d --duration 2h',
      ),
    )
    .action(runJob('maintain'));
}

const FORCE = 'go ahead though requests to the table are unfinished, or it holds offloaded leaves';

export function addCatalogCommands(iceberg: Command): void {
  iceberg
    .command('list')
    .description("List a catalog's namespaces and tables.")
    .argument('[namespace]', 'only this one, and those within it')
    .option('--json', 'print them as JSON')
    .addHelpText('after', example('ggflow iceberg list', 'ggflow iceberg list ggdb'))
    .action(onDemand(async () => (await import('./catalog.js')).listTables));

  withTableArgument(iceberg.command('describe'))
    .description("Show an Iceberg table's schema, partitioning and sizes, and whether it needs maintenance.")
    .option('--json', 'print it as JSON')
    .addHelpText('after', example('ggflow iceberg describe ggdb.events'))
    .action(onDemand(async () => (await import('./describe.js')).describeTable));

  iceberg
    .command('rename')
    .description('Give an Iceberg table another name in its catalog. No file moves.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .argument('<new-name>', 'NAMESPACE.TABLE')
    .option('--force', FORCE)
    .option('--json', 'print the result as JSON')
    .addHelpText('after', example('ggflow iceberg rename ggdb.events archive.events_2025'))
    .action(onDemand(async () => (await import('./catalog.js')).renameTable));

  iceberg
    .command('register')
    .description('Enter an Iceberg table that has its files already into a catalog.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .argument('<metadata>', 'its current metadata file, or its folder')
    .option('--json', 'print the result as JSON')
    .addHelpText('after', example('ggflow iceberg register ggdb.events s3://lake/ggdb.db/events'))
    .action(onDemand(async () => (await import('./catalog.js')).registerTable));

  iceberg
    .command('drop')
    .description('Take an Iceberg table out of its catalog. Its files stay, unless it is purged.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .option('--purge', 'delete its files too, for good')
    .option('-y, --yes', 'purge without asking')
    .option('--if-exists', 'succeed if there is no such table')
    .option('--force', FORCE)
    .option('--json', 'print the result as JSON')
    .addHelpText('after', example('ggflow iceberg drop ggdb.scratch --purge'))
    .action(onDemand(async () => (await import('./catalog.js')).dropTable));
}
