// The commands that move a table's old partitions to Iceberg and back, with their flags and help.
import type { Command } from 'commander';
import { LOCK_WAIT_SECONDS, RECALLED_AT_ONCE, REQUEST_DEFAULTS } from '../../workflows/transfer/defaults.js';
import { collect, commaSeparated, example, parseNumber } from '../shared/flags.js';
import { withJobFlags } from './flags.js';
import { runJob } from './jobs.js';

const withTierFlags = (command: Command): Command =>
  withJobFlags(
    command
      .option(
        '--fill <column=value>',
        'its value in cold rows that are older than the column; may be repeated',
        collect,
      )
      .option('--fill-null <column>', 'or null, if it was added without a default', collect)
      .option(
        '--lock-wait <seconds>',
        `how long each try for the table's lock may hold up others (default: ${LOCK_WAIT_SECONDS})`,
        parseNumber,
      ),
  );

export function addOffloadCommands(iceberg: Command): void {
  const offload = iceberg
    .command('offload')
    .description("Move a table's old partitions to an Iceberg table. Queries go on reading them, through the gateway.")
    .argument('<table>', 'NAMESPACE.TABLE; created if it does not exist')
    .requiredOption('--from <table>', 'a table that is partitioned by range')
    .option('--database <name>', 'where that is (default: PGDATABASE)')
    .option('--before <value>', 'the leaves that lie wholly before this')
    .option('--keep <interval>', "or wholly before this long ago, such as '13 months'")
    .requiredOption('--gateway <host:port>', 'as the segments reach it; may be repeated', commaSeparated)
    .option('--tls', 'reach the gateways by gpfdists://')
    .option(
      '--view <name>',
      'empty the leaves, keep the table an ordinary one, and show hot and cold rows in this view',
    )
    .option('--dry-run', 'say which leaves would go and what the server would then refuse, and change nothing')
    .option('--parallel <count>', `segments read at once (default: ${REQUEST_DEFAULTS.parallel})`, parseNumber)
    .option('--skip-disk-check', 'stage the rows without checking that the segments have room');
  withTierFlags(offload)
    .addHelpText(
      'after',
      example('ggflow iceberg offload cold.sales --from sales --before 2024-01-01 --gateway mdw:5888'),
    )
    .action(runJob('offload'));

  const recall = iceberg
    .command('recall')
    .description('Bring offloaded partitions back, with their storage options, indexes and grants.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .requiredOption('--into <table>', 'the table that they came from')
    .option('--database <name>', 'where that is (default: PGDATABASE)')
    .requiredOption('--since <value>', 'the leaves that do not lie wholly before this')
    .option('--dry-run', 'say which leaves would come back, and change nothing')
    .option('--parallel <count>', `leaves copied at once (default: ${RECALLED_AT_ONCE})`, parseNumber);
  withTierFlags(recall)
    .addHelpText('after', example('ggflow iceberg recall cold.sales --into sales --since 2023-07-01'))
    .action(runJob('recall'));
}
