#!/usr/bin/env node
import { Command } from 'commander';
import { packageVersion } from '../lib/base/programs.js';
import { runCommand } from './shared/exit.js';
import { defineRebalance } from './rebalance/commands.js';

await runCommand(defineRebalance(new Command('ggrebalance').version(packageVersion(), '--version').exitOverride()));
