#!/usr/bin/env node
import { runCommand } from './shared/exit.js';
import { ggflowProgram } from './program.js';

await runCommand(ggflowProgram());
