// The commands of schedules, with their flags and help.
import type { Command } from 'commander';
import { addRequestFlags } from '../rebalance/flags.js';
import { DEFAULT_SCHEDULE, example, onDemand } from '../shared/flags.js';

export function addScheduleCommands(program: Command): void {
  const schedule = program
    .command('schedule')
    .description('Run an Iceberg job at set times, or work through one rebalance in recurring windows.')
    .enablePositionalOptions()
    .addHelpText('after', example('ggflow schedule list', 'ggflow schedule create --help'));
  addRequestFlags(
    schedule
      .command('create')
      .description(
        'Create a Temporal Schedule: of an Iceberg job, or else of a rebalance to a new target or the unfinished one.',
      )
      .argument('[job...]', 'an Iceberg command as it follows "ggflow", after the flags of the schedule')
      .passThroughOptions()
      .requiredOption('--cron <expression>', 'when the job runs, or windows open')
      .option('-T, --duration <h[:m[:s]]>', 'how long each window of a rebalance stays open')
      .option('--timezone <name>', "of the cron expression (default: this machine's)")
      .option('--name <name>', `of the schedule (default: the job and its table, or ${DEFAULT_SCHEDULE})`),
  )
    .addHelpText(
      'after',
      example(
        "ggflow schedule create --cron '0 3 * * *' iceberg maintain ggdb --older-than 7d",
        "ggflow schedule create --cron '0 1 * * *' --timezone Europe/Berlin --duration 4 -m spread",
      ),
    )
    .action(onDemand(async () => (await import('./schedule.js')).createSchedule));
  schedule
    .command('list')
    .description('List the schedules.')
    .option('--json', 'print them as JSON')
    .addHelpText('after', example('ggflow schedule list'))
    .action(onDemand(async () => (await import('./schedule.js')).listSchedules));
  schedule
    .command('delete')
    .description('Delete a schedule.')
    .argument('[name]', '', DEFAULT_SCHEDULE)
    .addHelpText('after', example('ggflow schedule delete'))
    .action(onDemand(async () => (await import('./schedule.js')).deleteSchedule));
}
