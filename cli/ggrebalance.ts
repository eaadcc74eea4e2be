#!/usr/bin/env node
import { Command } from 'commander';
import { packageVersion } from '../lib/programs.js';
import { runCommand } from './exit.js';
import { defineRebalance } from './rebalance.js';

await runCommand(defineRebalance(new Command('ggrebalance').version(packageVersion(), '--version').exitOverride()));
