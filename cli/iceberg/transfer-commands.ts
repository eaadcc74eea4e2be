// The commands that join an Iceberg table and the cluster, with their flags and help.
import { Command, Option } from 'commander';
import { DEFAULT_READERS, REQUEST_DEFAULTS } from '../../workflows/transfer/defaults.js';
import type { InsertKind } from '../../workflows/transfer/insert-contracts.js';
import { DEFAULT_GATEWAY, collect, commaSeparated, example, onDemand, parseNumber } from '../shared/flags.js';
import { addProperty, withRequestFlags, withScanFlags, withTableArgument } from './flags.js';
import { runJob } from './jobs.js';

export function addCreateCommand(iceberg: Command): void {
  iceberg
    .command('create')
    .description('Create an empty Iceberg table with the columns of a table or view of the cluster.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .requiredOption('--like <table>', 'whose columns and primary key to take')
    .option('--database <name>', 'where that is (default: PGDATABASE)')
    .option('--partition-by <fields>', 'columns, and year, month, day, hour, bucket, truncate or void of them')
    .option('--sort-by <fields>', 'the same, each with desc and nulls first or last if need be')
    .option('--type <column=type>', "in place of a column's usual Iceberg type; may be repeated", collect)
    .option('--key <columns>', 'the identifier fields to merge by (default: the primary key)')
    .addOption(new Option('--format-version <version>', 'fixed for good').choices(['1', '2']).default('2'))
    .option('--property <name=value>', 'a table property; may be repeated', addProperty)
    .option('--location <url>', 'default: <warehouse>/<namespace>.db/<table>')
    .option('--if-not-exists', 'leave a table of that name as it is, and succeed')
    .option('--json', 'print the table as JSON')
    .addHelpText(
      'after',
      example("ggflow iceberg create ggdb.events --like events --partition-by 'month(event_ts),subsystem_id'"),
    )
    .action(onDemand(async () => (await import('./create.js')).createTable));
}

const defineInsert = (iceberg: Command, kind: InsertKind): Command =>
  withRequestFlags(iceberg.command(kind))
    .argument('[table]', 'NAMESPACE.TABLE; may be left to --foreign-table')
    .option('--from <table>', 'a table or view of the cluster')
    .option('--query <sql>', 'any query')
    .option('--database <name>', 'where the source is (default: PGDATABASE)')
    .option('--foreign-table <name>', 'take the table, catalog and distribution from its options')
    .option('--branch <name>', 'write to this branch, which starts from main if it is new')
    .option('--dist-by <columns|auto|none>', 'which rows one writer gets (default: auto, by partition)')
    .addOption(new Option('--writer <strategy>', 'default: fanout').choices(['fanout', 'clustered']))
    .option('--require-rows', 'refuse a source without rows, and leave the table as it is')
    .option(
      '--unfit <column=remedies>',
      'round, clamp, replace or null the values that do not fit; may be repeated',
      collect,
    )
    .option('--explain', 'list the columns that would fail, show how the rows would be grouped, and write nothing')
    .option('--parallel <count>', `segments read at once (default: ${REQUEST_DEFAULTS.parallel})`, parseNumber)
    .option('--force-parquet', 'write Parquet to a table whose write.format.default is another')
    .action(runJob(kind));

export function addInsertCommands(iceberg: Command): void {
  defineInsert(iceberg, 'insert')
    .description('Write rows from every segment at once, as exactly one snapshot.')
    .option('--freeze', 'copy a large table first, and do not try to read it in place')
    .option('--overwrite', "replace all of the table's rows")
    .option('--overwrite-where <filter>', 'replace only the partitions that match')
    .addHelpText(
      'after',
      example(
        'ggflow iceberg insert ggdb.events --from events --request-id first-load',
        `ggflow iceberg insert ggdb.events --from events_1_prt_today --overwrite-where "event_day = '2026-01-20'"`,
      ),
    );
  defineInsert(iceberg, 'merge')
    .description("Update, insert and delete rows by the table's identifier fields, as exactly one snapshot.")
    .option('--key <columns>', 'merge by these, in place of the identifier fields')
    .option('--delete-when <sql>', "delete a row's key, and do not write the row, where this is true")
    .option('--equality-deletes', 'record the keys instead of finding their rows: faster to write, slower to read')
    .addHelpText('after', example(`ggflow iceberg merge sales.orders --from order_changes --delete-when "op = 'D'"`));
}

export function addLoadCommand(iceberg: Command): void {
  const command = withTableArgument(iceberg.command('load'))
    .description('Load one snapshot of an Iceberg table into the cluster. The rows appear all at once.')
    .requiredOption('--into <table>', 'created if it does not exist, and else added to')
    .option('--database <name>', 'where that is (default: PGDATABASE)')
    .option('--incremental', 'apply the inserts, updates and deletes since the last load into that table')
    .option('--replace', "put the snapshot's rows in place of that table's")
    .option('--key <columns>', 'tell rows apart by these, in place of the identifier fields')
    .option(
      '--unfit <column=remedy>',
      'replace or null what has characters that the database lacks; may be repeated',
      collect,
    )
    .option('--parallel <count>', `parts read at once (default: ${DEFAULT_READERS})`, parseNumber);
  withRequestFlags(withScanFlags(command))
    .addHelpText(
      'after',
      example(
        `ggflow iceberg load ggdb.events --into march --where "event_ts >= '2024-03-01'"`,
        'ggflow iceberg load sales.orders --into orders_copy --incremental',
      ),
    )
    .action(runJob('load'));
}

const withCommonFlags = (command: Command): Command =>
  command
    .option('--database <name>', 'where the view is (default: PGDATABASE)')
    .option('--json', 'print the result as JSON');

export function addAttachCommands(iceberg: Command): void {
  const command = iceberg
    .command('attach')
    .description('Create a view through which plain SQL reads an Iceberg table and inserts into it.')
    .argument('[table]', 'NAMESPACE.TABLE, or with --schema a namespace')
    .option('--as <name>', 'of the view')
    .addOption(
      new Option('--schema <name>', 'attach every table of the namespace in this schema').conflicts([
        'as',
        'select',
        'where',
        'snapshotId',
        'refresh',
      ]),
    )
    .option(
      '--gateway <host:port>',
      `as the segments reach it; may be repeated (default: ${DEFAULT_GATEWAY})`,
      commaSeparated,
    )
    .option('--tls', 'reach the gateways by gpfdists://')
    .addOption(
      new Option('--dist-by <how>', 'none leaves inserted rows ungrouped (default: auto)').choices(['auto', 'none']),
    )
    .option('--force-parquet', 'insert Parquet files into a table that asks for another format')
    .option('--prune-by <column>', 'filters on it skip files; or none (default: the time or identity partition)')
    .option(
      '--max-ranges <count>',
      'at most so many (default: 160); give 12 or fewer to let ORCA plan its queries',
      parseNumber,
    )
    .option('--replace', 'attach anew, keeping grants and dependent views')
    .addOption(
      new Option('--refresh', 'renew ranges and statistics: of a view, a table, or the whole database').conflicts([
        'replace',
        'select',
        'where',
        'snapshotId',
        'asOf',
        'ref',
        'distBy',
        'printForeign',
      ]),
    )
    .option('--print-foreign <server>', 'only print the DDL of a foreign table on this PXF server');
  withCommonFlags(withScanFlags(command))
    .addHelpText('after', example('ggflow iceberg attach ggdb.events_ice --as events_ice --gateway mdw:5888'))
    .action(onDemand(async () => (await import('./attach.js')).attachTable));

  withCommonFlags(iceberg.command('detach'))
    .description("Drop an attached table's view and what it rests on. The Iceberg table stays.")
    .argument('<view>')
    .addHelpText('after', example('ggflow iceberg detach events_ice'))
    .action(onDemand(async () => (await import('./attach.js')).detachTable));
}
