#!/usr/bin/env node
import { Command } from 'commander';
import { packageVersion } from '../lib/programs.js';
import { addControlCommands } from './control.js';
import { addDoctorCommand } from './doctor.js';
import { runCommand } from './exit.js';
import { addIcebergCommands } from './iceberg/index.js';
import { defineRebalance } from './rebalance.js';
import { addSandboxCommands } from './sandbox.js';
import { addScheduleCommands } from './schedule.js';
import { addServiceCommands } from './services.js';
import { addStatusCommand } from './status.js';

const program = new Command('ggflow')
  .description("Runs a Greengage or Greenplum cluster's long jobs as Temporal workflows.")
  .version(packageVersion())
  .exitOverride();

defineRebalance(program.command('rebalance'));
addStatusCommand(program);
addControlCommands(program);
addScheduleCommands(program);
addIcebergCommands(program);
addServiceCommands(program);
addDoctorCommand(program);
addSandboxCommands(program);

await runCommand(program);
