import { Command } from 'commander';
import { packageVersion } from '../lib/base/programs.js';
import { addCompletionCommand } from './completion.js';
import { addIcebergCommands } from './iceberg/commands.js';
import { addControlCommands, addReportCommand, addStatusCommand, defineRebalance } from './rebalance/commands.js';
import {
  addDoctorCommand,
  addGatewayCommand,
  addSandboxCommands,
  addServiceCommands,
  addToolsCommand,
} from './services/commands.js';
import { addScheduleCommands } from './services/schedule-commands.js';
import { example } from './shared/flags.js';

/** The whole tree of commands. Each needs an `example` in its help, which a test parses. */
export function ggflowProgram(): Command {
  const program = new Command('ggflow')
    .description("Runs a Greengage or Greenplum cluster's long jobs as Temporal workflows.")
    .version(packageVersion())
    .addHelpText('after', example('ggflow doctor', 'ggflow rebalance --show-plan', 'ggflow iceberg insert --help'))
    .exitOverride();

  defineRebalance(program.command('rebalance'));
  addStatusCommand(program);
  addReportCommand(program);
  addControlCommands(program);
  addScheduleCommands(program);
  addIcebergCommands(program);
  addServiceCommands(program);
  addGatewayCommand(program);
  addDoctorCommand(program);
  addSandboxCommands(program);
  addToolsCommand(program);
  addCompletionCommand(program);
  return program;
}
