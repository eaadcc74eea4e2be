#!/usr/bin/env node
import { Command } from 'commander';
import { packageVersion } from '../lib/base/programs.js';
import { defineRebalance } from './rebalance/commands.js';
import { runCommand } from './shared/run-command.js';

await runCommand(defineRebalance(new Command('ggrebalance').version(packageVersion(), '--version').exitOverride()));
