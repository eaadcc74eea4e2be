// The command that mirrors tables, with its flags and help.
import type { Command } from 'commander';
import { REQUEST_DEFAULTS, SYNC_DEFAULTS } from '../../workflows/transfer/defaults.js';
import { collect, example, parseNumber, wholeNumber } from '../shared/flags.js';
import { addProperty, withRequestFlags } from './flags.js';
import { runJob } from './jobs.js';

export function addSyncCommand(iceberg: Command): void {
  const command = iceberg
    .command('sync')
    .description('Make the Iceberg tables of a namespace equal to tables of the cluster, as of one moment.')
    .argument('<namespace>')
    .option('--from-schema <schema>', 'every table of this schema')
    .option('--from <table...>', 'these tables')
    .option('--database <name>', 'where they are (default: PGDATABASE)')
    .option('--include <pattern>', 'only tables whose names match, with * and ?; may be repeated', collect)
    .option('--exclude <pattern>', 'but not these; may be repeated', collect)
    .option('--watermark <column>', 'where rows were only added past its last value, read just those')
    .option(
      '--unfit <column=remedies>',
      'round, clamp, replace or null the values that do not fit; may be repeated',
      collect,
    )
    .option('--drop-columns', 'drop the columns that the source has dropped')
    .option('--drop-tables', 'take the tables that the source has dropped out of the catalog')
    .option('--dry-run', 'say what would be read, and change nothing')
    .option('--verify', 'read everything, and compare checksums after the commit')
    .option('--format-version <version>', 'of new tables (default: 2)', wholeNumber(1, 2))
    .option('--property <name=value>', 'of new tables; may be repeated', addProperty)
    .option('--keep-tags <count>', `tags of the latest syncs to keep (default: ${SYNC_DEFAULTS.keepTags})`, parseNumber)
    .option(
      '--copy-at-once <count>',
      `tables or leaves staged in one transaction (default: ${SYNC_DEFAULTS.copyAtOnce})`,
      parseNumber,
    )
    .option('--parallel <count>', `writers at once (default: ${REQUEST_DEFAULTS.parallel})`, parseNumber);
  withRequestFlags(command)
    .addHelpText('after', example('ggflow iceberg sync sales --from-schema sales --exclude "tmp_*"'))
    .action(runJob('sync'));
}
