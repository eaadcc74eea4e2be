import { Command } from 'commander';
import { packageVersion } from '../lib/base/programs.js';
import { addCompletionCommand } from './completion.js';
import { addControlCommands } from './rebalance/control.js';
import { addDoctorCommand } from './services/doctor.js';
import { example } from './shared/exit.js';
import { addGatewayCommand } from './services/gateway.js';
import { addIcebergCommands } from './iceberg/commands.js';
import { defineRebalance } from './rebalance/commands.js';
import { addSandboxCommands } from './services/sandbox.js';
import { addScheduleCommands } from './rebalance/schedule.js';
import { addServiceCommands } from './services/commands.js';
import { addStatusCommand } from './rebalance/status.js';
import { addToolsCommand } from './services/tools.js';

/** The whole tree of commands. Each needs an `example` in its help, which a test parses. */
export function ggflowProgram(): Command {
  const program = new Command('ggflow')
    .description("Runs a Greengage or Greenplum cluster's long jobs as Temporal workflows.")
    .version(packageVersion())
    .addHelpText('after', example('ggflow doctor', 'ggflow rebalance --show-plan', 'ggflow iceberg insert --help'))
    .exitOverride();

  defineRebalance(program.command('rebalance'));
  addStatusCommand(program);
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
