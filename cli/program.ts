import { Command } from 'commander';
import { packageVersion } from '../lib/programs.js';
import { addCompletionCommand } from './completion.js';
import { addControlCommands } from './control.js';
import { addDoctorCommand } from './doctor.js';
import { example } from './exit.js';
import { addGatewayCommand } from './gateway.js';
import { addIcebergCommands } from './iceberg/index.js';
import { defineRebalance } from './rebalance.js';
import { addSandboxCommands } from './sandbox.js';
import { addScheduleCommands } from './schedule.js';
import { addServiceCommands } from './services.js';
import { addStatusCommand } from './status.js';
import { addToolsCommand } from './tools.js';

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
