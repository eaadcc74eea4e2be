#!/usr/bin/env node
import { ggflowProgram } from './program.js';
import { runCommand } from './shared/run-command.js';

await runCommand(ggflowProgram());
