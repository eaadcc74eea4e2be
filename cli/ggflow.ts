#!/usr/bin/env node
import { runCommand } from './exit.js';
import { ggflowProgram } from './program.js';

await runCommand(ggflowProgram());
